"""Finds the centres that are nearest to some queries, by scanning the centres as a list of rows."""

import functools
from dataclasses import replace

import numpy as np

from knngraph.backends.protocol import Candidates, Lists
from knngraph.data.arrays import Array, column, namespace, to_device, true_places
from knngraph.engine.space import Space

REGION_FACTOR, REGION_POWER = 10, 0.6
"""Of n centres, a region holds REGION_FACTOR * n^REGION_POWER. A region of that size contains
nearly all of the few dozen nearest centres of any query that uses it."""
LEAST_REGIONAL_GAIN, LEAST_REGIONAL_PAIRS = 3, 2 * 10**10
"""Regions are made only if they cut the comparisons by at least the first factor, and there are at
least this many (row, centre) pairs to compare."""
MOST_REGIONS, ROWS_PER_HELD_CENTRE = 512, 8
"""Each region holds its own copy of its centres. These limits keep the copies small beside the
data."""
CENTRES_PER_MIDPOINT = 32
"""There is at most one region for this many centres. Further regions would nearly repeat others."""


def one_list(members: Array, centre: Array) -> Lists:
    """A single list that holds the rows `members`, which is a NumPy array."""
    xp = namespace(centre)
    starts = to_device(np.array([0, len(members)], np.int64), xp)
    return Lists(centre, starts, to_device(members.astype(np.int32), xp), len(members))


def shuffled_list(count: int, centre: Array) -> Lists:
    """A single list of the rows 0 to `count` - 1, in a fixed random order.

    The scan takes its first bound from the best score in each group of rows. That bound would be
    loose if rows that are near each other shared a group.
    """
    return one_list(_permutation(count), centre)


@functools.lru_cache(maxsize=16)
def _permutation(count: int) -> Array:
    return np.random.default_rng(0).permutation(count)


class CentreTable:
    """Compares each query with every centre."""

    def __init__(self, space: Space, centres: Array, origin: Array | None = None) -> None:
        self._backend, self._centres = space.backend, centres
        if (count := len(centres)) not in space.shuffles:
            space.shuffles[count] = shuffled_list(count, space.middle)
        lists = space.shuffles[count]
        self._packed = space.backend.pack(
            centres, lists if origin is None else replace(lists, centres=origin)
        )

    def roughly_nearest(
        self, queries: Array, rows: Array, count: int, inner: bool = False
    ) -> Candidates:
        probes = self._probes(queries, rows)
        return self._backend.scan(queries, rows, self._packed, probes, count, inner)

    def nearest(self, queries: Array, rows: Array, count: int) -> Candidates:
        """The `count` nearest centres by Euclidean distance.

        A query that is far from the origin can lose its distances to 16-bit rounding. It is then
        scanned again in full precision.
        """
        backend, found = self._backend, self.roughly_nearest(queries, rows, count)
        # A score of 0 means that rounding may have hidden the distance. If only the best of several
        # scores is 0, the order is still right.
        if len(again := true_places(column(found.scores, min(1, count - 1)) == 0)):
            direct = backend.view(self._centres, self._packed.lists)
            rows = backend.take(rows, again)
            sharp = backend.scan(queries, rows, direct, self._probes(queries, rows), count, False)
            for table, values in zip(found, sharp, strict=True):
                backend.put(table, again, values)
        return found

    def _probes(self, queries: Array, rows: Array) -> Array:
        return self._backend.xp.zeros((len(rows), 1), np.int32)


class RegionalTable(CentreTable):
    """Compares each query only with the centres of its *region*, so it may miss a near centre.

    A region is a list of the centres that are nearest to one point, the region's *midpoint*.
    Regions overlap, so a query scans only the region whose midpoint is nearest to it.
    """

    def __init__(self, space: Space, centres: Array, regions: int) -> None:
        backend, xp, length = space.backend, space.xp, region_length(len(centres))
        every = xp.arange(len(centres), dtype=np.int32)
        seeds = np.random.default_rng(0).choice(len(centres), regions, replace=False)
        midpoints = backend.take(centres, to_device(seeds, xp))
        for _ in range(2):
            labels = CentreTable(space, midpoints).nearest(centres, every, 1).ids[:, 0]
            midpoints = backend.means(centres, every, labels, midpoints)
        members = CentreTable(space, centres).nearest(midpoints, every[:regions], length).ids
        starts = to_device(np.arange(regions + 1) * length, xp)
        self._backend, self._centres = backend, centres
        self._midpoints = CentreTable(space, midpoints)
        self._packed = backend.pack(centres, Lists(midpoints, starts, members.ravel(), length))

    def _probes(self, queries: Array, rows: Array) -> Array:
        return self._midpoints.nearest(queries, rows, 1).ids


def region_length(centres: int) -> int:
    return int(REGION_FACTOR * centres**REGION_POWER)


def regional_table(space: Space, centres: Array, queries: int) -> RegionalTable | None:
    """A table with regions, or None if regions would not speed up this number of queries."""
    count, length = len(centres), region_length(len(centres))
    held = min(queries // ROWS_PER_HELD_CENTRE, space.spare_rows)
    regions = min(held // length, MOST_REGIONS, count // CENTRES_PER_MIDPOINT)
    is_large = count >= LEAST_REGIONAL_GAIN * length and queries * count >= LEAST_REGIONAL_PAIRS
    # With too few regions, many queries would lie outside the centres of their nearest region.
    is_covered = regions * length >= LEAST_REGIONAL_GAIN * count
    return RegionalTable(space, centres, regions) if is_large and is_covered else None


def assigning_table(space: Space, centres: Array, queries: int) -> CentreTable:
    """A table for sorting rows into lists. It may use regions, because it does no harm if a few
    rows go to their second nearest centre."""
    return regional_table(space, centres, queries) or CentreTable(space, centres)
