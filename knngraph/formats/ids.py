"""Ids that were saved as floats, as MATLAB, R and `np.loadtxt` leave them."""

import numpy as np

from knngraph.data.arrays import Array, namespace, spans, to_device, to_host
from knngraph.formats.lazy import LazyArray

BLOCK_VALUES = 1 << 20
NO_ID = -1
BEYOND_ANY_ID = 2.0**62


def as_ids(array: Array) -> Array | None:
    """The matrix as integer ids, or None if it holds anything but whole numbers.

    A matrix of integers is returned as it is. Among floats, NaN and infinity are fillers and
    become -1, which no row has. A matrix that is read from a file stays there, as a `LazyArray`.
    """
    if array.dtype.kind in "iu":
        return array
    if array.dtype.kind != "f" or len(array.shape) != 2:
        return None
    blocks = list(spans(len(array), BLOCK_VALUES // max(1, array.shape[1])))
    has_ids = False
    for rows in blocks:
        values = to_host(array[rows])
        finite = values[np.isfinite(values)]
        if (finite != np.rint(finite)).any():
            return None
        has_ids |= finite.size > 0
    if not has_ids:
        return None
    if isinstance(array, np.memmap | LazyArray):
        return LazyArray(array.shape, np.int64, lambda rows: _as_integers(array[rows]))
    ids = np.empty(array.shape, np.int64)
    for rows in blocks:
        ids[rows] = _as_integers(array[rows])
    return to_device(ids, namespace(array))


def _as_integers(block: Array) -> Array:
    # What a cast makes of NaN or of a huge float depends on the processor, and may be a valid id.
    values = to_host(block).astype(np.float64)
    values[~np.isfinite(values)] = NO_ID
    return values.clip(-BEYOND_ANY_ID, BEYOND_ANY_ID).astype(np.int64)
