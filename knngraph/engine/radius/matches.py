"""Matches as flat arrays on the host, and the groups of identical rows that they stand for."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from knngraph.data.arrays import Array


class Matches(NamedTuple):
    rows: Array
    """The queries, as int32."""
    neighbors: Array
    """The rows of the base, as int32."""
    distances: Array

    @classmethod
    def joined(cls, parts: Iterable["Matches"]) -> "Matches":
        none = np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, np.float32)
        return cls(*map(np.concatenate, zip(none, *parts, strict=True)))

    def at(self, places: Array) -> "Matches":
        """`places` is a mask, or an array of positions."""
        # A mask is converted to positions here, or NumPy would repeat that for each array.
        places = np.flatnonzero(places) if places.dtype == np.bool_ else places
        return Matches(*(values.take(places) for values in self))

    def earlier_first(self, ranks: Array | None = None) -> "Matches":
        """Puts the earlier row of each pair in `rows`, and the later one in `neighbors`.

        Both must be rows of the same data. The earlier row is the one with the lower rank, or
        without `ranks` the lower row number.
        """
        rows, neighbors, distances = self
        is_swapped = rows > neighbors if ranks is None else ranks.take(rows) > ranks.take(neighbors)
        # Arithmetic is several times quicker than `where` on a mask that has no pattern.
        shifts = (neighbors - rows) * is_swapped
        return Matches(rows + shifts, neighbors - shifts, distances)

    def keys(self) -> Array:
        """One number for each pair, which sorts by row and then by neighbour."""
        return self.rows.astype(np.int64) << 32 | self.neighbors

    def unique(self) -> "Matches":
        """Each pair once, and in order."""
        return self.distinct_by(self.keys())

    def distinct_by(self, keys: Array) -> "Matches":
        """One match for each distinct key, in the order of the keys."""
        order = np.argsort(keys)
        return self.at(order.take(run_starts(keys.take(order))))

    def nearest(self) -> "Matches":
        """Each row's nearest match, in the order of the rows. Ties go to the lowest neighbour."""
        ordered = self.unique()
        if len(starts := ordered.first_places()) == len(ordered.rows):
            return ordered
        counts = np.diff(starts, append=len(ordered.rows))
        least = np.minimum.reduceat(ordered.distances, starts)
        best = ordered.at(ordered.distances == least.repeat(counts))
        return best.at(best.first_places())

    def first_places(self) -> Array:
        """Where each row's matches begin. The matches must be sorted by row."""
        return run_starts(self.rows)


def run_starts(values: Array) -> Array:
    """The positions at which a value differs from the one before it, including position 0."""
    is_first = np.ones(len(values), np.bool_)
    np.not_equal(values[1:], values[:-1], out=is_first[1:])
    return np.flatnonzero(is_first)


class CopyGroups:
    """The groups of identical rows in the base. A group's number is that of its first row."""

    def __init__(self, copies: Array, originals: Array, distances: Array) -> None:
        """Row `copies[i]` equals `originals[i]`, the first row of its group.

        `distances[i]` is the distance between the two. It is 0, except for zero rows under cosine
        and constant rows under correlation.
        """
        order = np.argsort(originals, kind="stable")
        self.copies, self.originals = copies[order], originals[order]
        firsts = order[run_starts(self.originals)]
        self.loops = Matches(originals[firsts], originals[firsts], distances[firsts])
        """Each group matched with itself, which stands for the pairs inside it."""

    def sizes(self, groups: Array) -> Array:
        return self._places(groups)[1]

    def _places(self, groups: Array) -> tuple[Array, Array]:
        """Where each group's copies start in `copies`, and how many rows the group has in all."""
        starts = self.originals.searchsorted(groups)
        return starts, 1 + self.originals.searchsorted(groups, "right") - starts

    def earliest(self, row_ranks: Array) -> tuple[Array, Array | None]:
        """For each group, the least rank among its rows, and the row that has it.

        The second array is None if that row is always the group's first.
        """
        if not (row_ranks[self.copies] < row_ranks[self.originals]).any():
            return row_ranks, None
        ranks, rows = row_ranks.copy(), np.arange(len(row_ranks), dtype=np.int32)
        np.minimum.at(ranks, self.originals, row_ranks[self.copies])
        is_earliest = row_ranks[self.copies] == ranks[self.originals]
        rows[self.originals[is_earliest]] = self.copies[is_earliest]
        return ranks, rows

    def with_all_rows(self, matches: Matches, side: str) -> Matches:
        """Replaces each group on one `side`, "rows" or "neighbors", by all the rows of that group.

        For example, if rows 7 and 9 are copies of row 2, expanding "rows" turns the match (2, 5)
        into (2, 5), (7, 5) and (9, 5).
        """
        if not len(self.copies):
            return matches
        starts, sizes = self._places(getattr(matches, side))
        repeated = Matches(*(np.repeat(values, sizes) for values in matches))
        is_copy, firsts = np.ones(len(repeated.rows), np.bool_), np.cumsum(sizes) - sizes
        is_copy[firsts] = False
        places = np.flatnonzero(is_copy)
        shifts = np.repeat(starts - firsts - 1, sizes - 1)
        getattr(repeated, side)[places] = self.copies[places + shifts]
        return repeated
