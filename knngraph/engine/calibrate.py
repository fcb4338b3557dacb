"""Chooses the probes and candidates from a sample of queries whose true neighbours are known."""

import math
from dataclasses import dataclass, replace

import numpy as np

from knngraph.data.arrays import Array, spans, to_host
from knngraph.engine.recall import Estimate, row_recalls
from knngraph.engine.search import Search, SearchParams
from knngraph.engine.space import TIE
from knngraph.settings import MOST_CANDIDATES, Settings

MARGIN = 4
"""The sample must clear the target by this many standard errors: two for the verification's
interval, and two for the luck of the two samples."""
CANDIDATE_RATIOS, SPARE_CANDIDATES = (1.25, 1.5, 2, 3, 4, 6), 8
"""The numbers of candidates that are tried, as multiples of k. The spare ones serve a small k."""
CODES_MAY_LOSE = 0.1
"""The share of the allowed misses that may be due to the codes. Probes are the dearer remedy, so
they get the rest."""
CODES_MUST_NOT_LOSE = 0.5
"""If the codes cause more than this share of the allowed misses, they are not used."""
MAY_RESCAN = 0.02
"""If a larger share of the queries needs a second scan, more candidates for all are cheaper."""
MOST_PROBES_FACTOR = 1.75
"""A query whose lists all lie close may probe this many times as many as a fixed count would."""
STEP_SHARE, LEAST_STEPS = 0.8, 8192
"""The margin shrinks as the recall rises, so the search for a limit goes only this share of the
way at a time. It always passes at least one in LEAST_STEPS of the neighbours."""
EXHAUSTIVE_SHARE = 0.5
"""If a query must scan more than this share of the base, an exact search is as quick."""


@dataclass(frozen=True)
class SolvedSample:
    """Queries with their true neighbours' distances. All but `rows` are on the host."""

    rows: Array
    distances: Array
    ranks: Array
    """For each true neighbour, the rank that the query gives to its list."""
    ratios: Array | None = None
    """That list's distance ratio (see `Index.ranked`)."""

    def __getitem__(self, part: slice) -> "SolvedSample":
        return SolvedSample(*(None if each is None else each[part] for each in vars(self).values()))


def solve(search: Search, rows: Array) -> SolvedSample:
    size = search.queries.batch_rows(24 * search.exact.probes + 16 * search.exact.candidates)
    parts = [_solve_batch(search, rows[batch]) for batch in spans(len(rows), size)]
    fields = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    return SolvedSample(rows, *fields)


def _solve_batch(search: Search, rows: Array) -> list[Array]:
    ranked, scales = search.index.ranked(search.queries, rows, search.exact.probes)
    ids, distances = search.answers(rows, search.exact, ranked.ids)
    holders = search.backend.take(search.index.labels, ids)
    ranks, ratios = map(to_host, search.backend.find_ranks(ranked, holders))
    if scales is None:
        return [to_host(distances), ranks]
    with np.errstate(over="ignore", invalid="ignore"):
        ratios /= to_host(scales)[:, None] + 2.0**-126
    # The first list is probed whatever its ratio, and so is every list if the scale is infinite.
    ratios[(ranks == 0) | np.isnan(ratios)] = 0
    return [to_host(distances), ranks, ratios]


