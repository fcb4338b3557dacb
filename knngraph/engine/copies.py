"""Finds rows that are equal: within the base, and between the queries and the base.

No query needs more than k copies of a row. A search graph needs only one copy, and so does a search
within a radius. Any further copies are called *surplus*. They would only lengthen the lists, so
they are left out of the index.
"""

from typing import NamedTuple

import numpy as np

from knngraph.data.arrays import Array, any_in_row, count_true, spans, true_places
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
    if not count_true(hashes[allowed:] == hashes[:-allowed]):
        return None
    group_starts = xp.searchsorted(hashes, hashes)
    places = space.rows - group_starts
    while len(space) - len(later := true_places(places >= allowed)) < least_kept:
        allowed *= 2
    surplus, originals = take(order, later), take(order, take(group_starts, later))

    equal = xp.empty(len(surplus), np.bool_)  # Different rows can have the same hash.
    for batch in spans(len(surplus), space.batch_rows(3 * space.row_bytes)):
        differences = take(space.x, surplus[batch]) != take(space.x, originals[batch])
        equal[batch] = ~any_in_row(differences)
    if not len(confirmed := true_places(equal)):
        return None
    surplus, originals = take(surplus, confirmed), take(originals, confirmed)
    is_kept = xp.ones(len(space), np.bool_)
    is_kept[surplus] = False
    kept, surplus, originals = (
        a.astype(np.int32) for a in (true_places(is_kept), surplus, originals)
    )
    return Copies(kept, surplus, originals, count_true(places > 0))


def match_queries(state: State) -> Record:
    """For each query, the first row of the base that has its hash, or -1."""
    xp, take, hashes = state.xp, state.backend.take, row_hashes(state, BASE)
    order = xp.argsort(hashes, kind="stable")
    hashes, wanted = take(hashes, order), row_hashes(state, QUERIES)
    places = xp.searchsorted(hashes[:-1], wanted) if len(hashes) > 1 else xp.zeros_like(wanted)
    matches = take(order, places).astype(np.int32)
    return {"matches": xp.where(take(hashes, places) == wanted, matches, -1)}
