"""Step 2: groups the rows into lists that are bounded in length and even in scale.

Each round clusters the rows that are left, and settles those that fit their list. Rows far from
every centre, and those of a list that is too long or nearly empty, go on to the next round.
"""

import math
from dataclasses import dataclass

import numpy as np

from knngraph.arrays import Array, to_host
from knngraph.backends.protocol import Lists
from knngraph.stages.centres import CentreTable
from knngraph.stages.kmeans import is_far, kmeans
from knngraph.stages.space import Space

MOST_ROUNDS = 5
LONGEST, SHORTEST = 4, 1 / 16  # in mean lengths
LISTS_PER_REGION = 32


@dataclass(frozen=True)
class Partition:
    lists: Lists
    sizes: Array
    """Each list's length, on the host."""
    labels: Array
    """Each row's list."""
    radii: Array
    """Each list's longest residual, roughly."""
    outlying: Array
    """A mask of the rows that lie far from their centre, or nearly alone."""


def list_count(n: int, exact: bool) -> int:
    """An exact search wants lists only for their centres, and long ones cost it less."""
    return n // 4096 + 1 if exact else max(math.isqrt(n), n // 1536)


def partition(space: Space, n_lists: int, rng: np.random.Generator) -> Partition:
    xp, mean_length = space.xp, len(space) / n_lists
    centres, labels, residuals = _cluster(space, mean_length, rng)

    # Near lists get near numbers, so that a batch of rows visits few lists, and the same rows.
    regions = CentreTable(
        space.backend, centres[: len(centres) // LISTS_PER_REGION + 1], space.middle
    )
    every = xp.arange(len(centres), dtype=np.int32)
    region = to_host(regions.nearest(centres, every, 1, tolerated=len(centres)).ids[:, 0])
    sequence = np.argsort(region, kind="stable")
    sizes = to_host(xp.bincount(labels, minlength=len(centres)))
    alone = xp.asarray(sizes < SHORTEST * mean_length)[labels]
    keys = xp.asarray(np.argsort(sequence) << 32)[labels] | residuals.view(np.int32)
    rows = xp.argsort(keys, kind="stable").astype(np.int32)

    parent, starts = cut_lists(sizes[sequence], mean_length)
    lists = Lists(
        centres[xp.asarray(sequence[parent])], xp.asarray(starts), rows, int(np.diff(starts).max())
    )
    labels[rows] = xp.searchsorted(lists.starts, space.rows, side="right") - 1
    radii = residuals[rows[lists.starts[1:] - 1]]
    return Partition(lists, np.diff(starts), labels, radii, is_far(residuals) | alone)


def cut_lists(sizes: Array, mean_length: float) -> tuple[Array, Array]:
    """Cuts what k-means could not divide into shells, and drops the empty lists. Gives the list
    that each piece came from, and the pieces' starts."""
    pieces = np.where(sizes > LONGEST * mean_length, sizes // math.ceil(mean_length), sizes > 0)
    parent = np.repeat(np.arange(len(sizes)), pieces)
    piece = np.arange(len(parent)) - (np.cumsum(pieces) - pieces)[parent]
    starts = (np.cumsum(sizes) - sizes)[parent] + sizes[parent] * piece // pieces[parent]
    return parent, np.append(starts, sizes.sum())


def _cluster(space: Space, mean_length: float, rng: np.random.Generator) -> tuple[Array, ...]:
    """The centres, and each row's centre and distance from it."""
    xp, pending = space.xp, space.rows
    labels, residuals = xp.empty(len(space), np.int32), xp.empty(len(space), np.float32)
    tables: list[Array] = []
    while len(pending):
        centres = kmeans(space, pending, max(1, round(len(pending) / mean_length)), rng)
        found = CentreTable(space.backend, centres, space.middle).nearest(space.x, pending, 1)
        label, distance = found.ids[:, 0], found.scores[:, 0]
        labels[pending], residuals[pending] = label + sum(map(len, tables)), distance
        tables.append(centres)

        near = ~is_far(distance)
        sizes = xp.bincount(xp.where(near, label, len(centres)), minlength=len(centres) + 1)
        sound = (sizes <= LONGEST * mean_length) & (sizes >= SHORTEST * mean_length)
        left = pending[~(near & sound[label])]
        stalled = len(tables) > 1 and (2 * len(left) > len(pending) or len(centres) == 1)
        if stalled or len(tables) == MOST_ROUNDS:
            break
        pending = left
    return xp.concatenate(tables), labels, residuals
