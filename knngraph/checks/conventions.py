"""Works out a graph's conventions from a sample of its rows, before any row is judged by them."""

from dataclasses import dataclass
from typing import get_args

import numpy as np

from knngraph.checks.distances import FORMS, OUR_FORMS, Form, is_filler, is_wrong, typical_error
from knngraph.checks.links import NONE, distinct
from knngraph.checks.recall import knn_recalls, search_recalls
from knngraph.checks.space import Space, Survey
from knngraph.checks.subject import Subject, pick_rows
from knngraph.data.arrays import Array
from knngraph.progress import Progress
from knngraph.settings import MetricName

SAMPLED_ROWS = 500
ROWS_TO_GUESS_METRIC = 100
CLEAR_LEAD = 0.02
"""How much more recall another metric must give before it is believed instead of Euclidean."""
UNRELATED_ERROR = 0.5


@dataclass(frozen=True)
class Conventions:
    space: Space | None
    form: Form | None
    """What the stored values are, if there are vectors to tell by."""
    form_error: float
    """How far from that form a typical value is."""
    falling: bool
    includes_self: bool


def find_conventions(subject: Subject, surveyed: Survey | None) -> Conventions:
    rows = pick_rows(subject.n, SAMPLED_ROWS)
    edges = subject.links.edges(rows)
    values = None if subject.distances is None else subject.distances[rows]
    space, form, error = None, None, 0.0
    if surveyed is not None:
        metrics: tuple[MetricName, ...] = (
            (subject.metric,) if subject.metric else get_args(MetricName)
        )
        spaces = [Space(surveyed, metric) for metric in metrics]
        if values is None:
            space = _likeliest_space(subject, spaces)
        else:
            space, form, error = _likeliest_form(subject, spaces, rows, edges, values)
    if subject.is_ours:
        return Conventions(space, form, error, falling=False, includes_self=False)

    falling = False
    if form and error < UNRELATED_ERROR:
        falling = form.falling
    elif values is not None and subject.graph.ordered:
        real = (edges != NONE) & ~is_filler(values)
        pairs = real[:, 1:] & real[:, :-1]
        after, before = values[:, 1:][pairs], values[:, :-1][pairs]
        falling = bool((after < before).sum() > 2 * (after > before).sum())
    includes_self = _includes_self(subject, space, rows, edges, values, falling)
    return Conventions(space, form, error, falling, includes_self)


def _likeliest_form(
    subject: Subject, spaces: list[Space], rows: Array, edges: Array, values: Array
) -> tuple[Space, Form, float]:
    fits = []
    for space in spaces:
        scores = space.scores(rows, edges)
        forms = [OUR_FORMS[space.metric]] if subject.is_ours else FORMS
        for form in (form for form in forms if form.metric == space.metric):
            wrong = is_wrong(form, space, rows, edges, values, scores, strict=False)
            is_right = 4 * wrong.sum() < ((edges != NONE) & (edges != rows[:, None])).sum()
            fits.append((is_right, space, form, typical_error(form, edges, values, scores)))
    # Values that are merely close under some metric may be so by chance: then the ids decide.
    plausible = [fit for fit in fits if fit[0]]
    if not plausible:
        space = _likeliest_space(subject, spaces)
        plausible = [fit for fit in fits if fit[1] is space]
    # Rows of length 1 fit several forms, and rounding must not choose among them.
    return min(plausible, key=lambda fit: round(fit[3], 2))[1:]


def _likeliest_space(subject: Subject, spaces: list[Space]) -> Space:
    """The first, unless another gives clearly higher recall. Either recall of a search graph can
    favour the wrong metric, so both must agree."""
    if len(spaces) == 1 or not subject.has_recall:
        return spaces[0]
    rows = pick_rows(subject.n, ROWS_TO_GUESS_METRIC)
    has_self = bool((subject.links.edges(rows) == rows[:, None]).any(axis=1).mean() > 0.5)

    def measure(space: Space) -> Array:
        recalls = [knn_recalls(subject, space, rows, has_self, Progress())]
        if subject.kind == "search":
            recalls.append(search_recalls(subject, space, rows, Progress()))
        return np.mean(recalls, axis=1)

    best, leading = spaces[0], measure(spaces[0])
    for space in spaces[1:]:
        to_beat = leading + CLEAR_LEAD
        if to_beat.max() < 1 and ((recalls := measure(space)) > to_beat).all():
            best, leading = space, recalls
    return best


def _includes_self(
    subject: Subject, space: Space | None, rows: Array, edges: Array, values: Array, falling: bool
) -> bool:
    """Whether most rows that should hold themselves do. A row need not if others are as near
    to it as it is to itself: its copies, or longer rows under the inner product."""
    links, holds = subject.links, (edges == rows[:, None]).any(axis=1)
    if space is not None:
        farthest = np.where(edges == NONE, -np.inf, space.scores(rows, edges)).max(axis=1)
        should = space.with_ties(space.scores(rows, rows[:, None])[:, 0]) < farthest
    elif subject.metric == "inner-product" or (falling and _exceeds_any_cosine(edges, values)):
        should = np.zeros(len(rows), bool)  # only the rows' lengths could tell
    else:
        is_apart = edges != NONE if values is None else (edges != NONE) & (values != 0)
        # A search gives copies the same answer, so a crowded-out row repeats its neighbour's.
        theirs = links.edges(np.maximum(edges[:, 0], 0))
        should = is_apart.any(axis=1) & (distinct(theirs) != distinct(edges)).any(axis=1)
    if holds.any() or should.any():
        return bool(holds.sum() > (should & ~holds).sum())
    # Where all rows are copies, the few that hold themselves may lie outside the sample.
    return any((links.edges(at) == np.r_[at][:, None]).any() for at in links.blocks())


def _exceeds_any_cosine(edges: Array, similarities: Array) -> bool:
    return bool(((edges != NONE) & ~is_filler(similarities) & (similarities > 1.01)).any())
