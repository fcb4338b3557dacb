"""Gathers and scatters whole rows."""

import cupy
import numpy as np

from knngraph.backends.gpu.kernels import kernel
from knngraph.data.arrays import Array


def take(table: Array, rows: Array) -> Array:
    values = cupy.empty(rows.shape + table.shape[1:], table.dtype)
    _copy_rows(cupy.ascontiguousarray(table), rows, values, back=False)
    return values


def put(table: Array, rows: Array, values: Array) -> None:
    assert table.flags.c_contiguous
    assert values.shape == rows.shape + table.shape[1:]
    _copy_rows(table, rows, cupy.ascontiguousarray(values, table.dtype), back=True)


def _copy_rows(table: Array, rows: Array, packed: Array, back: bool) -> None:
    assert rows.dtype in (np.int32, np.int64)
    if not packed.size:
        return
    row_bytes = packed.nbytes // rows.size
    alignment = row_bytes | table.data.ptr | packed.data.ptr
    word = 16 if alignment % 16 == 0 else 4 if alignment % 4 == 0 else 1
    kernel("rows.cu", "copy_rows").per_thread(
        packed.nbytes // word, table, len(table), cupy.ascontiguousarray(rows), rows.size,
        rows.dtype == np.int64, row_bytes // word, word, packed, back,
    )  # fmt: skip
