"""True scores between queries and the rows of a base: float64, by direct differences."""

import numpy as np

from knngraph.checks.blocks import CACHED_VALUES
from knngraph.checks.links import NONE
from knngraph.checks.metrics import METRICS, MetricPoints
from knngraph.checks.survey import SurveyedVectors
from knngraph.data.arrays import Array, spans
from knngraph.settings import MetricName

ROWS_FOR_CENTRE = 1000
"""The median of this many rows is near enough to that of all."""


class Scorer:
    """Without `queries`, the rows of the base are their own queries, as in a graph."""

    def __init__(
        self, metric: MetricName, base: SurveyedVectors, queries: SurveyedVectors | None = None
    ) -> None:
        points, all_sets = METRICS[metric], (base, queries or base)
        self.metric = metric
        self.base = points(base, all_sets)
        self.queries = self.base if queries is None else points(queries, all_sets)

    def scores(self, rows: Array, ids: Array) -> Array:
        """From the query `rows[i]` to each of the base's rows `ids[i]`. NONE scores infinity."""
        base, queries = self.base, self.queries
        scores, known = np.empty(ids.shape), np.maximum(ids, 0)
        for part in spans(len(rows), CACHED_VALUES // (ids.shape[1] * base.dimensions)):
            scores[part] = base.pair_scores(queries.read(rows[part, None]), base.read(known[part]))
        scores += queries.extra_scores(rows[:, None])
        scores += base.extra_scores(known)
        return np.where(ids == NONE, np.inf, scores)

    def is_as_near(self, rows: Array, ids: Array, scores: Array, rivals: Array) -> Array:
        """Marks each of `ids[i]` that is nearer to `rows[i]` than `rivals[i]` is, or ties with it.

        `scores` are those of `ids`. This is the rule under "Ties" in docs/audit.md.
        """
        base, queries = self.base, self.queries
        limits = base.tie_limits(self.scores(rows, rivals[:, None]))
        at, column = np.nonzero((ids != NONE) & (scores > limits))
        marks, gaps = ids != NONE, scores[at, column] - limits[at, 0]
        marks[at, column] = False

        # The exact bound reads three vectors for each entry, so a rough one picks the entries.
        longer = np.maximum(base.lengths[ids[at, column]], base.lengths[rivals[at]])
        rough = base.rough_gains(scores[at, column], queries.lengths[rows[at]], longer)
        is_close = gaps <= max(base.roundoff, queries.roundoff) * rough
        at, column, gaps = at[is_close], column[is_close], gaps[is_close]
        for part in spans(len(at), CACHED_VALUES // base.dimensions):
            entries = at[part], column[part]
            marks[entries] = gaps[part] <= base.rounding_gains(
                queries.read_uncertain(rows[at[part]]),
                base.read_uncertain(ids[entries]),
                base.read_uncertain(rivals[at[part]]),
            )
        return marks


def find_centre(points: MetricPoints) -> Array:
    """A point among the rows, whatever their outliers."""
    return np.median(points.read(slice(None, None, max(1, points.n // ROWS_FOR_CENTRE))), axis=0)
