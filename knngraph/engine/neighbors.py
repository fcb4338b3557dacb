"""Steps 4 to 8: each row's k nearest rows, at a recall that fresh samples have confirmed.

Ordinary and outlying rows are separate strata. Each is calibrated, searched and verified alone, so
the many cannot hide a failure on the few.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from knngraph.data.arrays import Array, to_device
from knngraph.engine.calibrate import Calibration, Solved, solve
from knngraph.engine.clock import Clock
from knngraph.engine.recall import Estimate, row_recalls
from knngraph.engine.search import Answers, Effort, Search
from knngraph.settings import MOST_CANDIDATES, Settings

LEAST_SAMPLE, LEAST_OUTLYING_SAMPLE, MOST_SAMPLE = 600, 300, 4000
ROWS_PER_SAMPLED_ROW = 600
MOST_RETRIES = 3
OUTLYING_STRICTNESS = 3
"""Outlying rows are of many kinds. With a third of the misses, any third meets the target."""


@dataclass(frozen=True)
class Outcome:
    effort: Effort
    exact: bool
    recall: Estimate


class NeighborTable:
    """Every row's neighbours. Their `distances` are kept only for a kNN graph."""

    most_sample = MOST_SAMPLE

    def __init__(
        self, search: Search, settings: Settings, clock: Clock, rng: np.random.Generator,
        exhaustive: Callable[[], Search] | None = None,
    ) -> None:  # fmt: skip
        """`exhaustive` gives a search to go on with, should the larger stratum turn exact."""
        self._search, self._settings, self._clock, self._rng = search, settings, clock, rng
        self._exhaustive = exhaustive

    @cached_property
    def ids(self) -> Array:
        return self._search.space.xp.empty((len(self._search.space), self._search.k), np.int32)

    @cached_property
    def distances(self) -> Array | None:
        xp = self._search.space.xp
        return xp.empty(self.ids.shape, np.float32) if self._settings.kind == "knn" else None

    def fill(self, rows: Array, effort: Effort) -> None:
        self._clock.progress.stage("search", len(rows))
        self._search.forget(rows)  # calibration leaves its own marks
        self._search.answer(rows, effort, Answers(self.ids, self.distances), rows)

    def fill_stratum(self, rows: Array, least_sample: int, exact: bool) -> Outcome:
        search, settings = self._search, self._settings
        fixed = settings.n_probes is not None or settings.refine_ratio is not None
        minor = not fixed and 2 * len(rows) < len(search.space)
        if minor:
            stricter = 1 - (1 - settings.recall) / OUTLYING_STRICTNESS
            settings = replace(settings, recall=stricter, pq_dim=None)
        fixed |= settings.pq_dim is not None and search.index.codes is not None
        size = max(least_sample, min(len(rows) // ROWS_PER_SAMPLED_ROW, self.most_sample))
        # A smaller sample's interval would be too wide ever to confirm the target.
        size = max(size, math.ceil(10 / max(1 - settings.recall, 1e-9)))
        if fixed:
            size = min(size, len(rows) // 2, self.most_sample)
        # The samples are solved exactly, so there is little to save on a stratum that they cover.
        if exact or not 0 < (4 if minor else 2) * size <= len(rows):
            return self._fill_exactly(rows, least_sample)

        # Disjoint samples: one to tune on, and a fresh one for each verification.
        drawn = self._draw(rows, size * min(len(rows) // size, MOST_RETRIES + 2))
        with self._clock.stage("calibrate"):
            both = solve(search, drawn[: 2 * size])
            effort = Calibration(search, both[:size], settings).effort()
        sample, drawn = both[size:], drawn[2 * size :]
        while not search.is_exact(effort):
            self.fill(rows, effort)
            recall = self._verify(sample, len(rows))
            harder = None if recall.low >= settings.recall else self._harder(effort, recall)
            if harder is None or (fixed and not len(drawn)):
                return Outcome(effort, False, recall)
            if not len(drawn):
                break
            with self._clock.stage("verify"):
                effort, sample, drawn = harder, solve(search, drawn[:size]), drawn[size:]
        return self._fill_exactly(rows, least_sample)

    def _draw(self, rows: Array, count: int) -> Array:
        space, drawn = self._search.space, self._rng.choice(len(rows), count, replace=False)
        return space.backend.take(rows, to_device(drawn, space.xp))

    def _verify(self, sample: Solved, rows: int) -> Estimate:
        with self._clock.stage("verify"):
            space = self._search.space
            ids = space.backend.take(self.ids, sample.rows)
            stored = space.nearest_of(sample.rows, ids, self._search.k)
            return Estimate.of(row_recalls(stored.distances, sample.distances), rows)

    def _fill_exactly(self, rows: Array, sample_size: int) -> Outcome:
        larger = 2 * len(rows) >= len(self._search.space)
        if larger and self._exhaustive:
            self._search = self._exhaustive()
        self.fill(rows, self._search.exact)
        # The bounds prove each row, and the larger stratum's sample is the check on the bounds.
        if not larger:
            return Outcome(self._search.exact, True, Estimate(len(rows), 1.0, 0.0))
        with self._clock.stage("verify"):
            sample = solve(
                self._search, self._draw(rows, min(len(rows), sample_size)), directly=True
            )
        return Outcome(self._search.exact, True, self._verify(sample, len(rows)))

    def _harder(self, effort: Effort, recall: Estimate) -> Effort | None:
        """More of whatever the user left free, or None if that cannot reach the target."""
        settings, lists = self._settings, self._search.exact.probes
        if settings.n_probes is not None:
            return None
        probes = effort.probes if effort.reach else min(effort.probes * 3 // 2 + 1, lists)
        harder = replace(effort, probes=probes, reach=None)
        if settings.refine_ratio is not None:
            nearly = 1 - recall.mean < 1.5 * (1 - settings.recall)
            return harder if nearly and harder != effort else None
        if effort.coded:
            return replace(harder, candidates=min(effort.candidates * 3 // 2, MOST_CANDIDATES))
        return replace(self._search.exact, probes=harder.probes)
