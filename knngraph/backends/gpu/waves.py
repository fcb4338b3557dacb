"""Cuts a batch's probes into waves, and launches a scan kernel on each wave.

A *wave* covers a range of columns of the table of probes. It consists of *work items*, each of
which is one list and up to TILE queries that probe that list.
"""

from typing import NamedTuple

import cupy
import numpy as np

from knngraph.backends.gpu.kernels import hardware, kernel, running_total, struct, vector_macros
from knngraph.backends.gpu.packing import TiledLists
from knngraph.backends.gpu.tiling import TILE, Tiling, choose_tiling
from knngraph.backends.protocol import DirectLists
from knngraph.data.arrays import Array

MODES, GROUPS = ("NEAREST", "MINIMA", "FILTER"), 64
"""cuda/wave.cuh explains these."""
PROBES_PER_BLOCK = 4096
"""This is SHARE in cuda/invert.cu."""


class ScanInputs(NamedTuple):
    """What all the batches of a scan share."""

    queries: Array
    packed: TiledLists | DirectLists
    inner: bool
    scratch_bytes: int


class Buffers(NamedTuple):
    """Where each query's candidates go."""

    keys: Array
    counts: Array | None = None
    bounds: Array | None = None


class Waves:
    """The waves that cover the first `columns` probes of each query.

    Wave w ends at the column first_width * growth^w. For example, with a `first_width` of 2 and a
    `growth` of 4, the waves cover the columns 0-1, 2-7, 8-31, and so on.
    """

    def __init__(
        self, inputs: ScanInputs, rows: Array, probes: Array, columns: int = 1,
        first_width: int = 1, growth: int = 2,
    ) -> None:  # fmt: skip
        self._inputs, self._rows, self.count = inputs, rows, 1
        while first_width * growth ** (self.count - 1) < columns:
            self.count += 1
        lists = len(inputs.packed.lists)
        buckets = self.count * lists
        counters = cupy.zeros(2 * buckets + self.count, np.int32)
        self._tickets, self._items = counters[2 * buckets :], None
        self._most_items = -(-len(rows) // TILE)
        if lists == 1:
            return
        invert, size = kernel("invert.cu", "invert"), len(rows) * columns
        grid = size // PROBES_PER_BLOCK + self.count
        table = probes, *probes.shape, columns, lists, first_width, growth
        invert.launch(grid, 256, *table, counters, None, None, None)
        self._most_items = most_items = size // TILE + min(buckets, size)
        self._items = (
            running_total(counters[:buckets], TILE),
            cupy.empty(most_items, np.int32),
            all_ones(most_items * TILE, np.int32),
        )
        invert.launch(grid, 256, *table, counters[buckets:], *self._items)

    def launch(self, wave: int, mode: str, buffers: Buffers, stretch: int = 1) -> None:
        queries, packed, inner, scratch_bytes = self._inputs
        device, lists = hardware(), packed.lists
        starts, *items = self._items or (None, None, None)
        work = struct(
            queries, self._rows, lists.starts,
            None if starts is None else starts.data.ptr + 8 * wave * len(lists), *items,
            *buffers, self._tickets.data.ptr + 4 * wave,
            len(self._rows), len(lists), buffers.keys.shape[1], lists.centres.shape[1],
            queries.shape[1], stretch,
        )  # fmt: skip
        if isinstance(packed, DirectLists):
            macros, blocks = vector_macros(queries, packed.x), 2 * device.multiprocessors
            # A stretch's minima must come from one block, so those items are never shared.
            sharing = 1 if mode == "MINIMA" else max(1, blocks // max(1, self._most_items))
            kernel("scan_direct.cu", "scan_direct", **macros, INNER=int(inner)).launch(
                blocks, 256, work, packed.x, lists.rows, MODES.index(mode), sharing
            )
            return
        width = packed.values.shape[1]
        tiling = tiling_for(width, packed.values.itemsize)
        blocks = tiling.blocks_per_multiprocessor * device.multiprocessors
        spill = None
        if not tiling.resident:  # Under a tight memory limit, very wide rows get fewer blocks.
            blocks = min(blocks, 1 + scratch_bytes // 2 // (TILE * width * packed.values.itemsize))
            spill = cupy.empty((blocks, TILE, width), packed.values.dtype)
        macros = vector_macros(queries, lists.centres) | tiling.macros()
        kernel("scan.cu", "scan", **macros, INNER=int(inner), MODE=mode).launch(
            blocks, 256, work, lists.centres, packed.radii, packed.tile_starts, packed.values,
            packed.biases, packed.lower_bounds, spill, shared=tiling.shared_bytes,
        )  # fmt: skip


def tiling_for(width: int, value_bytes: int) -> Tiling:
    device = hardware()
    return choose_tiling(
        width, value_bytes, device.shared_per_block, device.shared_per_multiprocessor
    )


def all_ones(shape: int | tuple[int, int], dtype: type) -> Array:
    array = cupy.empty(shape, dtype)
    array.data.memset_async(0xFF, array.nbytes)
    return array
