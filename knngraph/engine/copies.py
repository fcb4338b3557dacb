"""Sets aside the surplus copies of repeated rows, which would only crowd the lists.

A kNN graph needs no more copies of a row than it has neighbours, and a search graph needs one. The
others take their original's edges.
"""

from dataclasses import dataclass

import numpy as np

from knngraph.data.arrays import Array, any_in_row, count_true, spans
from knngraph.engine.space import Space
from knngraph.settings import LEAST_SEARCH_DEGREE, Settings

COPIES_NOTICE = "{:,} rows are further copies of identical rows, and share their edges"


@dataclass(frozen=True)
class Copies:
    kept: Array
    """The rows that are searched, ascending."""
    surplus: Array
    """The other rows, each group together."""
    originals: Array
    """For each surplus row, the index in `kept` of a row that equals it."""

    def spread(self, per_kept_row: Array, space: Space) -> Array:
        """A table over the kept rows, extended to all the rows of `space`."""
        table = space.xp.empty((len(space), per_kept_row.shape[1]), per_kept_row.dtype)
        space.backend.put(table, self.kept, per_kept_row)
        space.backend.put(table, self.surplus, space.backend.take(per_kept_row, self.originals))
        return table


def copies_to_set_aside(space: Space, hashes: Array, settings: Settings) -> Copies | None:
    if settings.kind == "knn":
        return find_copies(space, hashes, settings.k + 1, settings.k + 1)
    if (settings.degree or 0) < LEAST_SEARCH_DEGREE:  # tiny, and with no edge to spare for them
        return None
    return find_copies(space, hashes, 1, settings.k + 1)


def find_copies(space: Space, hashes: Array, allowed: int, least_kept: int) -> Copies | None:
    """Keep the first `allowed` rows of each group, or more if that leaves too few in all."""
    xp = space.xp
    hashes = hashes.view(np.int64)  # CuPy compiles a sort for int64 anyway
    order = xp.argsort(hashes, kind="stable")
    hashes = space.backend.take(hashes, order)
    if not count_true(hashes[allowed:] == hashes[:-allowed]):
        return None
    group_starts = xp.searchsorted(hashes, hashes)
    places = space.rows - group_starts
    while count_true(places < allowed) < least_kept:
        allowed *= 2
    surplus, originals = order[places >= allowed], order[group_starts[places >= allowed]]

    equal = xp.empty(len(surplus), np.bool_)  # equal hashes prove nothing
    for batch in spans(len(surplus), space.batch_rows(3 * space.x[0].nbytes)):
        equal[batch] = ~any_in_row(space.x[surplus[batch]] != space.x[originals[batch]])
    surplus, originals = surplus[equal], originals[equal]
    if not len(surplus):
        return None
    is_kept = xp.ones(len(space), np.bool_)
    is_kept[surplus] = False
    kept = xp.flatnonzero(is_kept)
    parts = kept, surplus, xp.searchsorted(kept, originals)
    return Copies(*(part.astype(np.int32) for part in parts))
