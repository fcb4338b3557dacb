"""Finds the nearest of a table of centres, through the ordinary scan."""

from dataclasses import replace

import numpy as np

from knngraph.backends.protocol import Candidates, Lists
from knngraph.data.arrays import Array, column, namespace, to_device, true_places
from knngraph.engine.space import Space


def one_list(members: Array, centre: Array) -> Lists:
    """`members` is on the host."""
    xp = namespace(centre)
    starts = to_device(np.array([0, len(members)], np.int64), xp)
    return Lists(centre, starts, to_device(members.astype(np.int32), xp), len(members))


class CentreTable:
    def __init__(self, space: Space, centres: Array, origin: Array | None = None) -> None:
        self._backend, self._centres = space.backend, centres
        # Shuffled, so that the first centres scanned give every row a fair bound.
        if (count := len(centres)) not in space.shuffles:
            order = np.random.default_rng(0).permutation(count)
            space.shuffles[count] = one_list(order, space.middle)
        lists = space.shuffles[count]
        self._packed = space.backend.pack(
            centres, lists if origin is None else replace(lists, centres=origin)
        )

    def roughly_nearest(
        self, queries: Array, rows: Array, count: int, inner: bool = False
    ) -> Candidates:
        probes = self._backend.xp.zeros((len(rows), 1), np.int32)
        return self._backend.scan(queries, rows, self._packed, probes, count, inner)

    def nearest(self, queries: Array, rows: Array, count: int) -> Candidates:
        """By Euclidean distance, with a second look at the rows that are far from the origin."""
        backend, found = self._backend, self.roughly_nearest(queries, rows, count)
        # A bound of 0 says that rounding hid the distance. One such alone leaves the order right.
        if len(again := true_places(column(found.scores, min(1, count - 1)) == 0)):
            direct = backend.view(self._centres, self._packed.lists)
            probes = backend.xp.zeros((len(again), 1), np.int32)
            sharp = backend.scan(queries, backend.take(rows, again), direct, probes, count, False)
            for table, values in zip(found, sharp, strict=True):
                backend.put(table, again, values)
        return found
