"""Finds the nearest of a table of centres, through the ordinary scan."""

import numpy as np

from knngraph.arrays import Array, namespace
from knngraph.backends.protocol import Backend, Found, Lists


def one_list(count: int, centre: Array) -> Lists:
    xp = namespace(centre)
    starts = xp.arange(0, 2 * count, count, dtype=np.int64)
    return Lists(centre, starts, xp.arange(count, dtype=np.int32), count)


class CentreTable:
    def __init__(self, backend: Backend, centres: Array, origin: Array) -> None:
        self._backend, self._centres = backend, centres
        self._panel = backend.pack(centres, one_list(len(centres), origin))

    def nearest(
        self, queries: Array, rows: Array, count: int, inner: bool = False, tolerated: int = 0
    ) -> Found:
        """Up to `tolerated` rows may be left with a poor answer, which training can afford."""
        backend, xp = self._backend, self._backend.xp
        probes = xp.zeros((len(rows), 1), np.int32)
        found = backend.scan(queries, rows, self._panel, probes, count, inner)
        # A bound of 0 says that rounding hid the distance: the row is far from the origin.
        blurred = found.scores[:, 0] == 0
        if not inner and int(xp.count_nonzero(blurred)) > tolerated:
            again = xp.flatnonzero(blurred)
            direct = backend.view(self._centres, self._panel.lists)
            sharp = backend.scan(queries, rows[again], direct, probes[again], count, inner)
            found.ids[again], found.scores[again] = sharp
        return found
