"""Works through arrays that may be larger than memory, a block at a time."""

import math
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from knngraph.data.arrays import Array, namespace, spans, to_host
from knngraph.formats.lazy import LazyArray

Block = TypeVar("Block")
Result = TypeVar("Result")

MOST_THREADS = 8
"""Each thread holds a block, so this bounds the memory."""


def each_block(work: Callable[[Block], Result], blocks: Iterable[Block]) -> list[Result]:
    with ThreadPoolExecutor(min(MOST_THREADS, os.cpu_count() or 1)) as pool:
        return list(pool.map(work, blocks))


def on_host(array: Array, most_bytes: int) -> Array:
    """A matrix that gives NumPy rows. Picking rows of a compressed file or of a GPU array is
    slow, so one of up to `most_bytes` is copied."""
    if isinstance(array, np.ndarray):
        return np.asarray(array)
    if math.prod(array.shape) * array.dtype.itemsize <= most_bytes:
        copy = np.empty(array.shape, array.dtype)
        for rows in spans(len(array), (1 << 22) // array.shape[1]):
            copy[rows] = to_host(array[rows])
        return copy
    if namespace(array) is np:
        return array
    return LazyArray(array.shape, array.dtype, lambda rows: to_host(array[rows]))
