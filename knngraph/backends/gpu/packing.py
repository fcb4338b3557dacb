"""Lays the lists out as the scan kernels read them, and encodes rows for the product quantizer."""

import functools
from dataclasses import dataclass

import cupy
import numpy as np

from knngraph.backends.gpu.kernels import hardware, kernel, running_total, vector_macros
from knngraph.backends.gpu.tiling import TILE, padded_width
from knngraph.backends.protocol import CODEWORDS, Codes, Lists
from knngraph.data.arrays import Array

LEAST_GRID_ROWS, MOST_GRIDS = 100_000, 1024
"""The grid of `cuda/encode_pairs.cu` is used for at least this many rows, and at most this many
subspaces. Fewer rows would not repay building it, and it takes 16 KB for each subspace. Its codes
differ from those of `cuda/encode.cu` only where two codewords are about equally near."""


@dataclass(frozen=True)
class TiledLists:
    """Residuals in fp16 or fp8, in the layout of `cuda/tile.cuh`."""

    lists: Lists
    radii: Array
    tile_starts: Array
    values: Array
    biases: Array
    lower_bounds: bool


def pack(x: Array, lists: Lists) -> TiledLists:
    _, lengths = _residual_lengths(x, lists)
    return _write_tiles("pack", lists, lengths, (x,), (x, x.shape[1], lists.rows, lists.centres))


def decode(codes: Codes, lists: Lists) -> TiledLists:
    subspaces, _, width = codes.codebook.shape
    places = cupy.asarray(_column_places(lists.centres.shape[1], subspaces))
    inputs = (codes.codes, codes.lengths, codes.codebook, places, subspaces, width)
    return _write_tiles("decode", lists, codes.lengths, (), inputs)


def encode(x: Array, lists: Lists, codebook: Array) -> Codes:
    labels, lengths = _residual_lengths(x, lists)
    positions, (subspaces, _, width) = len(lists.rows), codebook.shape
    codes = cupy.empty((positions, subspaces), np.uint8)
    inputs = x, lists.rows, lists.centres, labels, lengths, positions, x.shape[1]
    if width == 2 and positions >= LEAST_GRID_ROWS and subspaces <= MOST_GRIDS:
        _encode_pairs(x, (*inputs, codebook, subspaces, codes), codebook, positions)
    else:
        rows_per_block, subspaces_per_block = 512, 4
        blocks = -(-positions // rows_per_block) * -(-subspaces // subspaces_per_block)
        kernel("encode.cu", "encode", **vector_macros(x), WIDTH=width).launch(
            blocks, 128, *inputs, codebook, subspaces, codes
        )
    return Codes(codebook, codes, lengths)


def _encode_pairs(x: Array, arguments: tuple[object, ...], codebook: Array, positions: int) -> None:
    """The sizes here must match the constants in `cuda/encode_pairs.cu`."""
    cells, rows_per_block, subspaces, macros = 64 * 64, 1024, len(codebook), vector_macros(x)
    grid = cupy.empty((subspaces, cells), np.uint32), cupy.empty((subspaces, 2), np.float32)
    kernel("encode_pairs.cu", "fill_grid", **macros).launch(
        subspaces * cells // CODEWORDS, CODEWORDS, codebook, *grid
    )
    blocks = -(-positions // rows_per_block) * -(-subspaces // 32)
    kernel("encode_pairs.cu", "encode_pairs", **macros).launch(
        blocks, 512, *arguments, *grid, shared=32 * CODEWORDS * 8
    )


def _residual_lengths(x: Array, lists: Lists) -> tuple[Array, Array]:
    positions = len(lists.rows)
    labels, lengths = cupy.empty(positions, np.int32), cupy.empty(positions, x.dtype)
    kernel("lists.cu", "residual_lengths", **vector_macros(x, lists.centres)).per_thread(
        8 * positions, x, x.shape[1], lists.rows, lists.centres, lists.starts, len(lists),
        positions, lists.centres.shape[1], labels, lengths,
    )  # fmt: skip
    return labels, lengths


@functools.cache
def _column_places(d: int, subspaces: int) -> Array:
    edges = np.arange(subspaces + 1) * d // subspaces
    owners = np.repeat(np.arange(subspaces), np.diff(edges))
    return np.stack([owners, np.arange(d) - edges[owners]], axis=1).astype(np.int32)


def _write_tiles(
    name: str, lists: Lists, lengths: Array, matrices: tuple[Array, ...], inputs: tuple[object, ...]
) -> TiledLists:
    fp8 = name == "decode" and hardware().decoded_bytes == 1
    macros = vector_macros(lists.centres, *matrices) | {"FP8": int(fp8)}
    d = lists.centres.shape[1]
    sizes, radii = cupy.empty(len(lists), np.int32), cupy.empty(len(lists), lengths.dtype)
    kernel("pack.cu", "measure_lists", **macros).per_warp(
        len(lists), lengths, lists.starts, len(lists), sizes, radii
    )
    tile_starts = running_total(sizes, TILE)
    most_rows = (len(lists.rows) // TILE + len(lists)) * TILE
    values = cupy.empty((most_rows, padded_width(d)), np.uint8 if fp8 else np.float16)
    biases = cupy.empty(most_rows, np.float32)
    kernel("pack.cu", name, **macros).per_thread(
        4 * most_rows, lists.starts, tile_starts, len(lists), d, padded_width(d), radii, values,
        biases, *inputs,
    )  # fmt: skip
    return TiledLists(lists, radii, tile_starts, values, biases, lower_bounds=name == "pack")
