"""Steps 4 to 8 in parts. A row's answer depends on its effort alone, so an effort is tuned and
confirmed on samples before any part runs; the recall reported is then measured on what they stored.
"""

from dataclasses import asdict, replace

import numpy as np

from knngraph.data.arrays import Array
from knngraph.engine.calibrate import Solved
from knngraph.engine.clock import Clock
from knngraph.engine.knn import LEAST_TRAINING_ROWS
from knngraph.engine.neighbors import LEAST_OUTLYING_SAMPLE, LEAST_SAMPLE, NeighborTable
from knngraph.engine.recall import Estimate, row_recalls
from knngraph.engine.search import Effort, Search
from knngraph.parts.layout import COPIES, ORDINARY
from knngraph.parts.site import Site
from knngraph.parts.store import Piece
from knngraph.progress import Progress
from knngraph.settings import MOST_CANDIDATES

RANKING_BYTES = 128  # for each sampled row and each list


class CodedSearch(Search):
    """A finer panel needs the full vectors of every list probed, so more codes are tried first."""

    def _finer(self, effort: Effort) -> Effort:
        wide = min(4 * self.exact.candidates, MOST_CANDIDATES)
        if effort.coded and effort.candidates < wide:
            return replace(effort, candidates=wide)
        return super()._finer(effort)


class Rehearsal(NeighborTable):
    """Goes through the search of a stratum, but answers only the rows that verify it."""

    def fill(self, rows: Array, effort: Effort) -> None:
        self._effort, self.sample = effort, Piece()

    def _verify(self, sample: Solved, rows: int) -> Estimate:
        self.sample = {"rows": sample.rows.copy(), "truth": sample.distances}
        distances = self._search.gathered(sample.rows, self._effort)[1]
        return Estimate.of(row_recalls(distances, sample.distances), rows)


def _search_of(site: Site) -> tuple[Search, Clock]:
    clock = Clock(site.backend, Progress())
    return CodedSearch(site.index, site.settings.k, clock), clock


def calibrate(site: Site, stratum: int) -> Piece:
    settings, counts, (search, clock) = site.settings, site.layout["strata"], _search_of(site)
    rehearsal = Rehearsal(search, settings, clock, np.random.default_rng([settings.seed, stratum]))
    affordable = site.plan.memory // (RANKING_BYTES * len(site.lists) + 256 * settings.k)
    rehearsal.most_sample = min(rehearsal.most_sample, max(affordable, LEAST_SAMPLE))
    if stratum == ORDINARY:
        least = LEAST_SAMPLE
        exact = settings.algo == "exact" or len(site.lists.rows) < LEAST_TRAINING_ROWS
    else:
        least = LEAST_OUTLYING_SAMPLE
        exact = stratum != COPIES and site.store.load("calibrate", ORDINARY)["exact"]
    rows = site.xp.asarray(site.layout["queue"][sum(counts[:stratum]) :][: counts[stratum]])
    outcome = rehearsal.fill_stratum(rows, least, exact)
    return asdict(outcome) | rehearsal.sample


def search(site: Site, part: int) -> Piece:
    rows, searcher = site.rows_of(part), _search_of(site)[0]
    effort = Effort(**site.store.load("calibrate", site.layout["part_strata"][part])["effort"])
    ids, distances = searcher.gathered(rows, effort)
    piece = {"marked": searcher.marked(), "scanned_pairs": searcher.scanned_pairs}
    if site.last_step == "search":
        return piece | site.finished(rows, ids, distances)
    return piece | {"ids": ids[site.xp.argsort(rows)]}


def verify(site: Site, stratum: int) -> Piece:
    sample = site.store.load("calibrate", stratum)
    if "rows" not in sample:  # a few rows, solved exactly
        return dict(sample["recall"])
    rows = site.xp.asarray(sample["rows"])
    stored = site.space.nearest_of(rows, site.stored("search", "ids", rows), site.settings.k)
    recalls = row_recalls(stored.distances, sample["truth"])
    return asdict(Estimate.of(recalls, site.layout["strata"][stratum]))
