"""k-means that resists outliers: they seldom become seeds, and they are left out of the means."""

from typing import NamedTuple

import numpy as np

from knngraph.backends.protocol import Candidates
from knngraph.data.arrays import Array, to_device, to_host
from knngraph.engine.centres import assigning_table
from knngraph.engine.randomness import spread_sample
from knngraph.engine.space import Space
from knngraph.sampler import WeightedSampler

ROWS_PER_CENTRE = 64
"""The training sample has this many rows for each centre. A larger sample would give better
centres, but would cost more time than it saves in the search."""
FAR = 4
"""A row is *far* if its distance to its centre is over this many times the median distance."""
SEED_WEIGHT_QUANTILE = 0.75
"""As in k-means++, a row's chance to become a seed grows with its squared distance to the nearest
seed. That distance is capped at this quantile, so that outliers are seldom chosen."""
MAY_BE_BLURRED = 0.03
"""If rounding hides the nearest centre of a larger share of the rows, the sample is assigned again
more precisely."""
QUANTILE_SAMPLE = 2048
"""Quantiles are taken from about this many distances, on the host."""


class Rounds(NamedTuple):
    seeding: int
    """The first round draws its seeds uniformly. Later ones prefer rows far from every seed."""
    averaging: int


USUAL = Rounds(seeding=2, averaging=2)
"""Further rounds would cost more time than they save in the search."""
QUICK = Rounds(seeding=1, averaging=2)
"""For a search that probes few lists, and so gains little from better seeds. It still needs the
second round of averaging. Without that, it scans several times as many rows if the data has many
small clusters."""
ROUGH = Rounds(seeding=1, averaging=1)
"""For centres that only have to lie near their rows."""


def kmeans(
    space: Space, rows: Array, count: int, rng: np.random.Generator, rounds: Rounds
) -> Array:
    """At most `count` centres for `rows`."""
    backend, xp, x = space.backend, space.xp, space.x
    size = min(len(rows), ROWS_PER_CENTRE * count)
    sample = backend.take(rows, to_device(spread_sample(len(rows), size, rng), xp))

    def sampled(places: Array) -> Array:
        return backend.take(x, backend.take(sample, to_device(places, xp)))

    def assign(centres: Array) -> tuple[Candidates, Array]:
        """Each sampled row's nearest centre, and a sorted sample of the distances on the host."""
        table = assigning_table(space, centres, size)
        found = table.roughly_nearest(x, sample, 1)
        # The seeds really are at distance 0. Any other row that scores 0 is put down to rounding.
        if np.mean((some := _some(found.scores[:, 0])) == 0) > len(centres) / size + MAY_BE_BLURRED:
            found = table.nearest(x, sample, 1)
            some = _some(found.scores[:, 0])
        return found, some

    sampler = WeightedSampler(int(rng.integers(2**63)))
    rounds = ROUGH if count == 1 else rounds
    per_round = -(-count // rounds.seeding)
    seeds = rng.choice(size, min(size, per_round), replace=False)
    while len(seeds) < count:
        found, some = assign(sampled(seeds))
        if not (ceiling := _quantile(some, SEED_WEIGHT_QUANTILE)):
            break
        weights = (np.minimum(to_host(found.scores)[:, 0], ceiling) / ceiling) ** 2
        seeds = np.append(seeds, sampler.draw(weights, min(per_round, count - len(seeds))))

    centres = sampled(seeds)
    for _ in range(rounds.averaging):
        found, some = assign(centres)
        labels = xp.where(found.scores[:, 0] > _far_limit(some), -1, found.ids[:, 0])
        centres = backend.means(x, sample, labels, centres)
    return centres


def is_far(distances: Array) -> Array:
    return distances > _far_limit(_some(distances))


def _some(distances: Array) -> Array:
    return np.sort(to_host(distances[:: len(distances) // QUANTILE_SAMPLE | 1]))


def _far_limit(ordered: Array) -> float:
    return min(FAR * _quantile(ordered, 0.5), float(np.finfo(np.float32).max))


def _quantile(ordered: Array, share: float) -> float:
    """A quantile of the sorted distances that are positive and finite, or 0 if there are none."""
    ordered = ordered[(ordered > 0) & (ordered < np.inf)]
    return float(ordered[int(share * len(ordered))]) if len(ordered) else 0.0
