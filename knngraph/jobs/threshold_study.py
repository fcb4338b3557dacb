"""Gathers the evidence that helps a user to choose the threshold of `dedup`."""

from typing import NamedTuple

import numpy as np

from knngraph.data.arrays import Array
from knngraph.engine.radius import steps
from knngraph.engine.radius.decisions import decide
from knngraph.engine.radius.matches import Matches
from knngraph.engine.radius.verified import VerifiedSearch
from knngraph.threshold import Threshold

SAMPLED_ROWS = 5000
EXAMPLES = 10
"""How many examples the page shows: pairs on each side of the threshold, and largest groups."""
GROUP_EXAMPLES = 3
SIMILARITIES = 1, 0.999, 0.995, 0.99, 0.98, 0.97, 0.95, 0.93, 0.9, 0.85, 0.8, 0.75, 0.7, 0.6, 0.5
"""Common similarity thresholds. The page tries the two nearest on each side of the user's."""
RADIUS_STEP = 1 / 8
"""The page tries other radii in steps of this share of the user's radius. If that radius is 0, the
step is this share of the median distance from a row to its nearest row."""


class Group(NamedTuple):
    kept_row: int
    size: int
    """How many rows were dropped as its duplicates."""
    farthest: Matches
    """The dropped rows farthest from the kept row, which best show if the threshold is too
    loose."""


class Study(NamedTuple):
    nearest: Array
    """The distance from each sampled row to its nearest row."""
    dropped: dict[Threshold, int]
    """How many rows each threshold would drop, from the strictest threshold to the loosest."""
    groups: list[Group]
    inside: Matches
    outside: Matches


def study_threshold(
    search: VerifiedSearch, threshold: Threshold, ranks: Array, own: Matches
) -> Study:
    """`own` holds the rows that were dropped at the user's threshold."""
    run = search.run
    with run.stage("study"):
        sample = search.draw(np.ones(search.query_rows, np.bool_), SAMPLED_ROWS)
        nearest = run.executor.apply(steps.nearest_matches, sample)
        dropped, beyond = {threshold: len(own.rows)}, [nearest]
        for other in _other_thresholds(threshold, nearest.distances):
            matches = decide(search, other.radius, ranks)[0]
            dropped[other] = len(matches.rows)
            beyond.append(matches)
    outside = Matches.joined(beyond)
    outside = outside.at(outside.distances > np.float64(threshold.radius))
    outside = (outside.earlier_first() if search.skip_self else outside).unique()
    return Study(
        nearest.distances,
        dict(sorted(dropped.items(), key=lambda item: item[0].radius)),
        _largest_groups(own),
        _farthest(own, EXAMPLES),
        outside.at(np.argsort(outside.distances, kind="stable")[:EXAMPLES]),
    )


def _other_thresholds(threshold: Threshold, nearest: Array) -> list[Threshold]:
    if (similarity := threshold.similarity) is not None:
        stricter = [each for each in SIMILARITIES if each > similarity][-2:]
        looser = [each for each in SIMILARITIES if each < similarity][:2]
        return list(map(Threshold.at_similarity, stricter + looser))
    radius, metric = threshold.radius, threshold.metric
    step = RADIUS_STEP * abs(radius or (float(np.median(nearest)) if len(nearest) else 0))
    if metric == "hamming":  # Radii between two whole numbers of bits give the same result.
        step = max(1, round(step))
    radii = {float(f"{radius + count * step:.3g}") for count in (-2, -1, 1, 2)} - {radius}
    return [Threshold(metric, each) for each in radii if each >= 0 or metric == "inner-product"]


def _largest_groups(dropped: Matches) -> list[Group]:
    rows, sizes = np.unique(dropped.neighbors, return_counts=True)
    largest = np.argsort(-sizes, kind="stable")[:EXAMPLES]
    return [
        Group(row, size, _farthest(dropped.at(dropped.neighbors == row), GROUP_EXAMPLES))
        for row, size in zip(rows[largest].tolist(), sizes[largest].tolist(), strict=True)
    ]


def _farthest(matches: Matches, count: int) -> Matches:
    return matches.at(np.argsort(-matches.distances, kind="stable")[:count])
