"""Finds rows that are equal: within the base, within the queries, and between the two.

No query needs more than k copies of a row. A search graph needs only one copy, and so does a search
within a radius. Any further copies are called *surplus*. They would only lengthen the lists, so
they are left out of the index.

Among separate queries, all the copies of a frequent one are surplus. They share one exact search.
"""

from typing import NamedTuple

import numpy as np

from knngraph.data.arrays import Array, count_true, spans, true_places
from knngraph.engine.prepare import row_hashes
from knngraph.engine.sampling import LEAST_SAMPLE
from knngraph.engine.space import Space
from knngraph.engine.state import BASE, QUERIES, State
from knngraph.parts.store import Record
from knngraph.settings import LEAST_SEARCH_DEGREE

FEW_REPEATS = 16
"""A query that repeats at most this often is not worth a search of its own."""


class Copies(NamedTuple):
    kept: Array
    """The rows that are not surplus, in ascending order."""
    surplus: Array
    """The other rows. Equal rows are next to each other."""
    originals: Array
    """For each surplus row, the first row that equals it."""
    repeats: int = 0
    """From `find_copies`: how many rows, kept or surplus, have the same hash as an earlier row."""


def set_copies_aside(state: State) -> Record:
    settings, copies = state.settings, None
    needed = settings.k + state.skip_self
    if settings.within_radius:
        if not state.metric.inner:  # Under the inner product, equal rows need not match.
            copies = find_copies(state.base, row_hashes(state, BASE), 1, 1)
    # A search graph of very low degree has no spare edges with which to link the copies in.
    elif settings.kind == "knn" or (settings.degree or 0) >= LEAST_SEARCH_DEGREE:
        allowed = needed if settings.kind == "knn" else 1
        copies = find_copies(state.base, row_hashes(state, BASE), allowed, needed)
    return {"count": len(copies.surplus), **copies._asdict()} if copies else {"count": 0}


def find_copies(space: Space, hashes: Array, allowed: int, least_kept: int) -> Copies | None:
    """Keep the first `allowed` rows of each group of equal rows. Returns None if none is surplus.

    `allowed` is doubled until at least `least_kept` rows are kept in all.
    """
    xp, take = space.xp, space.backend.take
    order, hashes = _sorted(space, hashes)
    # A row is surplus if the row `allowed` places before it has the same hash.
    before = true_places(hashes[allowed:] == hashes[:-allowed])
    while len(before) and len(space) - len(before) < least_kept:
        allowed *= 2
        before = true_places(hashes[allowed:] == hashes[:-allowed])
    if not len(before):
        return None
    repeats = len(before) if allowed == 1 else count_true(hashes[1:] == hashes[:-1])
    group_starts = xp.searchsorted(hashes, take(hashes, before))
    copies = _confirmed(space, take(order[allowed:], before), take(order, group_starts))
    return copies and copies._replace(repeats=repeats)


def find_frequent(queries: Space, hashes: Array) -> Copies | None:
    """Makes every copy of a frequent query surplus. Returns None if no query is frequent.

    A query is frequent if a sample is likely to hold it more than once. If such a query were hard,
    the calibration would give all the queries the probes that it needs.
    """
    xp, take = queries.xp, queries.backend.take
    order, hashes = _sorted(queries, hashes)
    most = max(len(queries) // LEAST_SAMPLE, FEW_REPEATS)
    if not count_true(hashes[most:] == hashes[:-most]):
        return None
    group_starts = xp.searchsorted(hashes, hashes)
    is_frequent = xp.searchsorted(hashes, hashes, "right") - group_starts > most
    # A search needs at least one ordinary query, so the last one is kept if no other would be.
    places = true_places(is_frequent)[: len(queries) - 1]
    return _confirmed(queries, take(order, places), take(order, take(group_starts, places)))


def _sorted(space: Space, hashes: Array) -> tuple[Array, Array]:
    """The rows in the order of their hashes, and those hashes."""
    order = space.xp.argsort(hashes, kind="stable").astype(np.int32)
    return order, space.backend.take(hashes, order)


def _confirmed(space: Space, surplus: Array, originals: Array) -> Copies | None:
    """The `Copies` whose surplus is those rows of `surplus` that really equal their originals.

    The values are compared because different rows can have the same hash.
    """
    xp, take = space.xp, space.backend.take
    is_equal = xp.empty(len(surplus), np.bool_)
    for batch in spans(len(surplus), space.batch_rows(32)):
        is_equal[batch] = space.distances_between(surplus[batch], space.x, originals[batch]) == 0
    if not len(confirmed := true_places(is_equal)):
        return None
    if len(confirmed) < len(surplus):
        surplus, originals = take(surplus, confirmed), take(originals, confirmed)
    is_kept = xp.ones(len(space), np.bool_)
    space.backend.put(is_kept, surplus, xp.zeros(len(surplus), np.bool_))
    return Copies(true_places(is_kept).astype(np.int32), surplus, originals)


def match_queries(state: State) -> Record:
    """For each query, the first row of the base that has its hash, or -1."""
    xp, take, wanted = state.xp, state.backend.take, row_hashes(state, QUERIES)
    order, hashes = _sorted(state.base, row_hashes(state, BASE))
    places = xp.searchsorted(hashes[:-1], wanted) if len(hashes) > 1 else xp.zeros_like(wanted)
    return {"matches": xp.where(take(hashes, places) == wanted, take(order, places), -1)}
