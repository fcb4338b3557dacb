"""Helpers for code that is written once over NumPy and CuPy arrays."""

import math
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy or a CuPy array. CuPy is optional, so its type cannot be named."""

COPIED_BYTES = 16 << 20
"""How much goes to a GPU or to a file at a time."""


def namespace(array: Array) -> Any:
    """The module, numpy or cupy, that `array` belongs to. Never imports CuPy."""
    cupy = sys.modules.get("cupy")
    return cupy if cupy is not None and isinstance(array, cupy.ndarray) else np


def to_host(array: Array) -> Array:
    return np.asarray(array) if namespace(array) is np else array.get()


def to_device(array: Array, xp: Any) -> Array:
    """As a contiguous array of the module `xp`, in a type that both devices compute with."""
    dtype = native(array.dtype)
    if xp is np or namespace(array) is xp:
        return (
            np.require(to_host(array), dtype, ["C", "A"])
            if xp is np
            else xp.asarray(array, dtype, "C")
        )
    result = xp.empty(array.shape, dtype)  # CuPy's `asarray` would first pin a whole copy.
    row_bytes = dtype.itemsize * math.prod(array.shape[1:])
    for rows in spans(len(array), COPIED_BYTES // max(1, row_bytes)):
        result[rows].set(np.ascontiguousarray(array[rows], dtype))
    return result


def beside(array: Array, model: Array) -> Array:
    """`array` on the host or on the GPU that holds `model`."""
    with device_of(model):
        return to_device(array, namespace(model))


def device_of(*arrays: Array) -> AbstractContextManager[object]:
    """Makes the GPU that holds one of the arrays the current one."""
    devices = [array.device for array in arrays if namespace(array) is not np]
    return devices[-1] if devices else nullcontext()


def native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """In this machine's byte order, and no wider than float64."""
    return dtype.newbyteorder("=") if dtype.itemsize <= 8 else np.dtype(np.float64)


def is_lazy(array: Array) -> bool:
    """Whether the rows are read or assembled only when they are asked for."""
    return not isinstance(array, namespace(array).ndarray)


def is_usable(array: Array, xp: Any) -> bool:
    """Whether the kernels for the module `xp` can read `array` where it is."""
    if not (isinstance(array, xp.ndarray) and array.dtype == native(array.dtype)):
        return False
    return bool(array.flags.c_contiguous and (xp is not np or array.flags.aligned))


def staged(array: Array) -> Array:
    """On the host, and if from a GPU then in pinned memory, which fills many times faster."""
    return array if namespace(array) is np else array.get(out=empty_pinned(array))


def empty_pinned(model: Array) -> Array:
    memory = namespace(model).cuda.alloc_pinned_memory(max(1, model.nbytes))
    return np.frombuffer(memory, model.dtype, model.size).reshape(model.shape)


def is_on_gpu(value: object) -> bool:
    cuda_device, cuda_managed = 2, 13  # DLPack's device types
    where = getattr(value, "__dlpack_device__", None)
    return where is not None and where()[0] in (cuda_device, cuda_managed)


def as_array(value: object) -> Array:
    """View a user's array as CuPy if it is on a GPU, and as NumPy otherwise, without a copy."""
    if is_on_gpu(value):
        import cupy

        return value if isinstance(value, cupy.ndarray) else cupy.from_dlpack(value)
    return np.asarray(value)


def spans(total: int, size: int) -> Iterator[slice]:
    """Cut range(total) into slices of at most `size`."""
    size = max(1, size)
    return (slice(start, min(start + size, total)) for start in range(0, total, size))


def column(table: Array, index: int) -> Array:
    """As a contiguous array: CuPy compiles each operation again for strided ones."""
    return namespace(table).ascontiguousarray(table[:, index])


# CuPy compiles a CUB kernel, for seconds, behind any(), all(), count_nonzero() and bincount().
# These three take their place.


def count_true(mask: Array) -> int:
    return len(namespace(mask).flatnonzero(mask))


def any_in_row(mask: Array) -> Array:
    xp = namespace(mask)
    found = xp.zeros(len(mask), np.bool_)
    found[xp.flatnonzero(mask) // mask.shape[1]] = True
    return found


def tally(labels: Array, size: int) -> Array:
    """How often each number below `size` occurs, on the host."""
    xp = namespace(labels)
    counts = xp.zeros(size, np.int32)
    xp.add.at(counts, labels, np.int32(1))
    return to_host(counts).astype(np.int64)
