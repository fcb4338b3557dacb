"""Works out a graph's conventions from a sample of its rows, before any row is checked.

A *convention* is a choice that differs between libraries, such as whether a row lists its own id,
or whether the stored distances are squared.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from knngraph.checks.blocks import pick_rows
from knngraph.checks.distances import ValueCheck, is_filler, least_scale
from knngraph.checks.edges import repeats
from knngraph.checks.links import NONE, distinct
from knngraph.checks.metrics import METRICS
from knngraph.checks.points import ValueConvention
from knngraph.checks.recall import chance_recall, knn_recalls, search_recalls
from knngraph.checks.scorer import Scorer
from knngraph.checks.subject import Subject
from knngraph.data.arrays import Array, count_true
from knngraph.progress import Progress

SAMPLED_ROWS = 500
"""A convention holds for most rows, so a few hundred rows are enough to detect it."""
ROWS_TO_GUESS_METRIC = 100
"""Each metric that is tried costs an exact search for this many rows."""
CLEAR_LEAD = 0.02
"""Another metric is assumed in place of Euclidean only if its recall is this much higher."""
MOST_WRONG_SHARE = 0.25
"""A convention is accepted if less than this share of the stored values contradicts it."""
UNRELATED_ERROR = 0.5
"""Stored values whose median relative error is this large are unrelated to the true scores."""
ERROR_DIGITS = 2
"""Rows of length 1 fit several conventions equally well. The errors are rounded to this many
digits, so that noise does not choose between those conventions."""
MUCH_CLOSER, FLOAT32_ERROR = 10, 1e-5
"""One error is clearly larger than another if it is `MUCH_CLOSER` times as large, and also exceeds
`FLOAT32_ERROR`, which float32 arithmetic could explain."""
CLEAR_MAJORITY = 2
"""Values are taken for similarities if they fall along a row over this many times as often as they
rise."""
LARGEST_COSINE = 1.01
"""A cosine is at most 1, but a library's rounding can take it slightly higher."""


class ValueFit(NamedTuple):
    """The convention that fits the stored values best, and how well it fits."""

    convention: ValueConvention
    error: float
    """The median relative error of the stored values under this convention."""
    is_right: bool
    """Whether the convention explains most of the values."""

    @property
    def is_related(self) -> bool:
        return self.is_right or self.error < UNRELATED_ERROR


@dataclass(frozen=True)
class Conventions:
    scorer: Scorer | None
    """The scorer for the metric that was given or inferred. None if there are no vectors."""
    values: ValueFit | None
    """What the stored values are. None if there are no values, or no vectors to check them with."""
    falling: bool
    includes_self: bool


def find_conventions(subject: Subject, scorers: list[Scorer]) -> Conventions:
    """`scorers` holds one scorer for each metric that the graph may have been built with."""
    rows = pick_rows(subject.n, SAMPLED_ROWS)
    edges = subject.links.edges(rows)
    values = None if subject.distances is None else subject.distances[rows]
    scorer, fit = None, None
    if scorers and subject.distances is None:
        scorer = _likeliest_scorer(subject, scorers)
    elif scorers:
        scorer, fit = _likeliest_values(subject, scorers, subject.distances)
    if subject.is_ours:
        return Conventions(scorer, fit, falling=False, includes_self=False)

    falling = False
    if fit and fit.error < UNRELATED_ERROR:
        falling = fit.convention.falling
    elif values is not None and subject.graph.ordered:
        real = (edges != NONE) & ~is_filler(values)
        pairs = real[:, 1:] & real[:, :-1]
        after, before = values[:, 1:][pairs], values[:, :-1][pairs]
        falling = bool((after < before).sum() > CLEAR_MAJORITY * (after > before).sum())
    includes_self = subject.is_graph and _includes_self(
        subject, scorer, rows, edges, values, falling
    )
    return Conventions(scorer, fit, falling, includes_self)


def _telling_rows(scorers: list[Scorer], count: int) -> Array:
    """A sample without zero or constant rows, unless there are no others.

    Under some metrics such a row is equally far from every row, so any answer fits those metrics.
    """
    is_telling = np.all([scorer.queries.lengths > 0 for scorer in scorers], axis=0)
    rows = np.flatnonzero(is_telling | ~is_telling.any())
    return rows[pick_rows(len(rows), count)]


