"""Step 4: chooses probes and candidates from a sample whose true neighbours are known."""

import bisect
import math
from dataclasses import dataclass, replace

import numpy as np

from knngraph.arrays import Array, to_host
from knngraph.settings import MOST_CANDIDATES, Settings
from knngraph.stages.recall import Estimate, row_recalls
from knngraph.stages.search import Effort, Search
from knngraph.stages.space import TIE

MARGIN = 4
"""In standard errors: 2 for the verification's interval, 2 for the luck of the two samples."""
CANDIDATE_RATIOS = 1.25, 1.5, 2, 3, 4, 6
CODES_MAY_LOSE = 0.1  # of the recall that the target gives up
MAY_RESCAN = 0.02  # of the rows


@dataclass(frozen=True)
class Solved:
    """Rows with every list in the order they would probe it, and their true neighbours."""

    rows: Array
    probes: Array
    ids: Array
    distances: Array
    """On the host."""

    def __getitem__(self, part: slice) -> "Solved":
        return Solved(self.rows[part], self.probes[part], self.ids[part], self.distances[part])


def solve(search: Search, rows: Array, directly: bool = False) -> Solved:
    probes = search.index.probes(rows, search.exact.probes)
    best = search.direct(rows, probes) if directly else search.answer(rows, search.exact, probes)
    return Solved(rows, probes, best.ids, to_host(best.distances))


class Calibration:
    def __init__(self, search: Search, sample: Solved, settings: Settings) -> None:
        self._search, self._sample, self._settings = search, sample, settings
        xp, (count, lists) = search.space.xp, sample.probes.shape
        each = xp.arange(count)[:, None]
        ranks = xp.empty((count, lists), np.int32)
        ranks[each, sample.probes] = xp.arange(lists, dtype=np.int32)
        self._ranks = to_host(ranks[each, search.index.partition.labels[sample.ids]])

    def effort(self) -> Effort:
        search, settings = self._search, self._settings
        effort = replace(search.exact, coded=search.index.codes is not None)
        if settings.refine_ratio is not None:
            candidates = math.ceil(settings.refine_ratio * search.k) + 1
            effort = replace(effort, candidates=candidates, rescan=False)
        allowance = CODES_MAY_LOSE * (1 - settings.recall) if effort.coded else 0
        effort = replace(effort, probes=self._probes_for(allowance))
        if self._is_mostly_exhaustive(effort):
            return search.exact
        if not effort.coded and effort.rescan:
            return self._eased_for_ties(effort)

        effort, loss = self._with_candidates(effort, allowance)
        if loss > (1 - settings.recall) / 2 and effort.rescan:  # some misses leave no evidence
            effort, loss = replace(search.exact, probes=effort.probes), 0
        if loss < 1 - settings.recall:
            effort = replace(effort, probes=self._probes_for(loss))
        return self._eased_for_ties(effort)

    def _reachable(self, probes: int) -> Array:
        return (self._ranks < probes).mean(axis=1)

    def _clears(self, recalls: Array, loss: float = 0) -> bool:
        estimate = Estimate.of(recalls, len(self._search.space))
        return estimate.mean - MARGIN * estimate.error - loss >= self._settings.recall

    def _probes_for(self, loss: float) -> int:
        lists = self._search.exact.probes
        if self._settings.n_probes is not None:
            return min(self._settings.n_probes, lists)
        return bisect.bisect(
            range(lists), False, 1, key=lambda count: self._clears(self._reachable(count), loss)
        )

    def _is_mostly_exhaustive(self, effort: Effort) -> bool:
        settings, sizes = self._settings, self._search.index.partition.sizes
        tuned = settings.n_probes or settings.pq_dim or settings.refine_ratio
        if settings.algo != "auto" or tuned or 8 * effort.probes < len(sizes):
            return False
        probes = to_host(self._sample.probes[:, : self._eased_for_ties(effort).probes])
        return bool(sizes[probes].sum(axis=1).mean() > sizes.sum() / 2)

    def _measured(self, effort: Effort) -> Array:
        sample = self._sample
        best = self._search.answer(sample.rows, effort, sample.probes[:, : effort.probes].copy())
        return row_recalls(best.distances, sample.distances)

    def _with_candidates(self, effort: Effort, allowance: float) -> tuple[Effort, float]:
        """The fewest candidates that lose little of what the probes reach, and that loss."""
        search, sample = self._search, self._sample
        reachable = float(self._reachable(effort.probes).mean())
        if effort.rescan:
            counts = [min(int(ratio * search.k) + 8, MOST_CANDIDATES) for ratio in CANDIDATE_RATIOS]
            probes = sample.probes[:, : effort.probes].copy()
            found = search.scan(sample.rows, search.index.coded, probes, counts[-1])
            for count in counts:
                effort = replace(effort, candidates=count)
                best = search.space.nearest_of(sample.rows, found.ids[:, :count].copy(), search.k)
                loss = reachable - float(row_recalls(best.distances, sample.distances).mean())
                if loss <= allowance and to_host(search.coarse(best)).mean() <= MAY_RESCAN:
                    return effort, max(loss, 0)
        return effort, max(reachable - float(self._measured(effort).mean()), 0)

    def _eased_for_ties(self, effort: Effort) -> Effort:
        """Ranks follow one choice among tied neighbours, and any other would do as well."""
        distances = self._sample.distances
        tied = distances >= distances[:, -1:] - TIE * np.abs(distances[:, -1:])
        if self._settings.n_probes is None and tied.sum(axis=1).mean() > 2:
            while effort.probes > 1:
                fewer = replace(effort, probes=effort.probes * 2 // 3)
                if not self._clears(self._measured(fewer)):
                    break
                effort = fewer
        return effort
