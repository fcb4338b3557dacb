"""Groups the rows into inverted lists, so that no list is very long or mixes near and far rows."""

import math
from typing import NamedTuple

import numpy as np

from knngraph.data.arrays import Array, tally, to_device, true_places
from knngraph.engine.centres import CentreTable, assigning_table
from knngraph.engine.kmeans import ROUGH, Rounds, is_far, kmeans
from knngraph.engine.space import Space

ROWS_PER_LIST = 1536
"""The mean length of a list in a large data set. Longer lists make each probe scan too many rows.
With shorter ones, choosing the probes would cost more than the scan."""
ROWS_PER_EXACT_LIST = 4096
"""An exact search scans every list, and a few long lists scan quicker than many short ones."""
MOST_RUNS = 8
"""Each run of k-means handles fewer rows than the last, so few rows remain after this many."""
LONGEST, SHORTEST = 4, 1 / 16
"""Both are multiples of the mean length. A list over LONGEST is split, since it would slow every
query that probes it. A list under SHORTEST may consist only of outliers."""


class Clusters(NamedTuple):
    centres: Array
    labels: Array
    """Each row's centre."""
    residuals: Array
    """Each row's distance from its centre, roughly."""


def list_count(n: int, exact: bool) -> int:
    return n // ROWS_PER_EXACT_LIST + 1 if exact else max(math.isqrt(n), n // ROWS_PER_LIST)


def cluster(space: Space, count: int, rng: np.random.Generator, rounds: Rounds) -> Clusters:
    """About `count` clusters, from several runs of k-means.

    The first run clusters all the rows. The rows that are far from every centre then get a run of
    their own, and so do the rows of very long lists.
    """
    backend, xp, mean_length = space.backend, space.xp, len(space) / count
    labels, residuals = xp.empty(len(space), np.int32), xp.empty(len(space), np.float32)
    tables: list[Array] = []
    groups = [(space.rows, rounds)]
    while groups and len(tables) < MOST_RUNS:
        rows, own_rounds = groups.pop(0)
        centres = kmeans(space, rows, max(1, round(len(rows) / mean_length)), rng, own_rounds)
        found = assigning_table(space, centres, len(rows)).nearest(space.x, rows, 1)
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
            groups.append((backend.take(rows, true_places(far)), rounds))
        is_long = sizes[:-1] > LONGEST * mean_length
        # If a later run has left most of its rows in long lists, another would do no better.
        if is_long.any() and (len(tables) == 1 or 2 * sizes[:-1][is_long].sum() < len(rows)):
            crowded = backend.take(to_device(np.append(is_long, False), xp), label)
            # These rows lie close together, so rough centres divide them well enough.
            groups.append((backend.take(rows, true_places(crowded)), ROUGH))
    return Clusters(xp.concatenate(tables), labels, residuals)


def find_outlying(
    space: Space, rows: Array, clusters: Clusters, sizes: Array, mean_length: float
) -> Array:
    """A mask of the `rows` that lie far from the others. `sizes` counts each centre's rows."""
    xp, take, isolation = space.xp, space.backend.take, clusters.residuals
    if len(sizes) > 1 and (is_short := sizes < SHORTEST * mean_length).any():
        # An outlier that has a centre nearly to itself is close to that centre. So the rows of very
        # short lists are judged by their distance to the second nearest centre.
        alone, isolation = (
            true_places(take(to_device(is_short, xp), clusters.labels)),
            isolation.copy(),
        )
        found = CentreTable(space, clusters.centres).nearest(space.x, take(rows, alone), 2)
        space.backend.put(isolation, alone, found.scores[:, 1])
    return is_far(isolation)


def cut_lists(sizes: Array, mean_length: float) -> tuple[Array, Array]:
    """Drops the empty lists, and cuts each overlong list into pieces that share its centre.

    Returns the old list that each new list came from, and the starts of the new lists.
    """
    counts = np.where(sizes > LONGEST * mean_length, sizes // math.ceil(mean_length), sizes > 0)
    parent = np.repeat(np.arange(len(sizes)), counts)
    place = np.arange(len(parent)) - (np.cumsum(counts) - counts)[parent]
    starts = (np.cumsum(sizes) - sizes)[parent] + sizes[parent] * place // counts[parent]
    return parent, np.append(starts, sizes.sum())
