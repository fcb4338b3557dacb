"""The vectors behind a graph, and true distances between them: float64, by direct differences.

A *score* orders rows as their distance does. It is the squared Euclidean distance; under cosine
the same between rows of length 1, which is twice the distance; or minus the dot product.
"""

from dataclasses import dataclass

import numpy as np

from knngraph.checks.blocks import each_block
from knngraph.data.arrays import Array, spans
from knngraph.errors import INTEGERS_TOO_WIDE, InputError
from knngraph.settings import MetricName

CACHED_VALUES = 1 << 17
LONGEST_ROW = 1e150
"""Beyond this length, or below its inverse, squares leave float64."""
TIE = 1e-6
UNIT_ROUNDING = 1e-28
"""Rows of one direction can be this far apart, as a score, once scaled to length 1."""


@dataclass(frozen=True)
class Survey:
    x: Array
    lengths: Array
    duplicate_rows: int
    """Rows equal to an earlier one."""


def survey(x: Array) -> Survey:
    """One pass over the vectors, which must be finite."""
    n, dimensions = x.shape
    lengths, hashes = np.empty(n), np.empty(n, np.uint64)
    multipliers = np.random.default_rng(0).integers(2**64, size=dimensions, dtype=np.uint64) | 1

    def visit(rows: slice) -> None:
        block = np.add(x[rows], 0.0, dtype=np.float64, order="C")  # the sum turns -0 into 0
        peaks = np.abs(block).max(axis=1)
        if not np.isfinite(peaks).all():
            row, column = np.argwhere(~np.isfinite(block))[0]
            raise InputError(
                f"the data holds {block[row, column]} at row {rows.start + row}, column {column}, "
                "so it has no true neighbours. Replace or drop such values."
            )
        bits = block.view(np.uint64).byteswap()  # a product carries only low bits upwards
        hashes[rows] = (bits ^ (bits >> 32)) @ multipliers
        block /= np.where(peaks > 0, peaks, 1)[:, None]
        lengths[rows] = peaks * np.sqrt(np.einsum("ij,ij->i", block, block))

    each_block(visit, spans(n, CACHED_VALUES // dimensions))
    hashes.sort()
    return Survey(x, lengths, int(np.count_nonzero(hashes[1:] == hashes[:-1])))


class Space:
    """Surveyed vectors under one metric."""

    def __init__(self, surveyed: Survey, metric: MetricName) -> None:
        self.x, self.lengths, self.metric = surveyed.x, surveyed.lengths, metric
        self.n, self.dimensions = self.x.shape
        longest = self.lengths.max()
        self._shifted = metric == "euclidean" and self.x.dtype.kind in "iu" and longest >= 2**53
        if metric != "cosine" and longest and not 1 / LONGEST_ROW < longest < LONGEST_ROW:
            raise InputError(
                f"the data's longest row has length {longest:.3g}, whose square does not fit "
                "float64. Scale the data nearer to 1."
            )

    def points(self, rows: slice | Array) -> Array:
        """A float64 copy of these rows; under cosine, of length 1 or 0."""
        points = self.x[rows]
        if self._shifted:  # by halves, since float64 would round the values themselves
            first, low = self.x[0], 0xFFFFFFFF
            highs = np.subtract(points >> 32, first >> 32, dtype=np.float64)
            points = highs * 2.0**32 + np.subtract(points & low, first & low, dtype=np.float64)
            if np.abs(points).max(initial=0) > 2**53:
                raise InputError(INTEGERS_TOO_WIDE)
            return points
        points = points.astype(np.float64)
        if self.metric == "cosine":
            lengths = self.lengths[rows]
            points *= 1 / np.where(lengths > 0, lengths, 1)[..., None]
        return points

    def lift(self, rows: slice | Array) -> Array:
        """What a row adds to its scores: under cosine, a zero row is at distance 1 from all."""
        return (self.lengths[rows] == 0) & (self.metric == "cosine")

    def scores(self, rows: Array, ids: Array) -> Array:
        """From `rows[i]` to each of `ids[i]`. A negative id scores infinity."""
        scores, known = np.empty(ids.shape), np.maximum(ids, 0)
        for part in spans(len(rows), CACHED_VALUES // (ids.shape[1] * self.dimensions)):
            own, other = self.points(rows[part]), self.points(known[part])
            if self.metric == "inner-product":
                scores[part] = -np.vecdot(other, own[:, None])
            else:
                other -= own[:, None]
                scores[part] = np.vecdot(other, other)
        if self.metric == "cosine":
            scores += np.add(self.lift(rows)[:, None], self.lift(known), dtype=np.float64)
        return np.where(ids < 0, np.inf, scores)

    def distances(self, scores: Array) -> Array:
        if self.metric == "euclidean":
            return np.sqrt(scores)
        return scores / 2 if self.metric == "cosine" else scores

    def with_ties(self, scores: Array) -> Array:
        """The largest scores that still count as equal to these."""
        if self.metric == "euclidean":
            return scores * (1 + TIE) ** 2
        return scores + TIE * np.abs(scores) + UNIT_ROUNDING * (self.metric == "cosine")

    def centre(self) -> Array:
        """A point among the rows, whatever their outliers."""
        return np.median(self.points(slice(None, None, max(1, self.n // 1000))), axis=0)
