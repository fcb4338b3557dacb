"""Finds each query's best rows without a heap, by filtering the scores against a *bound*.

A first pass over the nearest lists stores only the least score of each group of rows. Those minima
give each query its bound. The probed lists are then scanned in *waves* (see `waves.py`), and each
row that beats the bound is appended to the query's buffer. Between waves, the buffer is cut to its
best rows and the bound is tightened. A query whose buffer overflows is scanned again with its
tighter bound, so no row is ever lost.
"""

import cupy
import numpy as np

from knngraph.backends.gpu.kernels import kernel, struct
from knngraph.backends.gpu.rows import put, take
from knngraph.backends.gpu.tiling import TILE
from knngraph.backends.gpu.waves import GROUPS, Buffers, ScanInputs, Waves, all_ones
from knngraph.backends.protocol import Candidates
from knngraph.data.arrays import Array, spans, true_places

SMALLEST_CAPACITY = 384
"""The candidates that a query's buffer holds. A smaller one overflows more often, and a larger one
leaves room for fewer queries in a batch."""
FEW_QUERIES = 32_768
"""With at most this many queries, most work items are partly empty. The queries then get larger
buffers, which lets the scan use fewer waves."""
BOUNDING_LISTS, WIDE_BOUNDING_LISTS, NARROW_WIDTH = 4, 2, 256
"""The first bound comes from the nearest BOUNDING_LISTS lists. They hold about half of a query's
neighbours, so the bound is fairly tight. Those lists are scanned twice, which is costly for rows of
over NARROW_WIDTH columns. Such rows use only WIDE_BOUNDING_LISTS."""
MINIMA_PER_CANDIDATE = 3
"""The first pass stores this many minima for each candidate that is wanted. Few of the best rows
then share a group, so the bound is tight."""
GROWTH = 4
"""Each wave multiplies the number of lists scanned so far by at least this. The later lists are
farther away, so even a large wave seldom adds more candidates than a buffer can hold."""
LONGEST_SINGLE_WAVE = 1.5
"""If a first wave this many times as wide would cover all the probes, the scan uses a single wave.
A second wave for the few remaining probes would cost more than its tighter bound saves."""


def scan(
    inputs: ScanInputs, rows: Array, probes: Array, keep: int, ceilings: Array | None
) -> Candidates:
    lists, count = inputs.packed.lists, len(rows)
    # With a single list, every further probe is -1. `Waves` skips inverting the probes in that
    # case.
    if len(lists) == 1 < probes.shape[1]:
        probes = cupy.ascontiguousarray(probes[:, :1])
    found = Candidates(cupy.empty((count, keep), np.int32), cupy.empty((count, keep), np.float32))
    if keep == probes.shape[1] == 1 and ceilings is None:
        keys = all_ones((count, 1), np.uint64)
        Waves(inputs, rows, probes).launch(0, "NEAREST", Buffers(keys))
        kernel("select.cu", "unpack_nearest").per_thread(count, keys, count, lists.rows, *found)
        return found
    bounds = None
    if ceilings is not None:
        bounds = cupy.empty(count, np.uint64)
        kernel("select.cu", "bound_by").per_thread(count, ceilings, count, bounds)
    least = SMALLEST_CAPACITY * (3 if count <= FEW_QUERIES else 1)
    useful = min(max(least, 4 * keep), max(keep, probes.shape[1] * lists.longest))
    _find_best(inputs, rows, probes, -(-useful // TILE) * TILE, found, bounds)
    return found


def _find_best(
    inputs: ScanInputs, rows: Array, probes: Array, capacity: int, found: Candidates,
    bounds: Array | None,
) -> None:  # fmt: skip
    """Fills `found`. The host waits for the GPU only after the last batch, so it can queue the
    launches ahead."""
    (count, keep), columns, is_bounded = found.ids.shape, probes.shape[1], bounds is not None
    can_overflow = columns * inputs.packed.lists.longest > capacity
    if bounds is None:
        bounds = cupy.empty(count, np.uint64) if can_overflow else all_ones(count, np.uint64)
    counts = cupy.zeros(count + 1, np.int32)  # The extra entry is set if any buffer overflows.
    overflowed = cupy.zeros(count, np.bool_)
    batches = -(-count * (8 * capacity + 4 * columns) // inputs.scratch_bytes)
    for batch in spans(count, -(-count // max(1, batches))):
        some, own, size = rows[batch], probes[batch], batch.stop - batch.start
        buffers = Buffers(cupy.empty((size, capacity), np.uint64), counts[batch], bounds[batch])
        first_width, growth = columns, max(GROWTH, capacity // (2 * keep))
        # A caller's ceiling may be loose, so the nearest list gets a wave of its own to tighten it.
        if is_bounded:
            first_width, growth = 1, max(2, columns)
        elif can_overflow:
            first_width = _bound_by_minima(inputs, some, own, keep, buffers) * growth
            if columns <= LONGEST_SINGLE_WAVE * first_width:
                first_width = columns
        selection = struct(*buffers, overflowed[batch], counts[count:], size, capacity, keep)
        waves = Waves(inputs, some, own, columns, first_width, growth)
        for wave in range(waves.count):
            if wave:
                kernel("select.cu", "tighten").per_warp(size, selection)
            waves.launch(wave, "FILTER", buffers)
        kernel("select.cu", "unpack").per_warp(
            size, selection, inputs.packed.lists.rows, found.ids[batch], found.scores[batch]
        )
        del buffers, waves

    if can_overflow and counts[count].get():
        again = true_places(overflowed)
        redone = Candidates(*(cupy.empty((len(again), keep), part.dtype) for part in found))
        # A query that meets its rows from far to near could overflow again and again, so the second
        # try gets larger buffers.
        room = capacity * min(4, count // len(again))
        rows, probes, bounds = (take(table, again) for table in (rows, probes, bounds))
        _find_best(inputs, rows, probes, room, redone, bounds)
        for table, values in zip(found, redone, strict=True):
            put(table, again, values)


def _bound_by_minima(
    inputs: ScanInputs, rows: Array, probes: Array, keep: int, buffers: Buffers
) -> int:
    """Sets the buffers' first bounds. Returns how many of each query's lists were scanned."""
    lists, wanted = inputs.packed.lists, MINIMA_PER_CANDIDATE * keep
    tiles = len(lists.rows) // len(lists) // TILE + 1
    least = BOUNDING_LISTS if lists.centres.shape[1] <= NARROW_WIDTH else WIDE_BOUNDING_LISTS
    columns = min(max(least, -(-wanted // (tiles * GROUPS))), probes.shape[1])
    stretch = max(1, columns * tiles * GROUPS // wanted)
    Waves(inputs, rows, probes, columns, columns).launch(0, "MINIMA", buffers, stretch)
    kernel("select.cu", "bound_by_minima").per_warp(len(rows), *buffers, *buffers.keys.shape, keep)
    return columns
