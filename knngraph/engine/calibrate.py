"""Step 4: chooses probes and candidates from a sample whose true neighbours are known."""

import math
from dataclasses import dataclass, replace

import numpy as np

from knngraph.data.arrays import Array, spans, to_host
from knngraph.engine.recall import Estimate, row_recalls
from knngraph.engine.search import Effort, Search
from knngraph.engine.space import TIE
from knngraph.settings import MOST_CANDIDATES, Settings

MARGIN = 4
"""In standard errors: 2 for the verification's interval, 2 for the luck of the two samples."""
CANDIDATE_RATIOS = 1.25, 1.5, 2, 3, 4, 6
CODES_MAY_LOSE = 0.1  # of the recall that the target gives up
MAY_RESCAN = 0.02  # of the rows
REACH_PROBES = 1.75
"""A row whose lists all lie close may probe this many times as many as a fixed count would."""


@dataclass(frozen=True)
class Solved:
    """Rows, their true distances, and how each row sees the lists of its true neighbours (see
    `Index.ranked`). All but `rows` are on the host."""

    rows: Array
    distances: Array
    ranks: Array
    remoteness: Array | None = None

    def __getitem__(self, part: slice) -> "Solved":
        return Solved(*(None if field is None else field[part] for field in vars(self).values()))


def solve(search: Search, rows: Array, directly: bool = False) -> Solved:
    size = search.space.batch_rows(24 * search.exact.probes + 16 * search.exact.candidates)
    parts = [_solve_batch(search, rows[batch], directly) for batch in spans(len(rows), size)]
    fields = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    return Solved(rows, *fields)


def _solve_batch(search: Search, rows: Array, directly: bool) -> list[Array]:
    backend = search.space.backend
    ranked, yardsticks = search.index.ranked(rows, search.exact.probes)
    effort = replace(search.exact, rescan=not directly, direct=directly)
    ids, distances = search.gathered(rows, effort, ranked.ids)
    holders = backend.take(search.index.partition.labels, ids)
    ranks, remoteness = map(to_host, backend.find_ranks(ranked, holders))
    if yardsticks is None:
        return [to_host(distances), ranks]
    with np.errstate(over="ignore", invalid="ignore"):
        remoteness /= to_host(yardsticks)[:, None] + 2.0**-126
    # The first list is probed whatever its remoteness, and so is any under an endless yardstick.
    remoteness[(ranks == 0) | np.isnan(remoteness)] = 0
    return [to_host(distances), ranks, remoteness]


class Calibration:
    def __init__(self, search: Search, sample: Solved, settings: Settings) -> None:
        self._search, self._sample, self._settings = search, sample, settings
        self._ranks, self._remoteness = sample.ranks, sample.remoteness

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
            # Some misses leave no evidence in their row, so no rescan mends them.
            if loss > (1 - settings.recall) / 2 and effort.rescan and not settings.pq_dim:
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
        k, ordered = self._search.k, np.sort(costs, axis=None)
        at = int(self._settings.recall * len(ordered))
        if at == len(ordered):
            return None
        doubtful = np.flatnonzero(costs > ordered[at])  # the few that any limit from here can miss
        rows, doubtful = doubtful // k, costs.ravel()[doubtful]
        while at < len(ordered):
            recalls = 1 - np.bincount(rows[doubtful > ordered[at]], minlength=len(costs)) / k
            if (shortfall := self._shortfall(recalls, loss)) <= 0:
                return float(ordered[at])
            # The margin shrinks as the recall rises, so go only part of the way.
            at = int((recalls.mean() + 0.8 * shortfall) * len(ordered)) + len(ordered) // 8192 + 1
        return None

    def _probes(self, effort: Effort) -> Array:
        return self._search.index.probes(self._sample.rows, effort.probes, effort.reach)

    def _is_mostly_exhaustive(self, effort: Effort) -> bool:
        settings, sizes = self._settings, self._search.index.partition.sizes
        tuned = settings.n_probes or settings.pq_dim or settings.refine_ratio
        if settings.algo != "auto" or tuned or effort.probes * sizes.max() < sizes.sum() / 2:
            return False
        probes = to_host(self._probes(self._eased_for_ties(effort)))
        return bool(np.append(sizes, 0)[probes].sum(axis=1).mean() > sizes.sum() / 2)

    def _measured(self, effort: Effort) -> Array:
        distances = self._search.gathered(self._sample.rows, effort)[1]
        return row_recalls(distances, self._sample.distances)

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
