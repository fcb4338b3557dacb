"""Vectors, with the backend and the metric under which they are searched."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

import numpy as np

from knngraph.backends.paged.backend import PagedBackend
from knngraph.backends.protocol import Backend, Lists, Refined
from knngraph.data.arrays import Array, spans, to_device, to_host
from knngraph.data.metrics import EUCLIDEAN, Metric

TIE = 1e-6
"""Distances that differ by less than this share count as equal. It is near float32's precision."""
ROUNDING = 1e-3
"""A limit that must not cut off any neighbour is raised by this share, to cover float32 sums."""
MEDIAN_SAMPLE_ROWS = 127
"""The median only has to lie among the ordinary rows, so a small sample will do."""
BATCH_BYTES = {"gpu": 900 << 20, "cpu": 256 << 20}
"""Larger batches are no quicker."""
BATCHES_IN_FREE_MEMORY = 8
"""A batch's tables take at most the free memory divided by this. The scan needs memory too."""
PAGED_BATCH_SHARE = 0.45
"""The share of a part's memory for a batch. The rest holds the block of lists being scanned."""
PAGED_SPARE_SHARE = 1 / 8
"""The share of a part's memory for vectors that all the batches use. It is counted at the vectors'
full size, but they are held in 16 bits, so they take about half of it."""


@dataclass(frozen=True)
class Space:
    backend: Backend
    x: Array
    """The converted vectors. Under cosine and correlation they have length 1."""
    metric: Metric
    zero_rows: Array | None = None
    """Under cosine, marks the rows that were zero, and under correlation those that were constant.
    None under other metrics, or if neither the base nor the queries have such a row."""
    drawn_from: "Space | None" = field(default=None, kw_only=True)
    """If these vectors are a sample of another space, that space. The sample reuses its `middle`
    and its `shuffles`."""

    def __len__(self) -> int:
        return len(self.x)

    @property
    def xp(self) -> Any:
        return self.backend.xp

    @property
    def row_bytes(self) -> int:
        return int(self.x.shape[1] * self.x.itemsize)

    @cached_property
    def rows(self) -> Array:
        return self.xp.arange(len(self), dtype=np.int32)

    @cached_property
    def middle(self) -> Array:
        """The coordinate-wise median of a sample, as one row. Outliers do not move it."""
        if self.drawn_from is not None:
            return self.drawn_from.middle
        columns = to_host(self.x[:: max(1, len(self) // MEDIAN_SAMPLE_ROWS)]).T.copy()
        columns.sort()
        return to_device(columns[None, :, columns.shape[1] // 2], self.xp)

    @cached_property
    def lengths(self) -> Array:
        return self.distances_to(self.xp.zeros_like(self.x[:1]), self.rows, EUCLIDEAN)

    @cached_property
    def shuffles(self) -> dict[int, Lists]:
        """A cache for `CentreTable`: for each number of centres, the shuffled order of its scan."""
        return {} if self.drawn_from is None else self.drawn_from.shuffles

    @cached_property
    def _batch_bytes(self) -> int:
        free = self.backend.free_memory()
        return min(free // BATCHES_IN_FREE_MEMORY, BATCH_BYTES[self.backend.name])

    @property
    def spare_rows(self) -> int:
        """How many further vectors the job's plan leaves room for."""
        return len(self) // 2

    def batch_rows(self, bytes_per_row: int) -> int:
        """How many rows to work on at a time, if each needs `bytes_per_row` bytes."""
        return self._batch_bytes // bytes_per_row

    def equal_batches(self, count: int, bytes_per_row: int) -> list[slice]:
        """Cuts `count` rows into as few batches as fit in memory, all about equally long."""
        batches = -(-count // max(1, self.batch_rows(bytes_per_row)))
        return list(spans(count, -(-count // max(1, batches))))

    def nearest_of(self, rows: Array, candidates: Array, k: int) -> Refined:
        """For each of `rows`, the k nearest of its candidates, without the row itself."""
        return self.backend.refine(self.x, rows, self.x, candidates, k, self.metric, skip_own=True)

    def distances_between(
        self, rows: Array, points: Array, chosen: Array, metric: Metric = EUCLIDEAN
    ) -> Array:
        """The distance from `rows[i]` to `points[chosen[i]]`.

        A Euclidean distance is 0 only for equal vectors.
        """
        found = self.backend.refine(self.x, rows, points, chosen[:, None], 1, metric, False)
        return found.distances[:, 0]

    def distances_to(self, point: Array, rows: Array, metric: Metric) -> Array:
        """The distance from each of `rows` to `point`, which is a matrix of one row."""
        return self.distances_between(rows, point, self.xp.zeros(len(rows), np.int32), metric)


@dataclass(frozen=True)
class PagedSpace(Space):
    """The space of a job in parts, whose vectors are read as they are needed.

    Each batch of queries loads the lists that it probes, so batches are as large as memory allows.
    """

    k: int = 0
    planned_memory: int = 0

    @property
    def spare_rows(self) -> int:
        return int(PAGED_SPARE_SHARE * self.planned_memory / self.row_bytes)

    def batch_rows(self, bytes_per_row: int) -> int:
        merged, loaded = 8 * self.k, self.row_bytes * (self.x.whole is None)
        memory = cast(PagedBackend, self.backend).memory
        return int(PAGED_BATCH_SHARE * memory / (bytes_per_row + merged + loaded))
