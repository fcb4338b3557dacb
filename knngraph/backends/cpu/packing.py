"""Lists laid out for the scan: narrowed residuals, in tiles of TILE_ROWS rows."""

from typing import NamedTuple

import numpy as np

from knngraph.backends.cpu.lanes import LANES
from knngraph.backends.cpu.loops import Workers, compiled, frozen, inlined
from knngraph.backends.cpu.narrowing import (
    INT8_PEAK,
    Format,
    int8_format,
    int16_format,
    narrow_to_int8,
    narrow_to_int16,
    padded_width,
)
from knngraph.backends.cpu.products import TILE_ROWS
from knngraph.backends.cpu.simd import aligned_zeros, look_ahead
from knngraph.backends.protocol import Codes, Lists
from knngraph.data.arrays import Array

VALUES_A_TASK = 2**20
"""About a millisecond of work. Lists differ in length, so small tasks share it out more evenly."""
LEAST_RADIUS = 1e-150
"""The least radius of a list, which avoids a division by zero. Its square fits in float64, and it
is too small to change any float32 score."""


class Tiles(NamedTuple):
    words: Array
    """Shape (tiles, lines, TILE_ROWS), int32, as `products.py` describes."""
    squares: Array
    reaches: Array
    """For each *slot* (a place for one row in the tiles), the residual's squared length and its
    reach. Both are in units of the list's radius. An unused slot has a square of NaN, so it fails
    every comparison."""
    radii: Array
    """Each list's greatest reach."""
    slots: Array
    """Each list's first slot. It is a multiple of LANES, so every list starts a new tile."""


class NarrowedLists(NamedTuple):
    lists: Lists
    tiles: Tiles
    format: Format


def pack(workers: Workers, x: Array, lists: Lists) -> NarrowedLists:
    d = lists.centres.shape[1]
    tiles, format = _empty_tiles(lists, -(-d // 2)), int16_format(d)
    inputs = [frozen(array) for array in (x, lists.centres, lists.starts, lists.rows)]

    def task(part: slice) -> None:
        _pack(*inputs, part.start, part.stop, format.allowance, tiles, *_scratch(lists, np.int16))

    workers.spread(task, len(lists), _lists_a_task(lists))
    return NarrowedLists(lists, tiles, format)


def decode(workers: Workers, codes: Codes, lists: Lists) -> NarrowedLists:
    d, m = lists.centres.shape[1], len(codes.codebook)
    tiles, format = _empty_tiles(lists, -(-d // 4)), int8_format(d)
    subspaces = np.repeat(np.arange(m), np.diff(np.arange(m + 1) * d // m))
    columns = codes.codebook[subspaces, :, np.arange(d) - subspaces * d // m]
    lengths = codes.lengths.astype(np.float64)
    inputs = [frozen(array) for array in (columns, subspaces, codes.codes, lengths, lists.starts)]

    def task(part: slice) -> None:
        rows, origin = np.empty((LANES, d), np.float32), np.zeros(d, np.float32)
        scratch = _scratch(lists, np.int8)
        _decode(*inputs, part.start, part.stop, format.unit, tiles, rows, origin, *scratch)

    workers.spread(task, len(lists), _lists_a_task(lists))
    return NarrowedLists(lists, tiles, format)


def _lists_a_task(lists: Lists) -> int:
    return int(VALUES_A_TASK * len(lists) // max(1, len(lists.rows) * lists.centres.shape[1]))


def _empty_tiles(lists: Lists, width: int) -> Tiles:
    slots = np.append(0, np.cumsum(-(-np.diff(lists.starts) // LANES))) * LANES
    words = aligned_zeros((slots[-1] // TILE_ROWS, 1 + width, TILE_ROWS), np.int32)
    squares, reaches = aligned_zeros((2, slots[-1]), np.float32)
    squares[:] = np.nan
    return Tiles(words, squares, reaches, np.empty(len(lists)), slots)


def _scratch(lists: Lists, dtype: type) -> tuple[Array, Array, Array]:
    """Room for one narrowed row, an int32 view of it, and room for a list's squares and reaches."""
    narrowed: Array = np.zeros(padded_width(lists.centres.shape[1]), dtype)
    return narrowed, narrowed.view(np.int32), np.empty((2, lists.longest))


@compiled
def _pack(
    x: Array, centres: Array, starts: Array, rows: Array, first: int, last: int, allowance: int,
    tiles: Tiles, narrowed: Array, words: Array, sizes: Array,
) -> None:  # fmt: skip
    for index in range(first, last):
        members = rows[starts[index] : starts[index + 1]]
        for i in range(len(members)):
            look_ahead(x, members, i)
            row = x[members[i], : centres.shape[1]]
            sizes[0, i], sizes[1, i] = narrow_to_int16(row, centres[index], narrowed)
            _store_row(tiles.words, tiles.slots[index] + i, allowance, words)
        _store_sizes(tiles, index, sizes, len(members))


@compiled
def _decode(
    columns: Array, subspaces: Array, codes: Array, lengths: Array, starts: Array, first: int,
    last: int, unit: float, tiles: Tiles, rows: Array, origin: Array, narrowed: Array,
    words: Array, sizes: Array,
) -> None:  # fmt: skip
    for index in range(first, last):
        start, count = starts[index], starts[index + 1] - starts[index]
        for i in range(count):
            if i % len(rows) == 0:
                _look_up(columns, subspaces, codes[start + i : start + count], rows)
            square, reach = narrow_to_int8(rows[i % len(rows)], origin, unit, 0, narrowed)
            sizes[0, i], sizes[1, i] = square * lengths[start + i] ** 2, reach * lengths[start + i]
            total = np.int32(0)
            for column in range(len(narrowed)):
                total = np.int32(total + narrowed[column])
            # The query's columns are raised by INT8_PEAK. This starting sum cancels what that adds
            # to the product.
            _store_row(tiles.words, tiles.slots[index] + i, -INT8_PEAK * total & 0xFFFF, words)
        _store_sizes(tiles, index, sizes, count)


@inlined
def _look_up(columns: Array, subspaces: Array, codes: Array, rows: Array) -> None:
    """Decode several rows together, so that each column's values are read into the cache once."""
    for column in range(len(columns)):
        subspace = np.uint64(subspaces[column])
        for i in range(min(len(rows), len(codes))):
            rows[i, column] = columns[column, codes[i, subspace]]


@inlined
def _store_row(tiles: Array, slot: int, first_sum: int, words: Array) -> None:
    tile, row = tiles[slot // TILE_ROWS], slot % TILE_ROWS
    tile[0, row] = first_sum
    for line in range(len(tile) - 1):
        tile[line + 1, row] = words[line]


@inlined
def _store_sizes(tiles: Tiles, index: int, sizes: Array, count: int) -> None:
    radius = LEAST_RADIUS
    for i in range(count):
        radius = max(radius, sizes[1, i])
    tiles.radii[index] = radius
    for i in range(count):
        tiles.squares[tiles.slots[index] + i] = sizes[0, i] / (radius * radius)
        tiles.reaches[tiles.slots[index] + i] = sizes[1, i] / radius
