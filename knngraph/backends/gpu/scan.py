"""Top-k without a heap: scan in waves, append what beats a query's bound, tighten in between.

The nearest list fills each query's buffer and sets its first bound. Every later wave covers a few
times the rows seen so far, so it adds few candidates. A query whose buffer overflows all the same
is scanned again from its tighter bound: nothing is ever dropped.
"""

from collections.abc import Iterator
from typing import NamedTuple

import cupy
import numpy as np

from knngraph.backends.gpu.kernels import hardware, kernel, running_total, vector_macros
from knngraph.backends.gpu.packing import TiledLists
from knngraph.backends.gpu.rows import put, take
from knngraph.backends.gpu.tiling import TILE, Tiling, choose_tiling
from knngraph.backends.protocol import Candidates, DirectLists
from knngraph.data.arrays import Array, spans

SMALLEST_CAPACITY = 512
"""The candidates that a query's buffer holds. A smaller one needs more waves, and a larger one
leaves room for fewer queries in a batch."""
FEW_QUERIES = 32_768
"""So few leave most work items part empty, so they get more room, and with it fewer waves."""
PROBES_PER_BLOCK = 4096
"""This is SHARE in cuda/invert.cu."""


class Wave(NamedTuple):
    """The struct of `cuda/wave.cuh`: addresses, then sizes, 8 bytes each."""

    queries: int
    query_rows: int
    starts: int
    item_starts: int
    item_lists: int
    item_queries: int
    buffers: int
    counts: int
    bounds: int
    ticket: int
    query_count: int
    lists: int
    d: int
    capacity: int
    skip: int
    stop: int


_WAVE_STRUCT = np.dtype((np.void, 8 * len(Wave._fields)))


class ScanInputs(NamedTuple):
    """What all the batches of a scan share."""

    queries: Array
    packed: TiledLists | DirectLists
    inner: bool
    scratch_bytes: int


