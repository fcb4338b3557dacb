"""Step 2: groups the rows into lists that are bounded in length and even in scale.

A round of k-means settles the rows that fit their list. Two groups get rounds of their own: the
rows that are far from every centre, and the rows of the lists that are too long.
"""

import math
from dataclasses import dataclass

import numpy as np

from knngraph.backends.protocol import Lists
from knngraph.data.arrays import Array, tally, to_device, to_host
from knngraph.engine.centres import CentreTable
from knngraph.engine.kmeans import is_far, kmeans
from knngraph.engine.space import Space

MOST_ROUNDS = 8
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
    """A mask of the rows that lie far from the others."""


def list_count(n: int, exact: bool) -> int:
    """An exact search wants lists only for their centres, and long ones cost it less."""
    return n // 4096 + 1 if exact else max(math.isqrt(n), n // 1536)


def partition(space: Space, n_lists: int, rng: np.random.Generator) -> Partition:
    xp, take, mean_length = space.xp, space.backend.take, len(space) / n_lists
    centres, labels, residuals = _cluster(space, mean_length, rng)

    sequence = _by_region(space, centres)
    sizes = tally(labels, len(centres))
    outlying = find_outlying(space, centres, labels, residuals, sizes, mean_length)
    keys = take(to_device(np.argsort(sequence) << 32, xp), labels)
    keys |= residuals.view(np.int32)
    rows = xp.argsort(keys, kind="stable").astype(np.int32)

    parent, starts = cut_lists(sizes[sequence], mean_length)
    centres, sizes = take(centres, to_device(sequence[parent], xp)), np.diff(starts)
    lists = Lists(centres, to_device(starts, xp), rows, int(sizes.max()))
    space.backend.put(labels, rows, xp.searchsorted(lists.starts[1:], space.rows, side="right"))
    radii = take(residuals, take(rows, to_device(starts[1:] - 1, xp)))
    return Partition(lists, sizes, labels, radii, outlying)


def _by_region(space: Space, centres: Array) -> Array:
    """An order that keeps near lists together, so that a batch of rows visits few of them."""
    if len(centres) <= 8 * LISTS_PER_REGION:
        return np.arange(len(centres))
    regions = CentreTable(space, centres[::LISTS_PER_REGION].copy())
    every = space.xp.arange(len(centres), dtype=np.int32)
    found = regions.roughly_nearest(centres, every, 1)
    return np.argsort(to_host(found.ids[:, 0]), kind="stable")


def find_outlying(
    space: Space, centres: Array, labels: Array, residuals: Array, sizes: Array, mean_length: float
) -> Array:
    xp, isolation = space.xp, residuals.copy()
    if len(centres) > 1 and (is_short := sizes < SHORTEST * mean_length).any():
        # A row with a centre nearly to itself is judged by the next one.
        alone = xp.flatnonzero(space.backend.take(to_device(is_short, xp), labels)).astype(np.int32)
        table = CentreTable(space, centres)
        space.backend.put(isolation, alone, table.nearest(space.x, alone, 2).scores[:, 1])
    return is_far(isolation)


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
    backend, xp = space.backend, space.xp
    labels, residuals = xp.empty(len(space), np.int32), xp.empty(len(space), np.float32)
    tables: list[Array] = []
    groups = [space.rows]
    while groups and len(tables) < MOST_ROUNDS:
        rows = groups.pop(0)
        centres = kmeans(space, rows, max(1, round(len(rows) / mean_length)), rng)
        found = CentreTable(space, centres).nearest(space.x, rows, 1)
        label, distance = found.ids[:, 0], found.scores[:, 0]
        backend.put(labels, rows, label + sum(map(len, tables)))
        backend.put(residuals, rows, distance)
        tables.append(centres)
        if len(centres) == 1 < len(tables):
            continue

        far = is_far(distance)
        label = xp.where(far, len(centres), label)
        sizes = tally(label, len(centres) + 1)
        if sizes[-1]:
            groups.append(backend.take(rows, xp.flatnonzero(far)))
        is_long = sizes[:-1] > LONGEST * mean_length
        # If a second try has left most of its rows crowded, so would a third.
        if is_long.any() and (len(tables) == 1 or 2 * sizes[:-1][is_long].sum() < len(rows)):
            crowded = backend.take(to_device(np.append(is_long, False), xp), label)
            groups.append(backend.take(rows, xp.flatnonzero(crowded)))
    return xp.concatenate(tables), labels, residuals
