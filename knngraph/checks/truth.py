"""Exact nearest rows. A matrix product rules pairs out, and direct differences score the rest."""

from collections.abc import Iterator

import numpy as np

from knngraph.checks.links import NONE
from knngraph.checks.metrics import MetricPoints
from knngraph.checks.scorer import Scorer, find_centre
from knngraph.data.arrays import Array, spans
from knngraph.progress import Progress

QUERIES_AT_ONCE, ROWS_AT_ONCE = 1024, 2048
"""A product of this size is efficient, and takes only 16 MB."""
NEGLIGIBLE_GAIN = 1e-9
"""A row that is nearer by less than this share is a tie, and not worth scoring."""
FARTHEST_CENTRE = 1e8
"""A centre serves a query whose score to it is within this many times its score to a near row.
The rounding of a product is then still far below the scores that it must tell apart."""
SMALLEST_CLOUD = 10
"""Fewer queries than this are not worth a pass over the base with a centre of their own."""


def true_neighbors(
    scorer: Scorer, rows: Array, k: int, deleted: Array | None, progress: Progress
) -> Array:
    """The ids of each query's k nearest rows, nearest first.

    Deleted rows are left out. So is the query itself, where it is a row of the base.
    """
    ids = np.empty((len(rows), k), np.int64)
    for batch in np.array_split(np.arange(len(rows)), -(-len(rows) // QUERIES_AT_ONCE)):
        for centre, cloud in _clouds(scorer, rows[batch]):
            ids[batch[cloud]] = _scan(scorer, rows[batch[cloud]], k, centre, deleted, progress)
    return ids


def _clouds(scorer: Scorer, rows: Array) -> Iterator[tuple[Array, Array]]:
    """Groups the queries by a centre near them.

    The rounding of a product grows with the distance from the centre. A poor centre costs time,
    never accuracy.
    """
    if not scorer.base.is_distance:
        yield np.zeros(scorer.base.dimensions), np.arange(len(rows))
        return
    from scipy.spatial.distance import pdist, squareform

    centre, queries = find_centre(scorer.base), scorer.queries.read(rows)
    apart = squareform(pdist(queries, "sqeuclidean"))
    nearest = np.where(apart > 0, apart, np.inf).min(axis=1)
    far = ((queries - centre) ** 2).sum(axis=1) / FARTHEST_CENTRE > nearest
    left = np.ones(len(rows), bool)
    for query in np.flatnonzero(far):
        cloud = far & left & (apart[query] / FARTHEST_CENTRE <= nearest)
        if np.count_nonzero(cloud) >= SMALLEST_CLOUD:
            left &= ~cloud
            yield queries[query], np.flatnonzero(cloud)
    if left.any():
        yield centre, np.flatnonzero(left)


class NearestSoFar:
    """The k nearest rows that each query has met, nearest first."""

    def __init__(self, scorer: Scorer, rows: Array, k: int) -> None:
        self._scorer, self._rows, self._k = scorer, rows, k
        self.ids, self._scores = np.full((len(rows), k), NONE), np.full((len(rows), k), np.inf)

    def offer(self, queries: Array, ids: Array) -> None:
        """Scores the pairs (`queries[i]`, `ids[i]`). `queries` are rising places in `rows`."""
        changed, starts, at = np.unique(queries, return_index=True, return_inverse=True)
        slots = np.arange(len(queries)) - starts[at]
        shape = len(changed), slots.max(initial=-1) + 1
        new_ids, new_scores = np.full(shape, NONE), np.full(shape, np.inf)
        new_ids[at, slots] = ids
        new_scores[at, slots] = self._scorer.scores(self._rows[queries], ids[:, None])[:, 0]
        scores = np.hstack([self._scores[changed], new_scores])
        kept = np.arange(len(changed))[:, None], np.argsort(scores, stable=True)[:, : self._k]
        self._scores[changed] = scores[kept]
        self.ids[changed] = np.hstack([self.ids[changed], new_ids])[kept]

    def ceilings(self) -> Array:
        """For each query, the score that a row must be below to be worth offering."""
        kth, base = self._scores[:, -1:], self._scorer.base
        ceilings = kth * (1 - NEGLIGIBLE_GAIN * np.sign(kth))
        if base.is_distance:  # Nothing is nearer than a copy.
            ceilings[kth <= base.score_of_copies] = -np.inf
        return ceilings


def _scan(
    scorer: Scorer, rows: Array, k: int, centre: Array, deleted: Array | None, progress: Progress
) -> Array:
    base, nearest = scorer.base, NearestSoFar(scorer, rows, k)
    queries, query_terms = _centred(scorer.queries, rows, centre)
    factor = -2 if base.is_distance else -1
    left = np.column_stack([factor * queries, query_terms, np.ones(len(rows))])
    for block in spans(base.n, max(ROWS_AT_ONCE, 2 * k)):
        points, terms = _centred(base, block, centre)
        bounds = left @ np.column_stack([points, np.ones(len(points)), terms]).T
        if scorer.queries is base:
            inside = np.flatnonzero((rows >= block.start) & (rows < block.stop))
            bounds[inside, rows[inside] - block.start] = np.inf
        if deleted is not None:
            bounds[:, deleted[block]] = np.inf

        hopeful = bounds < nearest.ceilings()
        if np.count_nonzero(hopeful) > 2 * k * len(rows):  # The likeliest may rule the rest out.
            likeliest = np.argpartition(bounds, k - 1)[:, :k]
            query, slot = np.nonzero(np.take_along_axis(hopeful, likeliest, axis=1))
            nearest.offer(query, likeliest[query, slot] + block.start)
            np.put_along_axis(bounds, likeliest, np.inf, axis=1)
            hopeful = bounds < nearest.ceilings()
        query, column = np.divmod(np.flatnonzero(hopeful), len(points))
        nearest.offer(query, column + block.start)
        progress.advance(len(rows) * block.stop // base.n - len(rows) * block.start // base.n)
    return nearest.ids


def _centred(vectors: MetricPoints, rows: slice | Array, centre: Array) -> tuple[Array, Array]:
    """The points, and their own terms of a score, lowered by all that rounding could add to it."""
    points = vectors.read(rows)
    if not vectors.is_distance:
        return points, np.zeros(len(points))
    points -= centre
    slack = 2 * (vectors.dimensions + 4) * np.finfo(np.float64).eps
    return points, np.einsum("ij,ij->i", points, points) * (1 - slack) + vectors.extra_scores(rows)
