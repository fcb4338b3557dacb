"""Tests on a block of rows. Each marks the entries at fault; none indexes with an id."""

import numpy as np

from knngraph.data.arrays import Array

BLOCK_EDGES = 1 << 19
"""How many entries are looked at together: few enough to stay in the processor's cache."""


def in_range(ids: Array, n: int) -> Array:
    """Compared at the ids' own width, since a cast can turn a filler into a valid id."""
    return (ids >= 0) & (ids < n)


def repeats(ids: Array, n: int) -> Array:
    """One mark for each surplus copy of an id in range: in its row, but not in its column."""
    ordered = np.sort(ids, axis=1)
    same = ordered[:, 1:] == ordered[:, :-1]
    return same & in_range(ordered[:, 1:], n) if same.any() else same


def disorder(ids: Array, distances: Array) -> Array:
    """Neighbouring entries that are not in order of (distance, id)."""
    before, after = distances[:, :-1], distances[:, 1:]
    return (before > after) | ((before == after) & (ids[:, :-1] > ids[:, 1:]))
