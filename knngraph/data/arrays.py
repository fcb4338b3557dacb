"""Helpers for code that is written once over NumPy and CuPy arrays."""

import math
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import numpy as np

from knngraph.data import transfer
from knngraph.errors import InputError

Array: TypeAlias = Any
"""A NumPy or a CuPy array. CuPy is optional, so its type cannot be named."""

COPIED_BYTES = 16 << 20
"""The bytes that are copied to a GPU or to a file at a time."""
SMALL_MASK = 1 << 17
"""A mask of up to this many values is examined on the host. Copying it there is quicker than
launching the several kernels that CuPy would need."""


def namespace(array: Array) -> Any:
    """The module, numpy or cupy, that `array` belongs to. Never imports CuPy."""
    cupy = sys.modules.get("cupy")
    return cupy if cupy is not None and isinstance(array, cupy.ndarray) else np


def to_host(array: Array) -> Array:
    xp = namespace(array)
    if xp is np:
        return np.asarray(array)
    return transfer.download(array, xp) if transfer.is_worthwhile(array) else array.get()


def to_device(array: Array, xp: Any) -> Array:
    """`array` as a contiguous array of `xp` (numpy or cupy), in its `native` type."""
    dtype = native(array.dtype)
    if xp is np or namespace(array) is xp:
        return (
            np.require(to_host(array), dtype, ["C", "A"])
            if xp is np
            else xp.asarray(array, dtype, "C")
        )
    result = xp.empty(array.shape, dtype)
    if is_streamed(array):
        transfer.upload_stream(array, result, xp)
    elif not is_lazy(array) and transfer.is_worthwhile(result):
        transfer.upload(array, result, xp)
    else:
        row_bytes = dtype.itemsize * math.prod(array.shape[1:])
        for rows in spans(len(array), COPIED_BYTES // max(1, row_bytes)):
            result[rows].set(np.ascontiguousarray(array[rows], dtype))
    return result


def beside(array: Array, model: Array) -> Array:
    """`array`, moved to wherever `model` is: the host, or the same GPU."""
    with device_of(model):
        return to_device(array, namespace(model))


def device_of(*arrays: Array) -> AbstractContextManager[object]:
    """Makes the GPU that holds one of the arrays the current one."""
    devices = [array.device for array in arrays if namespace(array) is not np]
    return devices[-1] if devices else nullcontext()


def native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """`dtype` in the native byte order. A type that is wider than float64 becomes float64."""
    return dtype.newbyteorder("=") if dtype.itemsize <= 8 else np.dtype(np.float64)


def is_lazy(array: Array) -> bool:
    """Whether the rows are read or assembled only when they are asked for."""
    return not isinstance(array, namespace(array).ndarray)


def is_streamed(array: Array) -> bool:
    """Whether it is a `StreamedArray`, whose rows should be read only once, and in order."""
    return is_instance(array, "knngraph.formats.streamed", "StreamedArray")


def is_usable(array: Array, xp: Any) -> bool:
    """Whether the kernels for the module `xp` can read `array` where it is."""
    if not (isinstance(array, xp.ndarray) and array.dtype == native(array.dtype)):
        return False
    return bool(array.flags.c_contiguous and (xp is not np or array.flags.aligned))


def staged(array: Array) -> Array:
    """`array` on the host. A GPU array is copied to pinned memory, which is many times faster."""
    return array if namespace(array) is np else array.get(out=empty_pinned(array))


def empty_pinned(model: Array) -> Array:
    memory = namespace(model).cuda.alloc_pinned_memory(max(1, model.nbytes))
    return np.frombuffer(memory, model.dtype, model.size).reshape(model.shape)


def is_instance(value: object, module: str, *classes: str) -> bool:
    """`isinstance` for the classes of an optional library, without importing that library.

    If the library has not been imported yet, no value can be an instance of its classes.
    """
    loaded = sys.modules.get(module)
    return isinstance(value, tuple(getattr(loaded, name, ()) for name in classes))


def is_on_gpu(value: Any) -> bool:
    if is_instance(value, "torch", "Tensor"):
        return bool(value.is_cuda)
    if _is_cupy_sparse(value):
        return True
    # An Arrow array of lists raises an error if it is asked for its device.
    if hasattr(value, "__dlpack_device__") and not is_instance(value, "pyarrow", "Array"):
        cuda_device, cuda_managed = 2, 13  # DLPack's device types
        return value.__dlpack_device__()[0] in (cuda_device, cuda_managed)
    return hasattr(value, "__cuda_array_interface__")


def as_array(value: Any) -> Array:
    """A user's array as a CuPy array if it is on a GPU, and as a NumPy array otherwise.

    It is a view where that is possible. Types that NumPy lacks, such as bfloat16, become float32,
    which holds all their values. Sparse tensors and sparse CuPy matrices become dense.
    """
    cupy = _import_cupy() if is_on_gpu(value) else None
    if is_instance(value, "torch", "Tensor"):
        value = _plain_tensor(value)
    if cupy is None:
        array = np.asarray(value)
    elif _is_cupy_sparse(value):
        array = value.toarray()
    elif hasattr(value, "__dlpack__") and not isinstance(value, cupy.ndarray):
        array = cupy.from_dlpack(value)
    else:
        array = value if isinstance(value, cupy.ndarray) else cupy.asarray(value)
    is_foreign = array.dtype.type.__module__ == "ml_dtypes" and "complex" not in array.dtype.name
    return array.astype(np.float32) if is_foreign else array


def _is_cupy_sparse(value: object) -> bool:
    return is_instance(value, "cupyx.scipy.sparse", "spmatrix", "sparray")


def _import_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise InputError(
            f"an array on a GPU needs CuPy, which is missing ({error}). Install it with "
            "pip install 'knngraph[cu12]' for CUDA 12, or 'knngraph[cu13]' for CUDA 13. "
            "Or move the array to the CPU, as a tensor's .cpu() does."
        ) from error
    return cupy


def _plain_tensor(tensor: Any) -> Any:
    """The same values in a form that torch hands to NumPy or to CuPy."""
    torch = sys.modules["torch"]
    tensor = tensor.detach() if tensor.is_cuda else tensor.detach().cpu()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if tensor.is_floating_point() and tensor.dtype not in (torch.half, torch.float, torch.double):
        tensor = tensor.float()
    return tensor.to_dense().resolve_conj().resolve_neg()


def spans(total: int, size: int) -> Iterator[slice]:
    """Cut range(total) into slices of at most `size`."""
    size = max(1, size)
    return (slice(start, min(start + size, total)) for start in range(0, total, size))


def rows_by_label(labels: Array) -> list[Array]:
    """For each distinct label, in sorted order, its row numbers in ascending order. On the host."""
    _, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return np.split(np.argsort(codes, stable=True), np.cumsum(counts)[:-1])


def column(table: Array, index: int) -> Array:
    """`table[:, index]`, made contiguous. CuPy would compile more kernels for a strided array."""
    return namespace(table).ascontiguousarray(table[:, index])


def true_places(mask: Array) -> Array:
    """`flatnonzero`, on the mask's device."""
    xp = namespace(mask)
    if xp is np or mask.size > SMALL_MASK:
        return xp.flatnonzero(mask)
    return to_device(np.flatnonzero(mask.get()), xp)


# CuPy's any(), all(), count_nonzero() and bincount() each take seconds to compile a CUB kernel. The
# three functions below avoid that wait.


def count_true(mask: Array) -> int:
    if namespace(mask) is np or mask.size <= SMALL_MASK:
        return int(np.count_nonzero(to_host(mask)))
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
