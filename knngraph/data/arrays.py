"""Helpers for code that is written once over NumPy and CuPy arrays."""

import sys
from collections.abc import Iterator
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
    """As an array of the module `xp`. CuPy's `asarray` would first pin a whole copy of it."""
    if xp is np or namespace(array) is xp:
        return to_host(array) if xp is np else array
    result = xp.empty(array.shape, array.dtype)
    for rows in spans(len(array), COPIED_BYTES // max(1, array[:1].nbytes)):
        result[rows].set(np.ascontiguousarray(array[rows]))
    return result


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
