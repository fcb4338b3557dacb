"""k-means that outliers cannot capture: they draw few seeds, and pull on no centre."""

import numpy as np

from knngraph.arrays import Array, namespace, to_host
from knngraph.backends.protocol import Lists
from knngraph.sampler import WeightedSampler
from knngraph.stages.centres import CentreTable
from knngraph.stages.space import Space

ROWS_PER_CENTRE = 64
SEEDING_ROUNDS = 3
ROUNDS = 4
FAR = 4
"""A row this many times the median distance from its centre does not belong there."""


def kmeans(space: Space, rows: Array, count: int, rng: np.random.Generator) -> Array:
    """At most `count` centres for `rows`."""
    xp, x = space.xp, space.x
    drawn = rng.choice(len(rows), min(len(rows), ROWS_PER_CENTRE * count), replace=False)
    sample = rows[xp.asarray(drawn)]

    def assign(centres: Array) -> tuple[Array, Array]:
        table = CentreTable(space.backend, centres, space.middle)
        found = table.nearest(x, sample, 1, tolerated=len(centres) + len(sample) // 50)
        return found.ids[:, 0], found.scores[:, 0]

    sampler = WeightedSampler(int(rng.integers(2**63)))
    per_round = -(-count // SEEDING_ROUNDS)
    centres = x[sample[:per_round]]
    while len(centres) < count:
        distances = assign(centres)[1]
        if not (ceiling := quantile(distances, 0.75)):
            break
        weights = xp.minimum(distances, ceiling) / ceiling
        seeds = sampler.draw(weights * weights, min(per_round, count - len(centres)))
        centres = xp.concatenate([centres, x[sample[seeds]]])

    for _ in range(ROUNDS if count > 1 else 1):
        labels, distances = assign(centres)
        labels = xp.where(is_far(distances), len(centres), labels)
        order = xp.argsort(labels, kind="stable")
        starts = xp.searchsorted(labels[order], xp.arange(len(centres) + 1, dtype=labels.dtype))
        centres = space.backend.means(x, Lists(centres, starts, sample[order], len(sample)))
    return centres


def is_far(distances: Array) -> Array:
    limit = min(FAR * quantile(distances, 0.5), float(np.finfo(np.float32).max))
    return namespace(distances).greater(distances, limit)


def quantile(distances: Array, share: float) -> float:
    """Estimated over the distances that are positive and finite; 0 if it meets none."""
    sample = np.sort(to_host(distances[:: len(distances) // 2048 | 1]))
    sample = sample[(sample > 0) & (sample < np.inf)]
    return float(sample[int(share * len(sample))]) if len(sample) else 0.0
