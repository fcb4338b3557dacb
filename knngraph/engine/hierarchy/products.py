"""What an index needs under the inner product, where the rows differ in length.

Pruning needs a distance under which the best answers to a query are near each other. The rows whose
product with a query exceeds some bound lie in a half-space. Inversion in a sphere (x -> x / |x|^2,
about its centre) maps that half-space to a ball. So the inverted rows can be pruned by Euclidean
distance.
"""

import numpy as np

from knngraph.backends.cpu.routing import Trials
from knngraph.data.arrays import Array, spans
from knngraph.engine.hierarchy.rows import BLOCK_VALUES, Searches, gathered, table_of

EQUAL_LENGTHS = 1.01
"""If the longest row is at most this many times as long as the shortest, products rank the rows
almost as Euclidean distances do, and no inversion is needed."""
NEAREST = 1e-6
"""Inversion sends rows near the sphere's centre far away. A row's distance from the centre counts
as at least this share of the radius, so that squared distances still fit float32."""
GOOD_SHARE = 0.7
"""A trial search has found the right cluster once it sees this share of the best product."""
GOALS, BEAM = 10, 10
"""A trial search must find its query's GOALS best answers, with a beam of width BEAM."""
RANDOM_START_BEAM = 8
DIRECTION_SHARE, DIRECTION_BEAM = 0.5, 128
"""Random directions stand for queries that are unlike the rows, and there are DIRECTION_SHARE of
them for each row. Their beam is wide, so they add only the edges that such queries cannot do
without. Every added edge slows all other queries too."""
DIRECTION_CHOICES = 8
"""`Trials.choices` for the random directions. A search's very best row is often one that most
queries visit, so a further edge there would slow them all."""


def differ_in_length(x: Array) -> bool:
    lengths = _distances_from(x, np.zeros(x.shape[1]))
    return bool(lengths.max() > EQUAL_LENGTHS * lengths.min())


def inverted(x: Array) -> Array:
    """The rows, inverted in a sphere. Its centre is the rows' mean, and its radius is their median
    distance from that mean."""
    mean = x.mean(axis=0, dtype=np.float64)
    distances = _distances_from(x, mean)
    radius = np.median(distances[distances > 0])
    scales = radius / np.maximum(distances, NEAREST * radius)[:, None] ** 2
    return table_of(x.shape, np.float32, lambda rows: (x[rows] - mean) * scales[rows])


def _distances_from(x: Array, point: Array) -> Array:
    blocks = spans(len(x), BLOCK_VALUES // x.shape[1])
    return np.concatenate([np.linalg.norm(x[rows] - point, axis=1) for rows in blocks])


def upper_trials(x: Array, members: Array, order: Array, searches: Searches) -> Trials:
    """Trials in which each row of an upper layer, as a query, must find a good answer there."""
    base = gathered(x, members)
    best = searches.largest_products(base, base, 1)
    goals = members[best[order]]
    return Trials(base, order, goals, _good_scores(x, members[order], goals[:, 0]), 1)


def base_trials(
    x: Array, members: Array, order: Array, searches: Searches, random: np.random.Generator
) -> list[Trials]:
    """The three sets of trials for the base layer.

    The first two use the rows as queries, and start from random rows and from the top layer. The
    third uses random directions as queries.
    """
    base, count, d = gathered(x, members), int(DIRECTION_SHARE * len(members)) + 1, x.shape[1]

    def trials(queries: Array, rows: Array, beam: int) -> Trials:
        best = searches.largest_products(queries, base, min(GOALS, len(base)))
        return Trials(queries, rows, members[best[rows]], np.full(len(rows), -np.inf), beam)

    def draw(rows: slice) -> Array:
        return random.standard_normal((rows.stop - rows.start, d), np.float32)

    directions = table_of((count, d), np.float32, draw)
    from_top = trials(base, order, BEAM)
    limits, starts = (
        _good_scores(x, members[order], from_top.goals[:, 0]),
        random.permutation(members),
    )
    from_anywhere = Trials(base, order, from_top.goals[:, :1], limits, RANDOM_START_BEAM, starts)
    unlike = trials(directions, np.arange(count), DIRECTION_BEAM)
    return [from_anywhere, from_top, unlike._replace(choices=DIRECTION_CHOICES)]


def _good_scores(x: Array, rows: Array, best: Array) -> Array:
    blocks = spans(len(rows), BLOCK_VALUES // x.shape[1])
    products = [np.vecdot(x[rows[each]], x[best[each]], dtype=np.float64) for each in blocks]
    return -GOOD_SHARE * np.concatenate(products)
