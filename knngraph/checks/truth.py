"""Exact nearest rows. A matrix product rules pairs out, and direct differences score the rest."""

from collections.abc import Iterator

import numpy as np

from knngraph.checks.space import UNIT_ROUNDING, Space
from knngraph.data.arrays import Array, spans
from knngraph.progress import Progress

QUERIES_AT_ONCE, ROWS_AT_ONCE = 1024, 2048
NEGLIGIBLE_GAIN = 1e-9
"""A row that is nearer by less than this share is a tie, and not worth scoring."""
REACH_OF_A_CENTRE = 1e8
"""A centre serves a query whose score to it is within this many times its score to a near row."""
SMALLEST_CLOUD = 10


def best_scores(
    space: Space, rows: Array, k: int, deleted: Array | None, progress: Progress
) -> Array:
    """Each row's k smallest scores, rising, to the other rows that are not deleted."""
    best = np.empty((len(rows), k))
    for batch in np.array_split(np.arange(len(rows)), -(-len(rows) // QUERIES_AT_ONCE)):
        for centre, cloud in _clouds(space, rows[batch]):
            best[batch[cloud]] = _scan(space, rows[batch[cloud]], k, centre, deleted, progress)
    return best


def _clouds(space: Space, rows: Array) -> Iterator[tuple[Array, Array]]:
    """Group the queries by a centre near them, since a product's rounding grows with their
    distance from it. A poor centre costs time, never accuracy."""
    if space.metric == "inner-product":
        yield np.zeros(space.dimensions), np.arange(len(rows))
        return
    from scipy.spatial.distance import pdist, squareform

    centre, queries = space.centre(), space.points(rows)
    apart = squareform(pdist(queries, "sqeuclidean"))
    nearest = np.where(apart > 0, apart, np.inf).min(axis=1)
    far = ((queries - centre) ** 2).sum(axis=1) / REACH_OF_A_CENTRE > nearest
    left = np.ones(len(rows), bool)
    for query in np.flatnonzero(far):
        cloud = far & left & (apart[query] / REACH_OF_A_CENTRE <= nearest)
        if np.count_nonzero(cloud) >= SMALLEST_CLOUD:
            left &= ~cloud
            yield queries[query], np.flatnonzero(cloud)
    if left.any():
        yield centre, np.flatnonzero(left)


def _scan(
    space: Space, rows: Array, k: int, centre: Array, deleted: Array | None, progress: Progress
) -> Array:
    best = np.full((len(rows), k), np.inf)
    queries, query_terms = _centred(space, rows, centre)
    factor = -1 if space.metric == "inner-product" else -2
    left = np.column_stack([factor * queries, query_terms, np.ones(len(rows))])
    for block in spans(space.n, max(ROWS_AT_ONCE, 2 * k)):
        points, terms = _centred(space, block, centre)
        bounds = left @ np.column_stack([points, np.ones(len(points)), terms]).T
        inside = np.flatnonzero((rows >= block.start) & (rows < block.stop))
        bounds[inside, rows[inside] - block.start] = np.inf
        if deleted is not None:
            bounds[:, deleted[block]] = np.inf

        hopeful = bounds < _ceilings(space, best)
        if np.count_nonzero(hopeful) > 2 * k * len(rows):  # score the likeliest first
            likeliest = np.argpartition(bounds, k - 1)[:, :k]
            at = np.arange(len(rows))[:, None]
            ids = np.where(hopeful[at, likeliest], likeliest + block.start, -1)
            best = np.sort(np.hstack([best, space.scores(rows, ids)]))[:, :k]
            bounds[at, likeliest] = np.inf
            hopeful = bounds < _ceilings(space, best)
        query, column = np.divmod(np.flatnonzero(hopeful), len(points))
        slot = np.arange(len(query)) - np.searchsorted(query, query)
        found = np.full((len(rows), slot.max(initial=-1) + 1), np.inf)
        found[query, slot] = space.scores(rows[query], column[:, None] + block.start)[:, 0]
        best = np.sort(np.hstack([best, found]))[:, :k]
        progress.advance(len(rows) * block.stop // space.n - len(rows) * block.start // space.n)
    return best


def _centred(space: Space, rows: slice | Array, centre: Array) -> tuple[Array, Array]:
    """The rows, and their own terms of a score, lowered by all that rounding could add to it."""
    points = space.points(rows)
    if space.metric == "inner-product":
        return points, np.zeros(len(points))
    points -= centre
    slack = 2 * (space.dimensions + 4) * np.finfo(np.float64).eps
    return points, np.einsum("ij,ij->i", points, points) * (1 - slack) + space.lift(rows)


def _ceilings(space: Space, best: Array) -> Array:
    kth = best[:, -1:]
    ceilings = kth * (1 - NEGLIGIBLE_GAIN * np.sign(kth))
    if space.metric != "inner-product":  # nothing is nearer than a copy
        ceilings[kth <= UNIT_ROUNDING * (space.metric == "cosine")] = -np.inf
    return ceilings
