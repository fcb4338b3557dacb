"""The partitioned rows at three precisions, and the order in which a query visits their lists."""

import math
from functools import cached_property

import numpy as np

from knngraph.arrays import Array
from knngraph.backends.protocol import Codes, Panel
from knngraph.stages.centres import CentreTable
from knngraph.stages.partition import Partition
from knngraph.stages.space import Space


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
            reach = self.partition.radii[:, None] * min(1, 3 / math.sqrt(centres.shape[1]))
            centres = space.xp.hstack([centres, reach])
            origin = space.xp.hstack([origin, space.xp.zeros_like(reach[:1])])
        return CentreTable(space.backend, centres, origin)

    def probes(self, rows: Array, count: int) -> Array:
        """The `count` most promising lists for each of `rows`, best first."""
        space, xp = self.space, self.space.xp
        if space.inner:
            queries = space.x[rows]
            queries = xp.hstack([queries, xp.sqrt((queries * queries).sum(axis=1, keepdims=True))])
            return self._centres.nearest(queries, space.rows[: len(rows)], count, inner=True).ids
        probes = self._centres.nearest(space.x, rows, count).ids
        if count < len(self.lists):
            # A row's twins are in its own list, which a later round or a cut may have put behind.
            own = self.partition.labels[rows]
            behind = xp.flatnonzero(probes[:, 0] != own).astype(np.int32)
            missing = behind[(probes[behind] != own[behind, None]).all(axis=1)]
            probes[missing, -1] = own[missing]
        return probes
