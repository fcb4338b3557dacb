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
    members = to_host(sample)  # The sample is small, so its bookkeeping is quicker on the host.

    def assign(centres: Array) -> tuple[Array, Array]:
        table = CentreTable(space.backend, centres, space.middle)
        found = table.nearest(x, sample, 1, tolerated=len(centres) + len(sample) // 50)
        return to_host(found.ids)[:, 0], to_host(found.scores)[:, 0]

    sampler = WeightedSampler(int(rng.integers(2**63)))
    per_round = -(-count // SEEDING_ROUNDS)
    seeds = members[:per_round]
    while len(seeds) < count:
        distances = assign(x[xp.asarray(seeds)])[1]
        if not (ceiling := quantile(distances, 0.75)):
            break
        weights = (np.minimum(distances, ceiling) / ceiling) ** 2
        seeds = np.append(seeds, members[sampler.draw(weights, min(per_round, count - len(seeds)))])

    centres = x[xp.asarray(seeds)]
    for _ in range(ROUNDS if count > 1 else 1):
        labels, distances = assign(centres)
        near = ~is_far(distances)
        labels = labels[near].astype(np.min_scalar_type(count))  # 16 bits sort in linear time
        starts = np.append(0, np.bincount(labels, minlength=len(centres)).cumsum())
        grouped = members[near][np.argsort(labels, kind="stable")]
        lists = Lists(centres, xp.asarray(starts), xp.asarray(grouped), len(grouped))
        centres = space.backend.means(x, lists)
    return centres


def is_far(distances: Array) -> Array:
    limit = min(FAR * quantile(distances, 0.5), float(np.finfo(np.float32).max))
    return namespace(distances).greater(distances, limit)


def quantile(distances: Array, share: float) -> float:
    """Estimated over the distances that are positive and finite; 0 if it meets none."""
    sample = np.sort(to_host(distances[:: len(distances) // 2048 | 1]))
    sample = sample[(sample > 0) & (sample < np.inf)]
    return float(sample[int(share * len(sample))]) if len(sample) else 0.0
