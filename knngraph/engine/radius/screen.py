"""Chooses how many leading columns a search within a radius scans at first.

Two rows are at least as far apart as their first few columns are. Near-duplicates are much closer
than other rows, so those columns alone rule out nearly every pair. A scan of them is a *screen*: it
loses no match, and costs a fraction of a scan of all the columns.
"""

import numpy as np

from knngraph.data.arrays import Array, spans, to_device, to_host
from knngraph.engine.state import State
from knngraph.parts.store import Record

COLUMN_STEP, MOST_SHARE = 64, 0.5
"""A screen has a multiple of COLUMN_STEP columns, and at most MOST_SHARE of all the columns. A
wider one would not repay laying the lists out twice."""
SAMPLE, LEAST_QUERIES = 256, 10_000
LEAST_PRODUCTS = {"cpu": 1e10, "gpu": 3e12}
"""With fewer than LEAST_QUERIES queries, or fewer multiplications than this, choosing a screen
would take about as long as it saves."""
NEAREST_ROWS, TOO_MANY, MAY_BE_CROWDED = 32, 8, 0.02
"""Each sampled query is compared with the NEAREST_ROWS rows of its nearest list. If TOO_MANY of
them pass a screen, its other lists would probably make it crowded. Crowded queries are scanned
again with all the columns, so only the share MAY_BE_CROWDED may be."""


def choose_screen(state: State, search: int, radius: float, probes: int) -> Record:
    """The screen's "columns", or None if no screen would pay. A query scans about `probes` lists.

    `search` numbers this search, to give it its own sample.
    """
    index, queries, d = state.index, state.queries, state.base.x.shape[1]
    steps = int(MOST_SHARE * d) // COLUMN_STEP
    products = len(queries) * probes * len(index.lists.rows) / len(index.lists) * d
    is_large = len(queries) >= LEAST_QUERIES and products >= LEAST_PRODUCTS[state.plan.device]
    if state.metric.inner or not (steps and is_large):
        return {"columns": None}

    rng = np.random.default_rng([state.settings.seed, search])
    rows = to_device(rng.integers(len(queries), size=SAMPLE, dtype=np.int32), state.xp)
    own = index.centre_table(queries, False).nearest(queries.x, rows, 1).ids
    nearest = state.searcher().scan(rows, index.direct, own, NEAREST_ROWS).ids
    batches = spans(SAMPLE, state.base.batch_rows(3 * NEAREST_ROWS * state.base.row_bytes))
    distances = np.concatenate([_leading(state, rows[b], nearest[b], steps) for b in batches])
    passes = (distances <= state.metric.score_at(radius)) & (to_host(nearest) >= 0)[:, :, None]
    crowded = (passes.sum(axis=1) >= TOO_MANY + state.skip_self).mean(axis=0)
    enough = np.flatnonzero(crowded <= MAY_BE_CROWDED)
    return {"columns": COLUMN_STEP * (int(enough[0]) + 1) if len(enough) else None}


def _leading(state: State, rows: Array, others: Array, steps: int) -> Array:
    """The distance from the query `rows[i]` to the row `others[i, j]`, over the first 1, 2, ...
    `steps` times COLUMN_STEP columns. The result is on the host."""
    take, columns = state.base.backend.take, steps * COLUMN_STEP
    vectors = take(state.base.x, state.xp.maximum(others, 0).ravel()).reshape(*others.shape, -1)
    gaps = vectors[:, :, :columns] - take(state.queries.x, rows)[:, None, :columns]
    squares = (gaps * gaps).reshape(*others.shape, steps, COLUMN_STEP).sum(axis=3)
    return np.sqrt(to_host(squares).cumsum(axis=2, dtype=np.float64))
