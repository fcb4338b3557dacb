"""Chooses how many leading columns a search within a radius scans at first.

The distance over the first few columns is never larger than the distance over all of them. And
near-duplicates are much closer than other rows, so those columns alone rule out nearly every pair.
A scan of them is a *screen*: it loses no match, and costs a fraction of a scan of all the columns.
"""

from dataclasses import replace

from knngraph.engine.radius.search import RadiusParams
from knngraph.engine.radius.steps import searcher
from knngraph.engine.sampling import ORDINARY
from knngraph.engine.state import State

SHARES, COLUMN_STEP = (1 / 4, 1 / 3, 1 / 2), 64
"""These shares of the columns are tried in turn, each rounded down to a multiple of COLUMN_STEP. A
screen makes the job pack the lists twice, and a wider one would not save enough to pay for that."""
SAMPLE, MAY_BE_CROWDED = 256, 0.02
"""Queries that are crowded in the screen (see `search.py`) are scanned twice. So a screen is used
only if it crowds at most the share MAY_BE_CROWDED of a SAMPLE of the queries."""
LEAST_QUERIES, LEAST_PRODUCTS = 10_000, {"cpu": 0, "gpu": 3e12}
"""With fewer queries or fewer multiplications than this, choosing a screen would take about as long
as it saves."""


def with_screen(state: State, params: RadiusParams) -> RadiusParams:
    """`params` with the narrowest screen that leaves few queries crowded, if there is one."""
    if not _is_worthwhile(state, params):
        return params
    queue, d = state.stratum(ORDINARY), state.base.x.shape[1]
    sample = queue[:: len(queue) // SAMPLE + 1].copy()
    for columns in sorted({int(share * d) // COLUMN_STEP * COLUMN_STEP for share in SHARES} - {0}):
        screened = replace(params, columns=columns)
        if searcher(state, screened).count_crowded(sample) <= MAY_BE_CROWDED * len(sample):
            return screened
    return params


def _is_worthwhile(state: State, params: RadiusParams) -> bool:
    """A job in parts gets no screen, because it would still have to load all the columns."""
    if state.metric.inner or not state.plan.whole:
        return False
    lists, queries, d = state.lists, len(state.queries), state.base.x.shape[1]
    probed_share = 1 if params.is_exact else params.ranked / len(lists)
    products = queries * probed_share * len(lists.rows) * d
    return bool(queries >= LEAST_QUERIES and products >= LEAST_PRODUCTS[state.plan.device])
