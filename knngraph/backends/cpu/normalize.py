"""Scales rows to length 1."""

import numpy as np

from knngraph.backends.cpu.loops import Workers, compiled, frozen
from knngraph.backends.cpu.vectors import dot
from knngraph.data.arrays import Array

VALUES_A_TASK = 2**20
"""About a millisecond of work, so that starting a task costs little beside it."""


def normalize(workers: Workers, x: Array, out: Array) -> None:
    x = frozen(x)
    workers.spread(
        lambda part: _normalize(x[part], np.empty(x.shape[1]), out[part]),
        len(x),
        VALUES_A_TASK // x.shape[1],
    )


@compiled
def _normalize(x: Array, scaled: Array, out: Array) -> None:
    for row in range(len(x)):
        # The row is first divided by its largest magnitude, so that no square overflows or
        # vanishes. Magnitudes are compared as integers, because that loop can be vectorized.
        peak_bits = np.int64(0)
        for column in range(len(scaled)):
            peak_bits = max(peak_bits, np.float64(x[row, column]).view(np.int64) & 2**63 - 1)
        peak = np.int64(peak_bits).view(np.float64) if peak_bits else 1.0
        for column in range(len(scaled)):
            scaled[column] = x[row, column] / peak
        length = max(np.sqrt(dot(scaled, scaled)), 1.0)  # under 1 only for a zero row
        for column in range(len(scaled)):
            out[row, column] = scaled[column] / length
