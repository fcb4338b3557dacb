"""Whether a graph's stored values are the true ones."""

import numpy as np

from knngraph.checks.blocks import pick_rows
from knngraph.checks.links import NONE
from knngraph.checks.metrics import ScoredEdges, ValueConvention
from knngraph.checks.scorer import Scorer
from knngraph.data.arrays import Array

ROWS_FOR_SPACING = 64
"""Enough rows for a median, and few enough to compare every pair."""


def is_filler(values: Array) -> Array:
    """NaN, infinity, or the largest float, which libraries write for a missing neighbour."""
    if values.dtype.kind != "f":
        return np.zeros(values.shape, bool)
    largest = min(np.finfo(np.float32).max, np.finfo(values.dtype).max)
    sizes = np.abs(values)
    return ~(sizes < np.finfo(values.dtype).max) | (sizes == largest)


class ValueCheck:
    """Compares the values that some rows store with the true scores of their edges."""

    def __init__(
        self, scorer: Scorer, rows: Array, edges: Array, values: Array, least_scale: float = 0
    ) -> None:
        """No neighbourhood is taken to have smaller scores than `least_scale`."""
        self._scorer, self._values = scorer, values.astype(np.float64)
        self._is_real = (edges != NONE) & ~is_filler(values)
        scores = scorer.scores(rows, edges)
        farthest = np.where(edges == NONE, 0, scores).max(axis=1, keepdims=True)
        scale = np.maximum(farthest, max(np.median(farthest), least_scale))
        lengths = scorer.queries.lengths[rows, None], scorer.base.lengths[edges]
        self._edges = ScoredEdges(scores, *lengths, scale)

    def wrong(self, convention: ValueConvention, is_ours: bool) -> Array:
        """Marks the wrong values. Our own graphs are held to what `build` promises."""
        allowed = self._scorer.base.allowed_errors(self._edges, is_ours)
        return self._is_real & (self._errors(convention) > allowed)

    def typical_error(self, convention: ValueConvention) -> float:
        """The median error of the scores, as a share of their size."""
        telling = self._is_real & (self._edges.scores != 0)
        with np.errstate(over="ignore"):  # A wrong value may be huge.
            shares = self._errors(convention)[telling] / np.abs(self._edges.scores[telling])
            return float(np.median(shares)) if len(shares) else 0.0

    def _errors(self, convention: ValueConvention) -> Array:
        with np.errstate(invalid="ignore", over="ignore"):  # Fillers are infinite or huge.
            return np.abs(convention.to_score(self._values) - self._edges.scores)


def least_scale(scorer: Scorer) -> float:
    """How large the scores between near rows of the base are, where the queries are another set.

    A query may be a near copy of its only answer, whose score then says nothing of the scale.
    """
    base = scorer.base
    if scorer.queries is base or not base.is_distance:
        return 0.0
    from scipy.spatial.distance import pdist, squareform

    apart = squareform(pdist(base.read(pick_rows(base.n, ROWS_FOR_SPACING)), "sqeuclidean"))
    return float(np.median(np.where(apart > 0, apart, apart.max()).min(axis=1)))
