"""The inverted lists of a base, and the order in which a query probes them.

The lists can be scanned at three precisions: `coded` (product-quantized), `narrowed` (16-bit
residuals) and `direct` (the original vectors).
"""

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from knngraph.backends.protocol import Candidates, Codes, Lists, PackedLists
from knngraph.data.arrays import Array, column, spans, to_device, to_host
from knngraph.engine.centres import CentreTable, RegionalTable, regional_table
from knngraph.engine.params import SearchParams
from knngraph.engine.space import TIE, Space

SCALE_RANKS = 0, 1, 3
"""A query's *local scale* is the sum of its distances to its nearest, second nearest and fourth
nearest centres. One centre alone would be too noisy a measure. Farther centres would give too few
probes to isolated rows."""
MOST_RANKED, RANKED_OF_ALL = 1024, 64
"""Sorting very many lists is slow, so the calibration first ranks only the nearest MOST_RANKED. A
query that probes every list ranks only the nearest RANKED_OF_ALL. Those are scanned first, to give
the scan a tight bound, and the order of the others does not matter."""
SHORT_LIST = 1 / 7
"""A list is short if it has less than this share of the mean length. Few rows are in such lists."""
BEST_ROW_DEVIATIONS = 3
"""Along any one direction, a list's farthest row is about this many standard deviations from the
centre."""


class Probes(NamedTuple):
    lists: Array
    """Each query's best lists, with -1 for those whose distance ratio is too large."""
    horizons: Array
    """The score of the nearest centre that each query could not probe, as a table of one column.
    See `hardness.py`."""


