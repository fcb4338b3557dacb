"""The inverted lists of a base at three precisions, and the order in which a query probes them."""

import math
from functools import cached_property

import numpy as np

from knngraph.backends.protocol import Candidates, Codes, Lists, PackedLists
from knngraph.data.arrays import Array, column, to_device, to_host
from knngraph.engine.centres import CentreTable
from knngraph.engine.space import TIE, Space

SCALE_RANKS = 0, 3, 7
"""A query's local scale is the sum of its distances from the centres of these ranks. One centre
alone would be too noisy a measure."""
BEST_ROW_DEVIATIONS = 3
"""Along any one direction, a list's best row lies about this many standard deviations out."""


class Index:
    def __init__(
        self, base: Space, lists: Lists, labels: Array, radii: Array, codes: Codes | None = None
    ) -> None:
        """`labels` gives each row's list, and `radii` each list's longest residual."""
        self.base, self.lists, self.labels, self.codes = base, lists, labels, codes
        self._radii = radii
        self.direct = base.backend.view(base.x, lists)

    @cached_property
    def coded(self) -> PackedLists:
        assert self.codes is not None
        return self.base.backend.decode(self.codes, self.lists)

    @cached_property
    def narrowed(self) -> PackedLists:
        return self.base.backend.pack(self.base.x, self.lists)

    @cached_property
    def sizes(self) -> Array:
        """Each list's length, on the host, and then a 0 for the probe -1."""
        return np.append(np.diff(to_host(self.lists.starts)), 0)

    @cached_property
    def sizes_on_device(self) -> Array:
        return to_device(self.sizes.astype(np.int32), self.base.xp)

    @cached_property
    def _centres(self) -> CentreTable:
        base, centres, origin = self.base, self.lists.centres, self.base.middle
        if base.metric.inner:
            # A wide list can hold a large product wherever its centre is. One more column credits
            # the list with about what its best row adds to the product.
            share = min(1, BEST_ROW_DEVIATIONS / math.sqrt(centres.shape[1]))
            credit = self._radii[:, None] * share
            centres = base.xp.hstack([centres, credit])
            origin = base.xp.hstack([origin, base.xp.zeros_like(credit[:1])])
        return CentreTable(base, centres, origin)

    def ranked(self, queries: Space, rows: Array, count: int) -> tuple[Candidates, Array | None]:
        """At least the `count` most promising lists for each query, and each query's local scale.

        A list's *distance ratio* is the query's distance from its centre, over that scale. For a
        query deep inside a list the ratios rise quickly, so it needs few probes. Inner products
        have no such measure.
        """
        if self.base.metric.inner:
            extended = queries.xp.hstack([queries.x[rows], queries.lengths[rows, None]])
            every = queries.xp.arange(len(rows), dtype=np.int32)
            return self._centres.roughly_nearest(extended, every, count, inner=True), None
        if len(self.lists) <= SCALE_RANKS[-1]:
            return self._centres.nearest(queries.x, rows, count), None
        found = self._centres.nearest(queries.x, rows, max(count, SCALE_RANKS[-1] + 1))
        first, second, third = (column(found.scores, rank) for rank in SCALE_RANKS)
        with np.errstate(over="ignore"):
            return found, first + second + third

    def probes(self, queries: Space, rows: Array, count: int, max_ratio: float | None) -> Array:
        """The `count` best lists, with -1 for those whose distance ratio is over `max_ratio`."""
        backend, (ranked, scales) = self.base.backend, self.ranked(queries, rows, count)
        if self.base.metric.inner or (max_ratio is None and count == len(self.lists)):
            return ranked.ids
        limits = None
        if max_ratio is not None and scales is not None:
            with np.errstate(over="ignore", invalid="ignore"):
                limits = scales * (max_ratio * (1 + TIE))
        # The copies of a row of the base are in its own list, which need not be its nearest.
        own = backend.take(self.labels, rows) if queries is self.base else column(ranked.ids, 0)
        return backend.choose_probes(ranked, limits, own, count)
