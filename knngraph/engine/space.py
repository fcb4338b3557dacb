"""The vectors in the form that every stage searches."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from knngraph.backends.protocol import Backend, Lists, Refined
from knngraph.data.arrays import Array, to_device, to_host
from knngraph.settings import MetricName

TIE = 1e-6
"""Distances this close, relatively, are equal."""

_BATCH_BYTES = {"gpu": 900 << 20, "cpu": 256 << 20}


@dataclass(frozen=True)
class Space:
    """Under cosine the rows of `x` have length 1, and the search is Euclidean."""

    backend: Backend
    x: Array
    metric: MetricName

    def __len__(self) -> int:
        return len(self.x)

    @property
    def xp(self) -> Any:
        return self.backend.xp

    @property
    def inner(self) -> bool:
        return self.metric == "inner-product"

    @cached_property
    def rows(self) -> Array:
        return self.xp.arange(len(self), dtype=np.int32)

    @cached_property
    def middle(self) -> Array:
        """The coordinate-wise median of a sample, as one row. Outliers do not move it."""
        sample = np.sort(to_host(self.x[:: max(1, len(self) // 127)]), axis=0)
        return to_device(sample[None, len(sample) // 2], self.xp)

    @cached_property
    def shuffles(self) -> dict[int, Lists]:
        """The orders in which tables of centres are scanned, by length, kept on the device."""
        return {}

    @cached_property
    def _batch_bytes(self) -> int:
        return min(self.backend.free_memory() // 8, _BATCH_BYTES[self.backend.name])

    def batch_rows(self, bytes_per_row: int) -> int:
        return self._batch_bytes // bytes_per_row

    def nearest_of(self, rows: Array, candidates: Array, k: int) -> Refined:
        return self.backend.refine(self.x, rows, self.x, candidates, k, self.metric, skip_own=True)

    def distances_to(self, point: Array, metric: MetricName) -> Array:
        only = self.xp.zeros((len(self), 1), np.int32)
        return self.backend.refine(self.x, self.rows, point, only, 1, metric, False).distances[:, 0]