class Index:
    def __init__(
        self, base: Space, lists: Lists, labels: Array, rough_radii: Array,
        codes: Codes | None = None,
    ) -> None:  # fmt: skip
        """`labels[row]` is the row's list. `rough_radii` estimates each list's longest residual."""
        self.base, self.lists, self.labels, self.codes = base, lists, labels, codes
        self.rough_radii = rough_radii
        self._regions: dict[int, RegionalTable | None] = {}
        self._packed: PackedLists | None = None
        self.direct = base.backend.view(base.x, lists)

    @cached_property
    def coded(self) -> PackedLists:
        assert self.codes is not None
        return self.base.backend.decode(self.codes, self.lists)

    @property
    def narrowed(self) -> PackedLists:
        return self.leading(None)

    def leading(self, columns: int | None) -> PackedLists:
        """The 16-bit residuals, cut to their first `columns` columns. None keeps them all.

        Only one such layout is kept at a time, because the job's plan has no room for two.
        """
        centres = self.lists.centres[:, :columns]
        if self._packed is None or self._packed.lists.centres.shape != centres.shape:
            self._packed = None
            lists = replace(self.lists, centres=self.base.xp.ascontiguousarray(centres))
            self._packed = self.base.backend.pack(self.base.x, lists)
        return self._packed

    @cached_property
    def sizes(self) -> Array:
        """Each list's length, on the host. A final 0 is appended, so that the probe -1 reads 0."""
        return np.append(np.diff(to_host(self.lists.starts)), 0)

    @cached_property
    def _sizes_on_device(self) -> Array:
        return to_device(self.sizes.astype(np.int32), self.base.xp)

    def count_rows(self, probes: Array) -> int:
        """The total length of the probed lists, which is the number of pairs that a scan scores."""
        return int(self.base.backend.take(self._sizes_on_device, probes).sum())

    @cached_property
    def radii(self) -> Array:
        """The length of each list's longest residual, computed in full precision."""
        base, lists, starts = self.base, self.lists, to_host(self.lists.starts)
        take, radii = base.backend.take, np.zeros(len(lists), np.float32)
        for batch in spans(len(lists.rows), base.batch_rows(32)):
            rows = lists.rows[batch]
            lengths = base.distances_between(rows, lists.centres, take(self.labels, rows))
            first, end = starts.searchsorted([batch.start + 1, batch.stop])
            cuts = np.maximum(starts[first - 1 : end] - batch.start, 0)
            longest = np.maximum.reduceat(to_host(lengths), cuts)
            radii[first - 1 : end] = np.maximum(radii[first - 1 : end], longest)
        return to_device(radii, base.xp)

    @cached_property
    def _leeway(self) -> Array:
        """For each list, the factor by which its own queries' limit on the probes is multiplied.

        The factor is infinite for a short list. A query there has a centre nearly to itself, so it
        is very near that centre. Its distance ratios would then allow it too few probes.
        """
        is_short = self.sizes < SHORT_LIST * len(self.lists.rows) / len(self.lists)
        return to_device(np.where(is_short, np.inf, 1 + TIE).astype(np.float32), self.base.xp)

    def regions_for(self, queries: Space) -> RegionalTable | None:
        """The regions for these queries, or None if they should be compared with every centre."""
        if (count := len(queries)) not in self._regions and not self.base.metric.inner:
            self._regions[count] = regional_table(self.base, self.lists.centres, count)
        return self._regions.get(count)

    @cached_property
    def _centres(self) -> CentreTable:
        base, centres, origin = self.base, self.lists.centres, self.base.middle
        if base.metric.inner:
            # A list with a large radius can hold a large product even if its centre's product is
            # small. So each centre gets an extra column, which `ranked` multiplies by the query's
            # length. That estimates how much the list's best row adds to the centre's product.
            share = min(1, BEST_ROW_DEVIATIONS / math.sqrt(centres.shape[1]))
            credit = self.rough_radii[:, None] * share
            centres = base.xp.hstack([centres, credit])
            origin = base.xp.hstack([origin, base.xp.zeros_like(credit[:1])])
        return CentreTable(base, centres, origin)

    def centre_table(self, queries: Space, regional: bool) -> CentreTable:
        return (regional and self.regions_for(queries)) or self._centres

    def ranked(
        self, queries: Space, rows: Array, count: int, regional: bool = False
    ) -> tuple[Candidates, Array | None]:
        """At least the `count` most promising lists for each query, and each query's local scale.

        A list's *distance ratio* is the query's distance to the list's centre, divided by the
        query's local scale (see SCALE_RANKS). For a query deep inside one list, the ratios of the
        other lists rise quickly, so it needs few probes. The scales are None under the inner
        product, and if there are too few lists.
        """
        if self.base.metric.inner:
            extended = queries.xp.hstack([queries.x[rows], queries.lengths[rows, None]])
            every = queries.xp.arange(len(rows), dtype=np.int32)
            return self._centres.roughly_nearest(extended, every, count, inner=True), None
        if len(self.lists) <= SCALE_RANKS[-1]:
            return self._centres.nearest(queries.x, rows, count), None
        table = self.centre_table(queries, regional)
        found = table.nearest(queries.x, rows, max(count, SCALE_RANKS[-1] + 1))
        first, second, third = (column(found.scores, rank) for rank in SCALE_RANKS)
        with np.errstate(over="ignore"):
            return found, first + second + third

    def every_list(self, queries: int) -> Array:
        """Probes for every list, in the lists' own order."""
        probes = self.base.xp.empty((queries, len(self.lists)), np.int32)
        probes[:] = self.base.xp.arange(len(self.lists), dtype=np.int32)
        return probes

    def all_lists(self, nearest: Array) -> Array:
        """Probes for every list: first those of `nearest`, and then the others in any order."""
        xp, (count, width) = self.base.xp, nearest.shape
        if width == len(self.lists):
            return nearest
        probes = xp.empty((count, width + len(self.lists)), np.int32)
        probes[:, :width], probes[:, width:] = nearest, xp.arange(len(self.lists), dtype=np.int32)
        probes[xp.arange(count)[:, None], width + nearest] = -1
        return probes

    def own_lists(self, queries: Space, rows: Array, ranked: Candidates) -> Array:
        """The list that each query always probes.

        For a row of the base, that is the list which holds it, because its copies are there. That
        list is not always the one with the nearest centre.
        """
        if queries is self.base:
            return self.base.backend.take(self.labels, rows)
        return column(ranked.ids, 0)

    def probes(self, queries: Space, rows: Array, params: SearchParams) -> Probes:
        backend, count, max_ratio = self.base.backend, params.probes, params.max_ratio
        if max_ratio is None and count == len(self.lists):
            ranked_count = RANKED_OF_ALL if count > 2 * RANKED_OF_ALL else count
            ranked = self.ranked(queries, rows, ranked_count)[0]
            return Probes(self.all_lists(ranked.ids), ranked.scores[:, -1:].copy())
        ranked, scales = self.ranked(
            queries, rows, min(count + 1, len(self.lists)), params.regional
        )
        horizons = ranked.scores[:, -1:].copy()
        if self.base.metric.inner:
            return Probes(ranked.ids[:, :count].copy(), horizons)
        own, limits = self.own_lists(queries, rows, ranked), None
        if max_ratio is not None and scales is not None:
            with np.errstate(over="ignore", invalid="ignore"):
                limits = scales * backend.take(self._leeway, own) * max_ratio
        return Probes(backend.choose_probes(ranked, limits, own, count), horizons)
