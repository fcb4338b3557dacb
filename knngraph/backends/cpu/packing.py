"""Lists laid out for the scan: residuals narrowed to int16, in tiles of TILE_ROWS rows."""

from typing import NamedTuple

import numpy as np

from knngraph.backends.cpu.loops import Workers, compiled, frozen, inlined
from knngraph.backends.cpu.simd import TILE_ROWS, aligned_zeros, look_ahead
from knngraph.backends.cpu.vectors import narrow
from knngraph.backends.protocol import Codes, Lists
from knngraph.data.arrays import Array

LISTS_A_TASK = 16
"""Lists differ in length, so many small tasks share the work out more evenly."""
LEAST_RADIUS = 1e-150
"""Spares a division by zero. Its square fits float64, and no float32 score can show it."""


class Tiles(NamedTuple):
    directions: Array
    """tiles x ceil(d / 2) x TILE_ROWS, each int32 holding two int16 columns."""
    lengths: Array
    """By slot, as a share of the list's radius. NaN, which passes no test, in unused slots."""
    radii: Array
    slots: Array
    """Where each list starts: always at the start of a tile."""


class Int16Lists(NamedTuple):
    lists: Lists
    tiles: Tiles
    bounding: bool
    """Whether scores are to allow for rounding, and so be lower bounds."""


def pack(workers: Workers, x: Array, lists: Lists) -> Int16Lists:
    tiles = _empty_tiles(lists)
    inputs = [frozen(array) for array in (x, lists.centres, lists.starts, lists.rows)]

    def task(part: slice) -> None:
        _pack(*inputs, part.start, part.stop, tiles, *_scratch(lists))

    workers.spread(task, len(lists), LISTS_A_TASK)
    return Int16Lists(lists, tiles, bounding=True)


def decode(workers: Workers, codes: Codes, lists: Lists) -> Int16Lists:
    tiles = _empty_tiles(lists)
    d, m = lists.centres.shape[1], len(codes.codebook)
    subspaces = np.repeat(np.arange(m), np.diff(np.arange(m + 1) * d // m))
    columns = codes.codebook[subspaces, :, np.arange(d) - subspaces * d // m]
    lengths = codes.lengths.astype(np.float64)
    inputs = [frozen(array) for array in (columns, subspaces, codes.codes, lengths, lists.starts)]

    def task(part: slice) -> None:
        row, origin = np.zeros((2, d), np.float32)
        _decode(*inputs, part.start, part.stop, tiles, row, origin, *_scratch(lists))

    workers.spread(task, len(lists), LISTS_A_TASK)
    return Int16Lists(lists, tiles, bounding=False)


def _empty_tiles(lists: Lists) -> Tiles:
    slots = np.append(0, np.cumsum(-(-np.diff(lists.starts) // TILE_ROWS))) * TILE_ROWS
    pairs = -(-lists.centres.shape[1] // 2)
    directions = aligned_zeros((slots[-1] // TILE_ROWS, pairs, TILE_ROWS), np.int32)
    lengths = aligned_zeros((slots[-1],), np.float32)
    lengths[:] = np.nan
    return Tiles(directions, lengths, np.empty(len(lists)), slots)


def _scratch(lists: Lists) -> tuple[Array, Array, Array]:
    pairs = np.zeros(-(-lists.centres.shape[1] // 2), np.int32)
    return pairs.view(np.int16), pairs, np.empty(lists.longest)


@compiled
def _pack(
    x: Array, centres: Array, starts: Array, rows: Array, first: int, last: int, tiles: Tiles,
    narrowed: Array, pairs: Array, lengths: Array,
) -> None:  # fmt: skip
    for index in range(first, last):
        members = rows[starts[index] : starts[index + 1]]
        for i in range(len(members)):
            look_ahead(x, members, i)
            lengths[i] = narrow(x[members[i]], centres[index], narrowed)
            _store_direction(tiles, tiles.slots[index] + i, pairs)
        _store_lengths(tiles, index, lengths[: len(members)])


@compiled
def _decode(
    columns: Array, subspaces: Array, codes: Array, scales: Array, starts: Array, first: int,
    last: int, tiles: Tiles, row: Array, origin: Array, narrowed: Array, pairs: Array,
    lengths: Array,
) -> None:  # fmt: skip
    for index in range(first, last):
        start, count = starts[index], starts[index + 1] - starts[index]
        for i in range(count):
            for column in range(len(row)):
                row[column] = columns[column, codes[start + i, np.uint64(subspaces[column])]]
            lengths[i] = scales[start + i] * narrow(row, origin, narrowed)
            _store_direction(tiles, tiles.slots[index] + i, pairs)
        _store_lengths(tiles, index, lengths[:count])


@inlined
def _store_direction(tiles: Tiles, slot: int, pairs: Array) -> None:
    for pair in range(len(pairs)):
        tiles.directions[slot // TILE_ROWS, pair, slot % TILE_ROWS] = pairs[pair]


@inlined
def _store_lengths(tiles: Tiles, index: int, lengths: Array) -> None:
    radius = LEAST_RADIUS
    for length in lengths:
        radius = max(radius, length)
    tiles.radii[index] = radius
    for i in range(len(lengths)):
        tiles.lengths[tiles.slots[index] + i] = lengths[i] / radius
