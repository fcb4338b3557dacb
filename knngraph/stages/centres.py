"""Finds the nearest of a table of centres, through the ordinary scan."""

import functools

import numpy as np

from knngraph.arrays import Array, namespace
from knngraph.backends.protocol import Backend, Found, Lists


def one_list(members: Array, centre: Array) -> Lists:
    """`members` is on the host."""
    xp = namespace(centre)
    starts = xp.asarray(np.array([0, len(members)], np.int64))
    return Lists(centre, starts, xp.asarray(members.astype(np.int32)), len(members))


@functools.lru_cache(maxsize=8)
def _shuffled(count: int) -> Array:
    return np.random.default_rng(0).permutation(count)


class CentreTable:
    def __init__(self, backend: Backend, centres: Array, origin: Array) -> None:
        self._backend, self._centres = backend, centres
        # Shuffled, so that the first centres scanned give every row a fair bound.
        self._panel = backend.pack(centres, one_list(_shuffled(len(centres)), origin))

    def nearest(
        self, queries: Array, rows: Array, count: int, inner: bool = False, tolerated: int = 0
    ) -> Found:
        """Up to `tolerated` rows may be left with a poor answer, which training can afford."""
        backend, xp = self._backend, self._backend.xp
        probes = xp.zeros((len(rows), 1), np.int32)
        found = backend.scan(queries, rows, self._panel, probes, count, inner)
        # A bound of 0 says that rounding hid the distance: the row is far from the origin.
        if not inner and len(again := xp.flatnonzero(found.scores[:, 0] == 0)) > tolerated:
            direct = backend.view(self._centres, self._panel.lists)
            sharp = backend.scan(queries, rows[again], direct, probes[again], count, inner)
            found.ids[again], found.scores[again] = sharp
        return found
