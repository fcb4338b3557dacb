"""Arithmetic on single rows. Sums are float64, where no square of a float32 underflows."""

import numpy as np

from knngraph.backends.cpu.loops import inlined, summing
from knngraph.data.arrays import Array

UNIT = 32767
"""The length of a narrowed vector: each column fits int16, and each dot product int32."""


@summing
def squared_gap(a: Array, b: Array) -> float:
    total = 0.0
    for column in range(len(a)):
        gap = np.float64(a[column] - b[column])
        total += gap * gap
    return total


@summing
def dot(a: Array, b: Array) -> float:
    total = 0.0
    for column in range(len(a)):
        total += np.float64(a[column]) * np.float64(b[column])
    return total


@inlined
def narrow(row: Array, centre: Array, out: Array) -> float:
    """Write `row - centre`, scaled to length UNIT and rounded, and return its true length."""
    length: float = np.sqrt(squared_gap(row, centre))
    scale = UNIT / length if length else 0.0
    for column in range(len(row)):
        out[column] = np.int32(np.rint((row[column] - centre[column]) * scale))
    return length
