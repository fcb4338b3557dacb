"""Chooses how many leading columns a search within a radius scans at first.

The distance over the first few columns is never larger than the distance over all of them. And
near-duplicates are much closer than other rows, so those columns alone rule out nearly every pair.
A scan of them is a *screen*: it loses no match, and costs a fraction of a scan of all the columns.
"""

from dataclasses import replace

from knngraph.engine.radius.params import RadiusParams
from knngraph.engine.radius.steps import searcher
from knngraph.engine.sampling import ORDINARY
from knngraph.engine.state import State

SHARES, COLUMN_STEP = (1 / 4, 1 / 3, 1 / 2), 64
"""These shares of the columns are tried in turn, each rounded to the nearest multiple of
COLUMN_STEP. No screen is wider than the last share, because it would not repay packing the lists
twice."""
SAMPLE, MAY_BE_CROWDED = 256, 0.02
"""Queries that are crowded in the screen (see `search.py`) are scanned twice. So a screen is used
only if it crowds at most the share MAY_BE_CROWDED of a SAMPLE of the queries."""
LEAST_QUERIES, LEAST_PRODUCTS = 10_000, {"cpu": 0, "gpu": 3e12}
"""With fewer queries, or if comparing every pair takes fewer multiplications than this, choosing a
screen would take about as long as it saves. All pairs are counted even if the search probes few
lists, because its verification compares a large sample with every row."""


def with_screen(state: State, params: RadiusParams) -> RadiusParams:
    """`params` with the narrowest screen that leaves few queries crowded, if there is one."""
    if not _is_worthwhile(state):
        return params
    queue, d = state.stratum(ORDINARY), state.base.x.shape[1]
    sample = queue[:: len(queue) // SAMPLE + 1].copy()
    most_steps = int(SHARES[-1] * d) // COLUMN_STEP
    choices = {min(round(share * d / COLUMN_STEP), most_steps) for share in SHARES}
    for steps in sorted(choices - {0}):
        screened = replace(params, columns=steps * COLUMN_STEP)
        if searcher(state, screened).count_crowded(sample) <= MAY_BE_CROWDED * len(sample):
            return screened
    return params


def _is_worthwhile(state: State) -> bool:
    """A job in parts gets no screen, because it would still have to load all the columns."""
    if state.metric.inner or not state.plan.whole:
        return False
    queries = len(state.queries)
    products = queries * len(state.lists.rows) * state.base.x.shape[1]
    return bool(queries >= LEAST_QUERIES and products >= LEAST_PRODUCTS[state.plan.device])
