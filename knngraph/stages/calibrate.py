"""Step 4: chooses probes and candidates from a sample whose true neighbours are known."""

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
REACH_PROBES = 1.75
"""A row whose lists all lie close may probe this many times as many as a fixed count would."""


@dataclass(frozen=True)
class Solved:
    """Rows with every list as `Index.ranked` orders them, and their true neighbours."""

    rows: Array
    probes: Array
    remoteness: Array | None
    ids: Array
    distances: Array
    """On the host."""

    def __getitem__(self, part: slice) -> "Solved":
        return Solved(*(None if field is None else field[part] for field in vars(self).values()))


def solve(search: Search, rows: Array, directly: bool = False) -> Solved:
    probes, remoteness = search.index.ranked(rows, search.exact.probes)
    best = search.direct(rows, probes) if directly else search.answer(rows, search.exact, probes)
    return Solved(rows, probes, remoteness, best.ids, to_host(best.distances))


class Calibration:
    def __init__(self, search: Search, sample: Solved, settings: Settings) -> None:
        self._search, self._sample, self._settings = search, sample, settings
        xp, (count, lists) = search.space.xp, sample.probes.shape
        each = xp.arange(count)[:, None]
        ranks = xp.empty((count, lists), np.int32)
        ranks[each, sample.probes] = xp.arange(lists, dtype=np.int32)
        ranks = ranks[each, search.index.partition.labels[sample.ids]]
        # Of the list of each true neighbour, as seen from its row.
        self._ranks, self._remoteness = to_host(ranks), None
        if sample.remoteness is not None:
            remoteness = to_host(sample.remoteness[each, ranks])
            self._remoteness = np.where(self._ranks > 0, remoteness, 0)

    def effort(self) -> Effort:
        search, settings = self._search, self._settings
        effort = replace(search.exact, coded=search.index.codes is not None)
        if settings.refine_ratio is not None:
            candidates = math.ceil(settings.refine_ratio * search.k) + 1
            effort = replace(effort, candidates=candidates, rescan=False)
        allowance = CODES_MAY_LOSE * (1 - settings.recall) if effort.coded else 0
        effort = self._with_probes(effort, allowance)
        if self._is_mostly_exhaustive(effort):
            return search.exact
        if effort.coded or not effort.rescan:
            effort, loss = self._with_candidates(effort, allowance)
            if loss > (1 - settings.recall) / 2 and effort.rescan:  # some misses leave no evidence
                effort, loss = search.exact, 0
            if loss < 1 - settings.recall:
                effort = self._with_probes(effort, loss)
        return self._eased_for_ties(effort)

    def _reachable(self, probes: int, reach: float | None) -> Array:
        """The recall of each row if the scan of its probes missed nothing."""
        reached = self._ranks < probes
        if reach is not None and self._remoteness is not None:
            reached &= self._remoteness <= reach
        return np.count_nonzero(reached, axis=1) / self._search.k

    def _shortfall(self, recalls: Array, loss: float = 0) -> float:
        estimate = Estimate.of(recalls, len(self._search.space))
        return self._settings.recall + MARGIN * estimate.error + loss - estimate.mean

    def _with_probes(self, effort: Effort, loss: float) -> Effort:
        """The fewest probes that clear the target with `loss` to spare."""
        lists = self._search.exact.probes
        if self._settings.n_probes is not None:
            return replace(effort, probes=min(self._settings.n_probes, lists))
        rank = self._least(self._ranks, loss)
        probes = lists if rank is None else int(rank) + 1
        most = math.ceil(REACH_PROBES * probes)
        if self._remoteness is not None and most < lists:
            reach = self._least(np.where(self._ranks < most, self._remoteness, np.inf), loss)
            if reach is not None and reach < np.inf:
                return replace(effort, probes=most, reach=reach)
        return replace(effort, probes=probes, reach=None)

    def _least(self, costs: Array, loss: float) -> float | None:
        """The least limit on `costs` under which enough true neighbours are reached."""
        ordered = np.sort(costs, axis=None)
        at = int(self._settings.recall * len(ordered))
        while at < len(ordered):
            recalls = np.count_nonzero(costs <= ordered[at], axis=1) / self._search.k
            if (shortfall := self._shortfall(recalls, loss)) <= 0:
                return float(ordered[at])
            # The margin shrinks as the recall rises, so go only part of the way.
            at = int((recalls.mean() + 0.8 * shortfall) * len(ordered)) + len(ordered) // 8192 + 1
        return None

    def _probes(self, effort: Effort) -> Array:
        sample, first = self._sample, (slice(None), slice(effort.probes))
        remoteness = None if sample.remoteness is None else sample.remoteness[first]
        return self._search.index.chosen(
            sample.rows, sample.probes[first], remoteness, effort.reach
        )

    def _is_mostly_exhaustive(self, effort: Effort) -> bool:
        settings, sizes = self._settings, self._search.index.partition.sizes
        tuned = settings.n_probes or settings.pq_dim or settings.refine_ratio
        if settings.algo != "auto" or tuned or effort.probes * sizes.max() < sizes.sum() / 2:
            return False
        probes = to_host(self._probes(self._eased_for_ties(effort)))
        return bool(np.append(sizes, 0)[probes].sum(axis=1).mean() > sizes.sum() / 2)

    def _measured(self, effort: Effort) -> Array:
        best = self._search.answer(self._sample.rows, effort, self._probes(effort))
        return row_recalls(best.distances, self._sample.distances)

    def _with_candidates(self, effort: Effort, allowance: float) -> tuple[Effort, float]:
        """The fewest candidates that lose little of what the probes reach, and that loss."""
        search, sample = self._search, self._sample
        reachable = float(self._reachable(effort.probes, effort.reach).mean())
        if effort.rescan:
            counts = [min(int(ratio * search.k) + 8, MOST_CANDIDATES) for ratio in CANDIDATE_RATIOS]
            found = search.scan(sample.rows, search.index.coded, self._probes(effort), counts[-1])
            for count in counts:
                effort = replace(effort, candidates=count)
                best = search.space.nearest_of(sample.rows, found.ids[:, :count].copy(), search.k)
                loss = reachable - float(row_recalls(best.distances, sample.distances).mean())
                if loss <= allowance and to_host(search.coarse(found, best)).mean() <= MAY_RESCAN:
                    return effort, max(loss, 0)
        return effort, max(reachable - float(self._measured(effort).mean()), 0)

    def _eased_for_ties(self, effort: Effort) -> Effort:
        """Ranks follow one choice among tied neighbours, and any other would do as well."""
        distances = self._sample.distances
        tied = distances >= distances[:, -1:] - TIE * np.abs(distances[:, -1:])
        if self._settings.n_probes is None and tied.sum(axis=1).mean() > 2:
            while effort.probes > 1:
                fewer = replace(effort, probes=effort.probes * 2 // 3)
                if self._shortfall(self._measured(fewer)) > 0:
                    break
                effort = fewer
        return effort
