"""Lists every pair of rows within a threshold."""

from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from knngraph.data.arrays import Array, beside, count_true
from knngraph.engine.radius import steps
from knngraph.engine.radius.matches import CopyGroups, Matches
from knngraph.engine.radius.params import RadiusParams
from knngraph.engine.radius.recall import least_total
from knngraph.engine.radius.steps import TooManyPairs
from knngraph.engine.radius.verified import Attempt, VerifiedSearch
from knngraph.errors import InputError
from knngraph.formats import match_files
from knngraph.formats.output import atomic_output
from knngraph.jobs.within_radius import Request, indexed, summarize
from knngraph.results import PairsResult

FORECAST_SAMPLES = 8, 128, 2048
"""The sizes of the samples that are searched first, to estimate the number of pairs. The first is
tiny, because a few rows are enough to refuse a job in which each row has a million matches."""


def pairs_result(request: Request, most: int) -> PairsResult:
    matches, summary = _find_pairs(request, most)
    rows, neighbors, distances = (beside(array, request.data.values) for array in matches)
    return PairsResult(rows, neighbors, distances, summary, *request.ids())


def write_pairs_file(request: Request, most: int, output: Path) -> dict[str, Any]:
    """Returns the summary."""
    ids = request.id_columns(output)
    matches, summary = _find_pairs(request, most, output)
    request.progress.stage("write")
    with atomic_output(output) as draft:
        match_files.write_pairs(draft, output.suffix, matches._asdict(), *ids, summary)
    return summary


def _find_pairs(
    request: Request, most: int, output: Path | None = None
) -> tuple[Matches, dict[str, Any]]:
    """The pairs, on the host, and the summary. More than `most` pairs are refused."""
    if not (isinstance(most, Integral) and most >= 0):
        raise InputError(f"--max-pairs must be a whole number of at least 0, not {most!r}.")
    with indexed(request, output) as search:
        run, radius = search.run, request.threshold.radius
        pairs = PairsOfGroups(run.executor.apply(steps.copy_groups, radius), search.skip_self)
        params = search.calibrate(radius)
        with run.stage("calibrate"):
            _refuse_too_many(search, pairs, params, most)
        matches, recall = search.verified(params, partial(_attempt, search, pairs, int(most)))
        with run.stage("collect"):
            matches = pairs.of_rows(matches)
        return matches, summarize(request, search, {"pairs": len(matches.rows)}, recall)


class PairsOfGroups:
    """Turns matches between groups of identical rows into pairs of rows.

    The search sees only one row of each group. For example, one match between a group of 2 rows and
    a group of 3 rows stands for 6 pairs.
    """

    def __init__(self, groups: CopyGroups, is_one_set: bool) -> None:
        self._groups, self._is_one_set = groups, is_one_set
        sizes = groups.sizes(groups.loops.rows)
        self.inside_groups = int((sizes * (sizes - 1) // 2).sum()) if is_one_set else 0

    def counts(self, matches: Matches) -> Array:
        counts = self._groups.sizes(matches.neighbors)
        return counts * self._groups.sizes(matches.rows) if self._is_one_set else counts

    def shares(self, matches: Matches) -> Array:
        """Like `counts`, for the matches of sampled rows.

        Within one set of rows, each pair is seen from both of its rows, so each match counts half.
        """
        return self.counts(matches) / (1 + self._is_one_set)

    def of_rows(self, matches: Matches) -> Matches:
        groups = self._groups
        if not len(groups.copies):
            return matches
        if not self._is_one_set:
            return groups.with_all_rows(matches, "neighbors").unique()
        between, inside = (
            groups.with_all_rows(groups.with_all_rows(each, "rows"), "neighbors")
            for each in (matches, groups.loops)
        )
        inside = inside.at(inside.rows < inside.neighbors)
        return Matches.joined([between.earlier_first(), inside]).unique()


def _refuse_too_many(
    search: VerifiedSearch, pairs: PairsOfGroups, params: RadiusParams, most: int
) -> None:
    rows, base_rows = count_true(search.is_searched), search.index.rows + search.index.copies
    if search.query_rows * base_rows <= most:
        return
    for size in FORECAST_SAMPLES:
        sample = search.draw(search.is_searched, size)
        matches = search.run.executor.apply(steps.matches_of, sample, params)
        counts = np.bincount(sample.searchsorted(matches.rows), pairs.shares(matches), len(sample))
        if pairs.inside_groups + least_total(counts, rows) > most:
            estimate = pairs.inside_groups + counts.mean() * rows
            raise TooManyPairs.of(f"about {float(f'{estimate:.2g}'):,.0f}", most)


def _attempt(
    search: VerifiedSearch, pairs: PairsOfGroups, most: int, params: RadiusParams
) -> Attempt[Matches]:
    matches = search.search(steps.find_all, params, most=most)[0]
    with search.run.stage("collect"):
        matches = matches if search.run.plan.whole else matches.unique()
        if (found := pairs.inside_groups + int(pairs.counts(matches).sum())) > most:
            raise TooManyPairs.of(f"{found:,}", most)

    def count_misses(truth: Matches) -> Array:
        keys, wanted = matches.keys(), (truth.earlier_first() if search.skip_self else truth).keys()
        is_missed = keys.searchsorted(wanted) == keys.searchsorted(wanted, "right")
        return is_missed * pairs.shares(truth)

    return Attempt(matches, found, search.is_searched, count_misses)
