"""Scales rows to length 1."""

import numpy as np

from knngraph.backends.cpu.loops import Workers, compiled, frozen
from knngraph.backends.cpu.vectors import dot
from knngraph.data.arrays import Array

VALUES_A_TASK = 2**20
"""About a millisecond of work, so that starting a task costs little beside it."""


def normalize(workers: Workers, x: Array, peaks: Array, out: Array) -> None:
    x, peaks = frozen(x), frozen(peaks)
    workers.spread(
        lambda part: _normalize(x[part], peaks[part], np.empty(x.shape[1]), out[part]),
        len(x),
        VALUES_A_TASK // x.shape[1],
    )


@compiled
def _normalize(x: Array, peaks: Array, scaled: Array, out: Array) -> None:
    for row in range(len(x)):
        peak = peaks[row] if peaks[row] else 1.0
        for column in range(len(scaled)):
            scaled[column] = x[row, column] / peak
        length = max(np.sqrt(dot(scaled, scaled)), 1.0)  # under 1 only for a zero row
        for column in range(len(scaled)):
            out[row, column] = scaled[column] / length