def _likeliest_values(
    subject: Subject, scorers: list[Scorer], stored: Array
) -> tuple[Scorer, ValueFit]:
    rows = _telling_rows(scorers, SAMPLED_ROWS)
    edges, values = subject.links.edges(rows), stored[rows]
    compared = np.count_nonzero((edges != NONE) & (edges != subject.own_ids(rows)))
    fits = []
    for scorer in scorers:
        check = ValueCheck(scorer, rows, edges, values, least_scale(scorer))
        for convention in scorer.base.conventions[: 1 if subject.is_ours else None]:
            wrong = count_true(check.wrong(convention, is_ours=False))
            is_right = bool(wrong < MOST_WRONG_SHARE * compared)
            fits.append((scorer, ValueFit(convention, check.typical_error(convention), is_right)))
    plausible = [(scorer, fit) for scorer, fit in fits if fit.is_right]
    # No convention is right. The values may be close to some metric's by chance, so the recall of
    # the ids chooses the metric.
    if not plausible:
        likeliest = _likeliest_scorer(subject, scorers)
        plausible = [(scorer, fit) for scorer, fit in fits if scorer is likeliest]
    usual = min(plausible, key=lambda pair: round(pair[1].error, ERROR_DIGITS))
    # If the rows have means near 0, cosine and correlation distances are nearly equal. Only the
    # unrounded errors can then tell the two apart.
    closest = min(plausible, key=lambda pair: pair[1].error)
    is_much_closer = usual[1].error > max(MUCH_CLOSER * closest[1].error, FLOAT32_ERROR)
    return closest if closest[0].metric == "correlation" and is_much_closer else usual


def _likeliest_scorer(subject: Subject, scorers: list[Scorer]) -> Scorer:
    """Returns the first scorer, unless another gives a clearly higher recall.

    A search graph has a kNN recall and a search recall. Either alone can favour the wrong metric,
    so both must be higher.
    """
    if len(scorers) == 1 or not subject.has_recall:
        return scorers[0]
    rows, links = _telling_rows(scorers, ROWS_TO_GUESS_METRIC), subject.links
    holds_self = (links.edges(rows) == subject.own_ids(rows)).any(axis=1)
    k = links.width - int(2 * holds_self.sum() > len(rows)) if links.lengths is None else 0

    def measure(scorer: Scorer) -> Array:
        recalls = [knn_recalls(subject, scorer, rows, k, Progress())]
        if subject.kind == "search":
            recalls.append(search_recalls(subject, scorer, rows))
        return np.mean(recalls, axis=1)

    best, leading = scorers[0], measure(scorers[0])
    for scorer in scorers[1:]:
        to_beat = leading + CLEAR_LEAD
        if to_beat.max() < 1 and ((recalls := measure(scorer)) > to_beat).all():
            # Under the inner product, rows that lie far from the origin all tie, so any graph gets
            # a high recall. The recall that random ids would gain is therefore subtracted.
            luck = chance_recall(subject, scorer, rows) - chance_recall(subject, best, rows)
            if recalls[0] - luck > to_beat[0]:
                best, leading = scorer, recalls
    return best


def _includes_self(
    subject: Subject, scorer: Scorer | None, rows: Array, edges: Array, values: Array, falling: bool
) -> bool:
    """Whether the graph's convention is for each row to list its own id.

    A row can leave itself out for a good reason: all the rows that it lists may be as near to it as
    it is to itself. For example, a row with 50 identical copies may list 10 of the copies. Under
    the inner product, it may list longer rows. A row with such a reason is not counted as evidence
    against the convention.
    """
    links, holds = subject.links, (edges == rows[:, None]).any(axis=1)
    may_be_products = subject.metric is not None and not METRICS[subject.metric].is_distance
    if scorer is not None:
        is_as_near = scorer.is_as_near(rows, edges, scorer.scores(rows, edges), rivals=rows)
        should = ((edges != NONE) & ~is_as_near).any(axis=1)
    elif may_be_products or (falling and _exceeds_any_cosine(edges, values)):
        # Without the vectors' lengths, any row may have a good reason to leave itself out.
        should = np.zeros(len(rows), bool)
    else:
        is_apart = edges != NONE if values is None else (edges != NONE) & (values != 0)
        # A search gives identical rows the same answer. So a row that lists the same ids as its
        # first neighbour is probably a copy of that neighbour.
        theirs = links.edges(np.maximum(edges[:, 0], 0))
        should = is_apart.any(axis=1) & (distinct(theirs) != distinct(edges)).any(axis=1)
    should |= repeats(edges, links.n).any(axis=1)  # A row with a repeat had room for itself.
    if holds.any() or should.any():
        return bool(holds.sum() > (should & ~holds).sum())
    # If all rows are identical, only a few list themselves, and the sample may have missed them.
    return any((links.edges(at) == np.r_[at][:, None]).any() for at in links.blocks())


def _exceeds_any_cosine(edges: Array, similarities: Array) -> bool:
    is_real = (edges != NONE) & ~is_filler(similarities)
    return bool((is_real & (similarities > LARGEST_COSINE)).any())