def scan(
    inputs: ScanInputs, rows: Array, probes: Array, keep: int, ceilings: Array | None
) -> Candidates:
    packed = inputs.packed
    if len(packed.lists) == 1:  # any further probes are -1, and one list is never inverted
        probes = probes[:, :1]
    columns = probes.shape[1]
    nearest_only = keep == columns == 1 and isinstance(packed, TiledLists) and ceilings is None
    least = SMALLEST_CAPACITY * (2 if len(rows) <= FEW_QUERIES else 1)
    bounds = None
    if ceilings is not None:
        bounds, least = cupy.empty(len(rows), np.uint64), least // 2
        kernel("select.cu", "bound_by").per_thread(len(rows), ceilings, len(rows), bounds)
    useful = min(max(least, 4 * keep), max(keep, columns * packed.lists.longest))
    capacity = 1 if nearest_only else -(-useful // TILE) * TILE
    ids = cupy.empty((len(rows), keep), np.int32)
    scores = cupy.empty((len(rows), keep), np.float32)
    for batch in spans(len(rows), inputs.scratch_bytes // (8 * capacity + 4 * columns)):
        found = Candidates(ids[batch], scores[batch])
        known = None if bounds is None else bounds[batch]
        _scan_batch(inputs, rows[batch], probes[batch], capacity, found, known, known is not None)
    return Candidates(ids, scores)


def _scan_batch(
    inputs: ScanInputs, rows: Array, probes: Array, capacity: int, found: Candidates,
    known_bounds: Array | None, two_waves: bool = False,
) -> None:  # fmt: skip
    """Few rows pass a ceiling, so `two_waves` will do there: the nearest list, and the others."""
    queries, lists, (count, keep) = inputs.queries, inputs.packed.lists, found.ids.shape
    growth = max(3, probes.shape[1] if two_waves else capacity // (2 * keep))
    first_rows = lists.longest if two_waves or capacity == 1 else capacity
    steps = list(_steps(probes.shape[1], lists.longest, first_rows, growth))
    buffers = cupy.empty((count, capacity), np.uint64)
    bounds = _all_ones(count, np.uint64) if known_bounds is None else known_bounds
    counts = cupy.zeros(count + len(steps), np.int32)  # then each step's ticket
    overflowed = cupy.zeros(count + 1, np.bool_) if capacity > keep else None
    items = _invert(probes, len(lists), steps[-1][0] + 1, growth) if len(lists) > 1 else None

    for step, (wave, skip, stop) in enumerate(steps):
        item_addresses = [0, 0, 0]
        if items:
            item_addresses = _addresses(items[0][wave * len(lists) :], *items[1:])
        work = Wave._make([
            *_addresses(queries, rows, lists.starts), *item_addresses,
            *_addresses(buffers, counts, bounds), counts.data.ptr + 4 * (count + step),
            count, len(lists), queries.shape[1], capacity, skip, stop,
        ])  # fmt: skip
        _launch(inputs, work, dense=step == 0 and known_bounds is None)
        if overflowed is not None:
            kernel("select.cu", "tighten").per_warp(
                count, buffers, counts, bounds, overflowed, count, capacity, keep
            )
    if capacity == 1:
        unpack = kernel("select.cu", "unpack_nearest")
        unpack.per_thread(count, buffers, counts, count, lists.rows, *found)
    else:
        unpack = kernel("select.cu", "unpack")
        unpack.per_warp(count, buffers, counts, count, capacity, keep, lists.rows, *found)
    del buffers, items

    can_overflow = len(steps) > 1 or known_bounds is not None
    if can_overflow and overflowed is not None and overflowed[count].get():
        again = cupy.flatnonzero(overflowed[:count])
        redone = Candidates(*(cupy.empty((len(again), keep), part.dtype) for part in found))
        # Rows met in order from far to near could overflow time after time, so give them more room.
        room = 2 * capacity if 2 * len(again) <= count else capacity
        rows, probes, bounds = (take(table, again) for table in (rows, probes, bounds))
        _scan_batch(inputs, rows, probes, room, redone, bounds)
        for table, values in zip(found, redone, strict=True):
            put(table, again, values)


def _steps(
    columns: int, longest: int, first_rows: int, growth: int
) -> Iterator[tuple[int, int, int]]:
    """Each launch's wave of probes, and the part of their lists that it covers."""
    skip, stop = 0, first_rows
    yield 0, skip, stop
    while stop < longest:
        skip, stop = stop, growth * stop
        yield 0, skip, stop
    wave = 0
    while growth**wave < columns:
        wave += 1
        yield wave, 0, longest


def _invert(probes: Array, lists: int, waves: int, growth: int) -> tuple[Array, Array, Array]:
    """Where each bucket's work items start, each item's list, and its queries."""
    count, columns = probes.shape
    invert = kernel("invert.cu", "invert")
    grid = probes.size // PROBES_PER_BLOCK + waves
    table = (probes, count, columns, lists, growth)
    sizes = cupy.zeros((2, waves * lists), np.int32)
    invert.launch(grid, 256, *table, sizes[0], None, None, None)
    item_starts = running_total(sizes[0], TILE)
    most_items = probes.size // TILE + min(waves * lists, probes.size)
    item_lists = cupy.empty(most_items, np.int32)
    item_queries = _all_ones(most_items * TILE, np.int32)
    invert.launch(grid, 256, *table, sizes[1], item_starts, item_lists, item_queries)
    return item_starts, item_lists, item_queries


def _launch(inputs: ScanInputs, wave: Wave, dense: bool) -> None:
    queries, packed, inner, scratch_bytes = inputs
    device, struct = hardware(), np.array(wave, np.int64).view(_WAVE_STRUCT)
    if isinstance(packed, DirectLists):
        macros = vector_macros(queries, packed.x)
        kernel("scan_direct.cu", "scan_direct", **macros, INNER=int(inner)).launch(
            2 * device.multiprocessors, 256, struct, packed.x, packed.lists.rows, dense
        )
        return
    width = packed.values.shape[1]
    tiling = tiling_for(width, packed.values.itemsize)
    blocks = tiling.blocks_per_multiprocessor * device.multiprocessors
    spill = None
    if not tiling.resident:  # under a tight memory limit, very wide rows get fewer blocks
        blocks = min(blocks, 1 + scratch_bytes // 2 // (TILE * width * packed.values.itemsize))
        spill = cupy.empty((blocks, TILE, width), packed.values.dtype)
    macros = vector_macros(queries, packed.lists.centres) | tiling.macros()
    mode = "NEAREST" if wave.capacity == 1 else "DENSE" if dense else "FILTER"
    kernel("scan.cu", "scan", **macros, INNER=int(inner), MODE=mode).launch(
        blocks, 256, struct, packed.lists.centres, packed.radii, packed.tile_starts, packed.values,
        packed.biases, packed.lower_bounds, spill, shared=tiling.shared_bytes,
    )  # fmt: skip


def tiling_for(width: int, value_bytes: int) -> Tiling:
    device = hardware()
    return choose_tiling(
        width, value_bytes, device.shared_per_block, device.shared_per_multiprocessor
    )


def _addresses(*arrays: Array) -> list[int]:
    return [array.data.ptr for array in arrays]


def _all_ones(count: int, dtype: type) -> Array:
    array = cupy.empty(count, dtype)
    array.data.memset_async(0xFF, array.nbytes)
    return array
