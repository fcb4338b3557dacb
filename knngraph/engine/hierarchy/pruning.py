"""Prunes edges on the device. If the vectors do not fit there, they are uploaded in batches."""

import numpy as np

from knngraph.backends.paged.batches import batches_of_rows, renamed
from knngraph.backends.protocol import Backend, Pruned
from knngraph.data.arrays import Array, to_device, to_host

MEMORY_SHARE = 1 / 2
"""The vectors may take this share of the device's free memory. The rest is for the tables of edges,
and for the search that finds the candidates."""


class Pruner:
    """Gives the same edges whether or not the vectors fit in the device's memory."""

    def __init__(self, backend: Backend, x: Array) -> None:
        self._backend, self._x = backend, x
        self._most_rows = int(MEMORY_SHARE * backend.free_memory()) // x[0].nbytes
        self._whole = to_device(x, backend.xp) if len(x) <= self._most_rows else None
        self.needs_order = backend.name == "cpu" or self._whole is None
        """Whether near rows should share a batch. They share candidates, so fewer are loaded."""

    def prune(
        self, rows: Array, candidates: Array, degree: int, slack: float, sparse: bool
    ) -> Pruned:
        """Like `Backend.prune_by_distance`, with the arguments and the result on the host."""
        xp = self._backend.xp

        def prune(x: Array, *tables: Array) -> Pruned:
            own, ids = (to_device(np.asarray(table, np.int32), xp) for table in tables)
            pruned = self._backend.prune_by_distance(x, own, ids, degree, slack, sparse)
            return Pruned(*map(to_host, pruned))

        if self._whole is not None:
            return prune(self._whole, rows, candidates)
        parts = []
        for batch, named, slots in batches_of_rows(rows, candidates, len(self._x), self._most_rows):
            ids, least = prune(
                to_device(self._x[named], xp), slots[rows[batch]], slots[candidates[batch]]
            )
            parts.append((renamed(ids, named), least))
        return Pruned(*map(np.concatenate, zip(*parts, strict=True)))
