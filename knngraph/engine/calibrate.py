"""Chooses how many lists to probe and how many candidates to keep.

The choice is made on a sample of queries whose true neighbours are known. The *allowed misses* are
the share of true neighbours that the search may miss: 0.05 for a target recall of 0.95.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from knngraph.data.arrays import Array, to_host
from knngraph.engine.centres import region_length
from knngraph.engine.coverage import Coverage
from knngraph.engine.index import MOST_RANKED
from knngraph.engine.params import SearchParams
from knngraph.engine.recall import Estimate, row_recalls
from knngraph.engine.search import Search
from knngraph.engine.solving import SolvedSample, rank_lists
from knngraph.engine.space import TIE, PagedSpace
from knngraph.engine.two_way import reverse_ranks
from knngraph.settings import MOST_CANDIDATES, Settings

MARGIN = 4
"""The sample's recall must exceed the target by this many standard errors. Two cover the confidence
interval of the verification, and two cover chance differences between the samples."""
CANDIDATE_RATIOS, SPARE_CANDIDATES = (1.25, 1.5, 2, 3, 4, 6), 8
"""The numbers of candidates to try are ratio * k + SPARE_CANDIDATES. The spare candidates matter
when k is small."""
CODES_MAY_LOSE, REGIONS_MAY_LOSE = 0.1, 0.2
"""The share of the allowed misses that the codes may cause, and the share that choosing probes
within a region may cause. The rest is left for lists that are not probed, because more probes cost
more than more candidates do."""
CODES_MUST_NOT_LOSE = 0.5
"""If the codes cause more than this share of the allowed misses, they are not used."""
MAY_RESCAN, MAY_RESCAN_PAGED = 0.02, 0.001
"""The largest share of the queries that may need a second scan. Above it, giving every query more
candidates is cheaper. A job in parts allows far less, because there a second scan of even a few
queries reloads most of the lists that their part probes."""
EXHAUSTIVE_SHARE = 0.5
"""If a query must scan more than this share of the base, an exact search is as quick."""
MOST_MENDED = 3
"""A two-way search seldom recovers more than this many times the allowed misses."""


class Calibration:
    def __init__(
        self, search: Search, sample: SolvedSample, settings: Settings,
        suits_two_way: Callable[[SearchParams], bool],
    ) -> None:  # fmt: skip
        self._search, self._sample, self._settings = search, sample, settings
        self._lists, self._allowed_misses = search.exact.probes, 1 - settings.recall
        self.coverage, self._suits_two_way = Coverage(self._lists, sample.ranked), suits_two_way
        self._probes = functools.cache(functools.partial(search.probes, sample.rows))

    def params(self) -> SearchParams:
        search, settings = self._search, self._settings
        params = replace(search.exact, coded=search.index.codes is not None)
        if settings.refine_ratio is not None:
            candidates = math.ceil(settings.refine_ratio * search.k) + 1
            params = replace(params, candidates=candidates, rescan=False)
        loss = allowance = CODES_MAY_LOSE * self._allowed_misses if params.coded else 0
        params = self._with_probes(params, allowance)
        if params.probes > MOST_RANKED:
            ranks = rank_lists(search, self._sample.rows, self._sample.ids, self._lists)
            self.coverage = Coverage(self._lists, ranks)
            params = self._with_probes(params, allowance)
        if self._is_mostly_exhaustive(params):
            return search.exact
        if params.coded or not params.rescan:
            params, loss = self._with_candidates(params, allowance)
            # A query is rescanned only if its answer looks doubtful, and some misses caused by the
            # codes leave no such sign. So codes that lose too much are not used at all.
            is_too_coarse = loss > CODES_MUST_NOT_LOSE * self._allowed_misses
            if is_too_coarse and params.rescan and not settings.pq_dim:
                params = replace(params, coded=False, candidates=search.exact.candidates)
                loss = 0
            if loss >= self._allowed_misses:
                return params
        if self._has_ties():
            return self._eased_for_ties(self._with_probes(params, loss))
        chosen = self._two_way(self._regional(params))
        # The probes were chosen with `allowance` to spare. If the measured loss is close to that,
        # choosing them again would take time and change little.
        if chosen == params and allowance / 2 <= loss <= allowance:
            return params
        return self._with_probes(chosen, loss)

    def _shortfall(self, recalls: Array, loss: float = 0) -> float:
        estimate = Estimate.of(recalls, len(self._search.queries))
        return self._settings.recall + MARGIN * estimate.error + loss - estimate.mean

    def _with_probes(self, params: SearchParams, loss: float) -> SearchParams:
        """The fewest probes with which the recall exceeds the target by a further `loss`."""
        if self._settings.n_probes is not None:
            return params.with_probes(min(self._settings.n_probes, self._lists))
        params = self.coverage.with_fewest_probes(
            params, self._settings.recall, lambda recalls: self._shortfall(recalls, loss)
        )
        fits_region = params.probes <= region_length(self._lists)
        return replace(params, regional=params.regional and fits_region)

    def _regional(self, params: SearchParams) -> SearchParams:
        """Switch to choosing probes within regions, if regions exist and lose few neighbours."""
        search, sample, count = self._search, self._sample, 2 * params.probes
        is_free = self._settings.n_probes is None and 2 * count <= region_length(self._lists)
        if not (is_free and search.index.regions_for(search.queries)):
            return params
        regional = Coverage(self._lists, rank_lists(search, sample.rows, sample.ids, count, True))
        before, after = (each.recalls(params) for each in (self.coverage, regional))
        if (before - after).mean() > REGIONS_MAY_LOSE * self._allowed_misses:
            return params
        self.coverage = regional
        return replace(params, regional=True)

    def _two_way(self, params: SearchParams) -> SearchParams:
        if not self._suits_two_way(params):
            return params
        least = max(1 - MOST_MENDED * self._allowed_misses, 0)
        narrowest = self.coverage.with_fewest_probes(params, least)
        is_missed = ~self.coverage.marks(narrowest)
        if not is_missed.any():
            return params
        theirs = reverse_ranks(self._search, self._sample, params, is_missed)
        self.coverage = Coverage(self._lists, *self.coverage.directions, theirs)
        return replace(params, two_way=True)

    def _is_mostly_exhaustive(self, params: SearchParams) -> bool:
        settings, sizes = self._settings, self._search.index.sizes
        tuned = settings.n_probes or settings.pq_dim or settings.refine_ratio
        most_rows = EXHAUSTIVE_SHARE * int(sizes.sum())
        if settings.algo != "auto" or tuned or params.probes * sizes.max() < most_rows:
            return False
        eased = self._eased_for_ties(params) if self._has_ties() else params
        scanned = self._search.index.count_rows(self._probes(eased))
        return scanned > most_rows * len(self._sample.rows)

    def _measured(self, params: SearchParams) -> Array:
        distances = self._search.answers(self._sample.rows, params)[1]
        return row_recalls(distances, self._sample.distances)

    def _with_candidates(
        self, params: SearchParams, allowance: float
    ) -> tuple[SearchParams, float]:
        """The fewest candidates that find nearly all the true neighbours in the probed lists.

        Also returns the recall that is still lost, which should be at most `allowance`.
        """
        search, sample = self._search, self._sample
        probed = float(self.coverage.recalls(params).mean())
        if params.rescan:
            counts = [
                min(int(ratio * search.k) + SPARE_CANDIDATES, MOST_CANDIDATES)
                for ratio in CANDIDATE_RATIOS
            ]
            most = MAY_RESCAN_PAGED if isinstance(search.index.base, PagedSpace) else MAY_RESCAN
            probes = self._probes(params)
            found = search.scan(sample.rows, search.index.coded, probes, counts[-1])
            for count in counts:
                params = replace(params, candidates=count)
                best = search.refine(sample.rows, found.ids[:, :count].copy())
                loss = probed - float(row_recalls(best.distances, sample.distances).mean())
                if loss <= allowance and to_host(search.too_coarse(found, best)).mean() <= most:
                    return params, max(loss, 0)
        return params, max(probed - float(self._measured(params).mean()), 0)

    def _has_ties(self) -> bool:
        """Whether many rows tie with the sample's k-th neighbours.

        `Coverage` counts one particular choice among tied rows, although any of them is a hit. With
        many ties it underestimates the recall, which only a real search can then measure.
        """
        distances = self._sample.distances
        kth = distances[:, -1:]
        return bool(np.count_nonzero(distances >= kth - TIE * np.abs(kth)) > 2 * len(distances))

    def _eased_for_ties(self, params: SearchParams) -> SearchParams:
        """Cut the probes by a third at a time, while the measured recall meets the target."""
        while self._settings.n_probes is None and params.probes > 1:
            fewer = replace(params, probes=params.probes * 2 // 3)
            if self._shortfall(self._measured(fewer)) > 0:
                break
            params = fewer
        return params
