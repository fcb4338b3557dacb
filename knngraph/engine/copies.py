"""Finds rows that are equal: within the base, and between the queries and the base.

No query needs more than k copies of a row. A search graph needs only one copy, and so does a search
within a radius. Any further copies are called *surplus*. They would only lengthen the lists, so
they are left out of the index.
"""

from typing import NamedTuple

import numpy as np

from knngraph.data.arrays import Array, count_true, spans, true_places
from knngraph.engine.prepare import row_hashes
from knngraph.engine.space import Space
from knngraph.engine.state import BASE, QUERIES, State
from knngraph.parts.store import Record
from knngraph.settings import LEAST_SEARCH_DEGREE


class Copies(NamedTuple):
    kept: Array
    """The rows that go into the index, in ascending order."""
    surplus: Array
    """The other rows. Equal rows are next to each other."""
    originals: Array
    """For each surplus row, the first row that equals it."""
    repeats: int
    """How many rows, kept or surplus, have the same hash as an earlier row."""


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
    order = xp.argsort(hashes, kind="stable")
    hashes = take(hashes, order)
    # A row is surplus if the row `allowed` places before it has the same hash.
    before = true_places(hashes[allowed:] == hashes[:-allowed])
    while len(before) and len(space) - len(before) < least_kept:
        allowed *= 2
        before = true_places(hashes[allowed:] == hashes[:-allowed])
    if not len(before):
        return None
    repeats = len(before) if allowed == 1 else count_true(hashes[1:] == hashes[:-1])
    group_starts = xp.searchsorted(hashes, take(hashes, before))
    surplus = take(order[allowed:], before).astype(np.int32)
    originals = take(order, group_starts).astype(np.int32)

    is_equal = xp.empty(len(surplus), np.bool_)  # Different rows can have the same hash.
    for batch in spans(len(surplus), space.batch_rows(32)):
        is_equal[batch] = space.distances_between(surplus[batch], space.x, originals[batch]) == 0
    if not len(confirmed := true_places(is_equal)):
        return None
    if len(confirmed) < len(surplus):
        surplus, originals = take(surplus, confirmed), take(originals, confirmed)
    is_kept = xp.ones(len(space), np.bool_)
    space.backend.put(is_kept, surplus, xp.zeros(len(surplus), np.bool_))
    return Copies(true_places(is_kept).astype(np.int32), surplus, originals, repeats)


def match_queries(state: State) -> Record:
    """For each query, the first row of the base that has its hash, or -1."""
    xp, take, hashes = state.xp, state.backend.take, row_hashes(state, BASE)
    order = xp.argsort(hashes, kind="stable")
    hashes, wanted = take(hashes, order), row_hashes(state, QUERIES)
    places = xp.searchsorted(hashes[:-1], wanted) if len(hashes) > 1 else xp.zeros_like(wanted)
    matches = take(order, places).astype(np.int32)
    return {"matches": xp.where(take(hashes, places) == wanted, matches, -1)}
