"""Recall on a sample of rows, with outlying rows as a stratum of their own."""

from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from knngraph.checks.blocks import each_block
from knngraph.checks.links import NONE, others
from knngraph.checks.search import search
from knngraph.checks.space import CACHED_VALUES, Space
from knngraph.checks.subject import Subject
from knngraph.checks.truth import best_scores
from knngraph.data.arrays import Array, spans
from knngraph.progress import Progress

SEARCH_K = 10
OUTLYING_SHARE_OF_SAMPLE = 0.25
INTERVAL_DRAWS = 4000


class Recall(TypedDict):
    """A mean over rows, and its 95% interval."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class Stratum:
    size: int
    rows: Array
    recalls: Array


@dataclass(frozen=True)
class RecallSample:
    ordinary: Stratum
    outlying: Stratum

    @property
    def rows(self) -> Array:
        return np.concatenate([self.ordinary.rows, self.outlying.rows])

    @property
    def recalls(self) -> Array:
        return np.concatenate([self.ordinary.recalls, self.outlying.recalls])

    def worst(self) -> tuple[Array, Array]:
        """The rows that missed a neighbour and their recalls, lowest first."""
        order = np.lexsort([self.rows, self.recalls])[: np.count_nonzero(self.recalls < 1)]
        return self.rows[order], self.recalls[order]


def sample_recall(
    subject: Subject, space: Space, includes_self: bool, samples: int, progress: Progress
) -> RecallSample:
    live, far = subject.live_rows(), _outlying(space)
    ordinary, outlying = np.flatnonzero(live & ~far), np.flatnonzero(live & far)
    quota = max(int(samples * OUTLYING_SHARE_OF_SAMPLE), samples - len(ordinary), 1)
    rng = np.random.default_rng(0)
    far_rows = rng.choice(outlying, min(quota, len(outlying)), replace=False)
    quota = max(samples - len(far_rows), 1)
    near_rows = rng.choice(ordinary, min(quota, len(ordinary)), replace=False)

    rows = np.concatenate([near_rows, far_rows])
    progress.stage("recall", len(rows))
    if subject.kind == "knn":
        recalls = knn_recalls(subject, space, rows, includes_self, progress)
    else:
        recalls = search_recalls(subject, space, rows, progress)
    return RecallSample(
        Stratum(len(ordinary), near_rows, recalls[: len(near_rows)]),
        Stratum(len(outlying), far_rows, recalls[len(near_rows) :]),
    )


def knn_recalls(
    subject: Subject, space: Space, rows: Array, includes_self: bool, progress: Progress
) -> Array:
    """For each row with room for k neighbours, the share of its k nearest that it holds."""
    links = subject.links
    edges = links.edges(rows)
    if links.lengths is None:
        room = np.full(len(rows), links.width - includes_self)
    else:
        room = links.lengths[rows] - (edges == rows[:, None]).any(axis=1)
    k = np.clip(room, 1, np.count_nonzero(subject.live_rows()) - 1)
    return _hit_shares(subject, space, rows, others(edges, rows), k, progress)


def search_recalls(subject: Subject, space: Space, rows: Array, progress: Progress) -> Array:
    k = min(SEARCH_K, np.count_nonzero(subject.live_rows()) - 1)
    found = search(subject, space, rows)[:, :k]
    return _hit_shares(subject, space, rows, found, np.full(len(rows), k), progress)


def estimate(*strata: Stratum) -> Recall:
    """The rows that were not sampled are drawn from a Bayesian bootstrap of those that were.

    Each stratum gains one imagined row, scoring 0 for the lower end and 1 for the upper. That keeps
    the interval honest when every sampled row scores 1; for scores of 0 or 1 from a large graph it
    is Clopper and Pearson's.
    """
    rng, total = np.random.default_rng(0), sum(stratum.size for stratum in strata)
    mean, ends = 0.0, np.zeros((2, INTERVAL_DRAWS))
    for stratum in (stratum for stratum in strata if stratum.size):
        values, counts = np.unique(stratum.recalls, return_counts=True)
        shares = rng.dirichlet(np.append(counts, 1), INTERVAL_DRAWS)
        # One row is always in doubt, or a few left out would give an interval of no width.
        doubted = int(stratum.size > len(stratum.rows))
        unseen = rng.multinomial(stratum.size - len(stratum.rows) - doubted, shares)
        mean += stratum.recalls.mean() * stratum.size
        ends += stratum.recalls.sum() + unseen[:, :-1] @ values
        ends[1] += unseen[:, -1] + doubted
    low, high = min(mean, np.quantile(ends[0], 0.025)), max(mean, np.quantile(ends[1], 0.975))
    return Recall(mean=float(mean / total), low=float(low / total), high=float(high / total))


def _hit_shares(
    subject: Subject, space: Space, rows: Array, ids: Array, k: Array, progress: Progress
) -> Array:
    best = best_scores(space, rows, int(k.max()), subject.deleted, progress)
    limits = space.with_ties(best[np.arange(len(rows)), k - 1])
    hits = (ids != NONE) & (space.scores(rows, ids) <= limits[:, None])
    return np.minimum(hits.sum(axis=1), k) / k


def _outlying(space: Space) -> Array:
    """Rows far from the centre: past Tukey's outer fence, and at twice the usual distance."""
    centre = space.centre()

    def measure(rows: slice) -> Array:
        return np.linalg.norm(space.points(rows) - centre, axis=1)

    radii = np.concatenate(each_block(measure, spans(space.n, CACHED_VALUES // space.dimensions)))
    lower, middle, upper = np.quantile(radii, [0.25, 0.5, 0.75])
    return radii > max(upper + 3 * (upper - lower), 2 * middle)
