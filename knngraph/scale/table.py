"""Gathers rows from a table that lies in pieces, on disk, in host memory or on the GPU."""

import functools
import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from knngraph.arrays import Array, count_true, namespace, spans, to_host

THREADS = min(16, os.cpu_count() or 1)
LEAST_TASK, MOST_TASK = 1 << 20, 8 << 20
"""In bytes. Threads take turns at the interpreter, so each gets few and large tasks."""
WORDS = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64, 16: np.complex128}


@functools.cache
def _threads(_process: int) -> ThreadPoolExecutor:
    """Kept, because starting them takes as long as a gather. A forked process needs its own."""
    return ThreadPoolExecutor(THREADS)


class Table:
    """`piece(i)` holds the rows from `bounds[i]` up to `bounds[i + 1]`."""

    def __init__(self, bounds: Sequence[int], piece: Callable[[int], Array]) -> None:
        self._bounds, self._piece = bounds, piece
        first = piece(0)
        self._row_shape, self._on_host = first.shape[1:], namespace(first) is np
        self.dtype = first.dtype.newbyteorder("=") if first.itemsize <= 8 else np.dtype(np.float64)

    @classmethod
    def of(cls, array: Array) -> "Table":
        return cls([0, len(array)], lambda _: array)

    def is_quick(self, rows: Array) -> bool:
        """Whether `rows` can be gathered without sorting them, which takes a second copy."""
        return len(self._bounds) == 2 or not count_true(rows[1:] < rows[:-1])

    def __getitem__(self, rows: Array) -> Array:
        """These rows, on the device that holds `rows`."""
        xp = namespace(rows)
        out = xp.empty((len(rows), *self._row_shape), self.dtype)
        if not self.is_quick(rows):
            order = xp.argsort(rows)
            out[order] = self[rows[order]]
            return out
        if self._on_host:
            rows = to_host(rows)
        cuts = [0, len(rows)]
        if len(self._bounds) > 2:
            cuts = rows.searchsorted(namespace(rows).asarray(self._bounds, rows.dtype)).tolist()
        step, cost = len(rows), max(64, out[:1].nbytes)  # a short row still takes a cache line
        if self._on_host:
            step = min(max(-(-step // THREADS), LEAST_TASK // cost), MOST_TASK // cost)
        tasks = [
            (piece, slice(start + span.start, start + span.stop))
            for piece, start in enumerate(cuts[:-1])
            for span in spans(cuts[piece + 1] - start, step)
        ]

        def fetch(task: tuple[int, slice]) -> None:
            piece, span = task
            _copy(self._piece(piece), rows[span] - self._bounds[piece], out[span])

        if self._on_host and len(rows) > step:
            list(_threads(os.getpid()).map(fetch, tasks))
        else:
            for task in tasks:
                fetch(task)
        return out


def staged(array: Array) -> Array:
    """On the host, and if from a GPU then in pinned memory, which fills many times faster."""
    if namespace(array) is np:
        return array
    import cupyx

    return array.get(out=cupyx.empty_pinned(array.shape, array.dtype))


def _copy(source: Array, rows: Array, out: Array) -> None:
    if namespace(source) is not np:
        if source.ndim == 2 and source.flags.c_contiguous:  # CuPy copies an element at a time
            word = WORDS[math.gcd(16, out[0].nbytes, source.data.ptr, out.data.ptr)]
            source, out = source.view(word), out.view(word)
        source.take(rows, axis=0, out=out)
    elif namespace(out) is not np:
        import cupyx

        with out.device:
            pinned = cupyx.empty_pinned(out.shape, out.dtype)
            _copy(source, rows, pinned)
            out.set(pinned)
            namespace(out).cuda.get_current_stream().synchronize()
    elif source.flags.c_contiguous and source.flags.aligned and source.dtype == out.dtype:
        source.take(rows, axis=0, out=out, mode="clip")  # in any other case it copies all of source
    else:
        out[...] = source[rows]
