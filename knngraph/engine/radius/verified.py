"""Runs a search within a radius, and widens it until a fresh sample confirms its recall."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from knngraph.data.arrays import Array, count_true
from knngraph.data.metrics import METRICS
from knngraph.engine.copies import match_queries
from knngraph.engine.indexing import build_index
from knngraph.engine.prepare import prepare
from knngraph.engine.queue import queue_queries
from knngraph.engine.radius import steps
from knngraph.engine.radius.calibrate import calibrate_margin
from knngraph.engine.radius.matches import Matches, run_starts
from knngraph.engine.radius.params import RadiusParams
from knngraph.engine.radius.recall import EXACT, Recall, cheap_queries, sample_size
from knngraph.engine.radius.screen import with_screen
from knngraph.engine.radius.search import Crowded
from knngraph.engine.sampling import COPIES, MOST_VERIFICATIONS
from knngraph.engine.state import BASE, QUERIES, queries_name
from knngraph.parts.runner import Runner
from knngraph.parts.workspace import Step

Result = TypeVar("Result")

WIDENING, LEAST_MARGIN = 2, 1 / 16
"""If a search misses its target, the margin is multiplied by WIDENING. The new margin is at least
LEAST_MARGIN times the radius, so that a margin of 0 grows too."""
OVERDRAW = 1.25
"""`draw` picks this many times the rows that it needs, because it then drops repeats and rows
outside the mask."""


class Attempt(NamedTuple, Generic[Result]):
    """A job's result from one search, with what is needed to measure its recall."""

    result: Result
    found: int
    may_miss: Array
    """A mask of the rows that could have a missed match. The sample is drawn from these."""
    count_misses: Callable[[Matches], Array]
    """Takes the true matches of some rows, and gives the number of misses that each match counts
    as. That is 0 for a match that the job found or did not need."""


class VerifiedSearch:
    """Indexes the base once, for searches within any radius."""

    def __init__(self, run: Runner) -> None:
        self.run, self._numbers, self.scanned_pairs = run, count(), 0
        inputs, settings = run.task.inputs, run.settings
        self.skip_self, self.query_rows = (
            QUERIES not in inputs,
            inputs[queries_name(run.task)].shape[0],
        )
        prepare(run)
        dimensions = METRICS[settings.metric].dimensions(inputs[BASE])
        self._cheap_queries = cheap_queries(run.plan.device, inputs[BASE].shape[0], dimensions)
        is_small = settings.algo == "auto" and self.query_rows <= 2 * self._cheap_queries
        self.index = build_index(run, exact=is_small or METRICS[settings.metric].inner)
        self._queued = sum(queue_queries(run, self.index.is_exact).sizes[:COPIES])
        if not (self.skip_self or self.index.is_exact):
            with run.stage("prepare"):
                run.once(match_queries)

    @cached_property
    def is_searched(self) -> Array:
        return self.run.executor.apply(steps.mark_searched)

    def draw(self, mask: Array, most: int) -> Array:
        """A sorted sample of the rows that `mask` marks, independent of every earlier sample."""
        rng = np.random.default_rng([self.run.settings.seed, next(self._numbers)])
        # Nearly all the rows are usually marked, so it is quicker to draw from all of them and drop
        # the others than to list the marked ones first.
        drawn = np.sort(rng.integers(len(mask), size=int(OVERDRAW * min(most, len(mask)))))
        drawn = drawn[run_starts(drawn)]
        eligible = drawn[mask[drawn]]
        if len(eligible) < most:
            eligible = np.flatnonzero(mask)
        return np.sort(rng.choice(eligible, min(most, len(eligible)), False)).astype(np.int32)

    def calibrate(self, radius: float) -> RadiusParams:
        run, params = self.run, RadiusParams(radius)
        with run.stage("calibrate"):
            if not self.index.is_exact:
                number = next(self._numbers)
                params = RadiusParams(**run.once(calibrate_margin, number, radius=radius))
            screened: RadiusParams = run.executor.apply(with_screen, params)
        return screened

    def search(self, step: Step, params: RadiusParams, **given: Any) -> tuple[Matches, Crowded]:
        """Performs one of `steps` on every part of the queries."""
        run, name = self.run, str(next(self._numbers))
        parts = len(run.task.chunks(self._queued))
        with run.stage("search"):
            if run.plan.whole:
                run.progress.stage("search", self._queued)
            records = run.each(step, range(parts), name, params=params, **given)
            self.scanned_pairs += sum(record["scanned_pairs"] for record in records)
            found: tuple[Matches, Crowded] = run.executor.apply(
                steps.gather, step.__name__, name, parts
            )
        return found

    def verified(
        self, params: RadiusParams, attempt: Callable[[RadiusParams], Attempt[Result]]
    ) -> tuple[Result, Recall]:
        """Calls `attempt` with ever wider margins until the recall meets the target.

        The last resort is an exact search. That needs no sample, because the scan's lower bounds
        prove that it misses nothing.
        """
        score = METRICS[self.run.settings.metric].score_at(params.radius)
        for _ in range(MOST_VERIFICATIONS):
            if params.margin is None:
                break
            made = attempt(params)
            with self.run.stage("verify"):
                recall = self._measure(made, params.exact())
            if recall.meets(self.run.settings.recall):
                return made.result, recall
            margin = max(WIDENING * params.margin, LEAST_MARGIN * score)
            params = replace(params, margin=margin, regional=False)
        return attempt(params.exact()).result, EXACT

    def _measure(self, made: Attempt[Any], exact: RadiusParams) -> Recall:
        if not (rows := count_true(made.may_miss)):
            return Recall(1.0, 1.0, 1.0)
        # Searching this many rows exactly costs as much as the searches so far.
        affordable = self.scanned_pairs // self.index.rows
        size = sample_size(
            self.run.settings.recall, made.found, rows, self._cheap_queries, affordable
        )
        sample = self.draw(made.may_miss, size)
        truth = self.run.executor.apply(steps.matches_of, sample, exact)
        misses = np.bincount(sample.searchsorted(truth.rows), made.count_misses(truth), size)
        return Recall.of(made.found, misses, rows)