class Calibration:
    def __init__(self, search: Search, sample: SolvedSample, settings: Settings) -> None:
        self._search, self._sample, self._settings = search, sample, settings

    def params(self) -> SearchParams:
        search, settings = self._search, self._settings
        params = replace(search.exact, coded=search.index.codes is not None)
        if settings.refine_ratio is not None:
            candidates = math.ceil(settings.refine_ratio * search.k) + 1
            params = replace(params, candidates=candidates, rescan=False)
        allowed_misses = 1 - settings.recall
        allowance = CODES_MAY_LOSE * allowed_misses if params.coded else 0
        params = self._with_probes(params, allowance)
        if self._is_mostly_exhaustive(params):
            return search.exact
        if params.coded or not params.rescan:
            params, loss = self._with_candidates(params, allowance)
            # Some misses leave no evidence in their query's answer, so no rescan mends them.
            if (
                loss > CODES_MUST_NOT_LOSE * allowed_misses
                and params.rescan
                and not settings.pq_dim
            ):
                params, loss = search.exact, 0
            if loss < allowed_misses:
                params = self._with_probes(params, loss)
        return self._eased_for_ties(params)

    def _probed_share(self, params: SearchParams) -> float:
        """The recall if the scan of the probed lists missed nothing."""
        is_probed = self._sample.ranks < params.probes
        if params.max_ratio is not None and self._sample.ratios is not None:
            is_probed &= self._sample.ratios <= params.max_ratio
        return float((np.count_nonzero(is_probed, axis=1) / self._search.k).mean())

    def _shortfall(self, recalls: Array, loss: float = 0) -> float:
        estimate = Estimate.of(recalls, len(self._search.queries))
        return self._settings.recall + MARGIN * estimate.error + loss - estimate.mean

    def _with_probes(self, params: SearchParams, loss: float) -> SearchParams:
        """The fewest probes that clear the target with `loss` to spare."""
        lists, ranks, ratios = self._search.exact.probes, self._sample.ranks, self._sample.ratios
        if self._settings.n_probes is not None:
            return replace(params, probes=min(self._settings.n_probes, lists))
        rank = self._least_limit(ranks, loss)
        probes = lists if rank is None else int(rank) + 1
        most = math.ceil(MOST_PROBES_FACTOR * probes)
        if ratios is not None and most < lists:
            max_ratio = self._least_limit(np.where(ranks < most, ratios, np.inf), loss)
            if max_ratio is not None and max_ratio < np.inf:
                return replace(params, probes=most, max_ratio=max_ratio)
        return replace(params, probes=probes, max_ratio=None)

    def _least_limit(self, costs: Array, loss: float) -> float | None:
        """The least limit on `costs` under which enough true neighbours are probed."""
        k, total = self._search.k, costs.size
        at = first = int(self._settings.recall * total)
        if first == total:
            return None
        # No limit below the target's own quantile can do, so only the costs above it matter.
        limits = np.sort(np.partition(costs, first, axis=None)[first:])
        doubtful = np.flatnonzero(costs > limits[0])
        rows, doubtful = doubtful // k, costs.ravel()[doubtful]
        while at < total:
            limit = limits[at - first]
            recalls = 1 - np.bincount(rows[doubtful > limit], minlength=len(costs)) / k
            if (shortfall := self._shortfall(recalls, loss)) <= 0:
                return float(limit)
            at = int((recalls.mean() + STEP_SHARE * shortfall) * total) + total // LEAST_STEPS + 1
        return None

    def _is_mostly_exhaustive(self, params: SearchParams) -> bool:
        settings, sizes = self._settings, self._search.index.sizes
        tuned = settings.n_probes or settings.pq_dim or settings.refine_ratio
        most_rows = EXHAUSTIVE_SHARE * sizes.sum()
        if settings.algo != "auto" or tuned or params.probes * sizes.max() < most_rows:
            return False
        probes = to_host(self._search.probes(self._sample.rows, self._eased_for_ties(params)))
        return bool(sizes[probes].sum(axis=1).mean() > most_rows)

    def _measured(self, params: SearchParams) -> Array:
        distances = self._search.answers(self._sample.rows, params)[1]
        return row_recalls(distances, self._sample.distances)

    def _with_candidates(
        self, params: SearchParams, allowance: float
    ) -> tuple[SearchParams, float]:
        """The fewest candidates that lose little of what is in the probed lists, and that loss."""
        search, sample, probed_share = self._search, self._sample, self._probed_share(params)
        if params.rescan:
            counts = [
                min(int(ratio * search.k) + SPARE_CANDIDATES, MOST_CANDIDATES)
                for ratio in CANDIDATE_RATIOS
            ]
            probes = search.probes(sample.rows, params)
            found = search.scan(sample.rows, search.index.coded, probes, counts[-1])
            for count in counts:
                params = replace(params, candidates=count)
                best = search.refine(sample.rows, found.ids[:, :count].copy())
                loss = probed_share - float(row_recalls(best.distances, sample.distances).mean())
                if (
                    loss <= allowance
                    and to_host(search.too_coarse(found, best)).mean() <= MAY_RESCAN
                ):
                    return params, max(loss, 0)
        return params, max(probed_share - float(self._measured(params).mean()), 0)

    def _eased_for_ties(self, params: SearchParams) -> SearchParams:
        """The ranks follow one choice among tied neighbours, and any other would do as well. So
        where ties are common, fewer probes are tried for as long as the target holds."""
        distances = self._sample.distances
        tied = distances >= distances[:, -1:] - TIE * np.abs(distances[:, -1:])
        if self._settings.n_probes is None and tied.sum(axis=1).mean() > 2:
            while params.probes > 1:
                fewer = replace(params, probes=params.probes * 2 // 3)
                if self._shortfall(self._measured(fewer)) > 0:
                    break
                params = fewer
        return params
