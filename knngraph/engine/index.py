"""The partitioned rows at three precisions, and the order in which a query visits their lists."""

import math
from functools import cached_property

import numpy as np

from knngraph.backends.protocol import Codes, Found, Panel
from knngraph.data.arrays import Array, column
from knngraph.engine.centres import CentreTable
from knngraph.engine.partition import Partition
from knngraph.engine.space import TIE, Space

NEAREST_FEW = 0, 3, 7


class Index:
    """The lists cover the first rows of `space`. Any later rows are only ever queries."""

    def __init__(self, space: Space, partition: Partition, codes: Codes | None = None) -> None:
        self.space, self.partition, self.codes = space, partition, codes
        self.lists = partition.lists
        self.direct = space.backend.view(space.x, self.lists)

    @cached_property
    def coded(self) -> Panel:
        assert self.codes is not None
        return self.space.backend.decode(self.codes, self.lists)

    @cached_property
    def narrowed(self) -> Panel:
        return self.space.backend.pack(self.space.x, self.lists)

    @cached_property
    def _centres(self) -> CentreTable:
        space, centres, origin = self.space, self.lists.centres, self.space.middle
        if space.inner:
            # A wide list can hold a large product wherever its centre is. One more column credits
            # it with about what its best row adds: three deviations along any one direction.
            credit = self.partition.radii[:, None] * min(1, 3 / math.sqrt(centres.shape[1]))
            centres = space.xp.hstack([centres, credit])
            origin = space.xp.hstack([origin, space.xp.zeros_like(credit[:1])])
        return CentreTable(space, centres, origin)

    @cached_property
    def _lengths(self) -> Array:
        space = self.space
        return space.distances_to(space.xp.zeros_like(space.middle), "euclidean")

    def ranked(self, rows: Array, count: int) -> tuple[Found, Array | None]:
        """At least the `count` most promising lists for each of `rows`, and each row's yardstick.

        That is the sum of its distances from a few near centres. A list's *remoteness* is its
        centre's distance over the yardstick. A row deep inside a list sees it rise quickly, and
        needs few probes. Inner products have no such measure.
        """
        space = self.space
        if space.inner:
            queries = space.xp.hstack([space.x[rows], self._lengths[rows, None]])
            every = space.xp.arange(len(rows), dtype=np.int32)
            return self._centres.roughly_nearest(queries, every, count, inner=True), None
        if len(self.lists) <= NEAREST_FEW[-1]:
            return self._centres.nearest(space.x, rows, count), None
        found = self._centres.nearest(space.x, rows, max(count, NEAREST_FEW[-1] + 1))
        first, second, third = (column(found.scores, rank) for rank in NEAREST_FEW)
        with np.errstate(over="ignore"):
            return found, first + second + third

    def probes(self, rows: Array, count: int, reach: float | None = None) -> Array:
        """The `count` best lists, with -1 for those whose remoteness is beyond `reach`."""
        backend, (ranked, yardsticks) = self.space.backend, self.ranked(rows, count)
        if self.space.inner or (reach is None and count == len(self.lists)):
            return ranked.ids
        limits = None
        if reach is not None and yardsticks is not None:
            with np.errstate(over="ignore", invalid="ignore"):
                limits = yardsticks * (reach * (1 + TIE))
        # A row's twins are in its own list, which a later round or a cut may have put behind.
        own = backend.take(self.partition.labels, rows)
        return backend.choose_probes(ranked, limits, own, count)
