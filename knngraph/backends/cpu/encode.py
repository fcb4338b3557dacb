"""Product quantization of residuals."""

import numpy as np

from knngraph.backends.cpu.loops import Workers, compiled, frozen
from knngraph.backends.cpu.simd import CODED_ROWS, aligned_zeros, least_words, look_ahead
from knngraph.backends.cpu.vectors import squared_gap
from knngraph.backends.protocol import Codes, Lists
from knngraph.data.arrays import Array

VALUES_A_TASK = 2**18
"""The residuals stay in cache while each subspace's codewords pass over them."""


def encode(workers: Workers, x: Array, lists: Lists, codebook: Array) -> Codes:
    m, total, d = len(codebook), len(lists.rows), x.shape[1]
    result = Codes(codebook, np.empty((total, m), np.uint8), np.empty(total, x.dtype))
    # Then |word|^2 - 2 word.x is a product with the last column added.
    squares = np.einsum("ijk,ijk->ij", codebook, codebook)
    words = frozen(np.dstack([-2 * codebook, squares]))
    owners = np.repeat(np.arange(len(lists)), np.diff(lists.starts))
    x, centres, rows = frozen(x), frozen(lists.centres), frozen(lists.rows)

    def task(part: slice) -> None:
        groups = -(-(part.stop - part.start) // CODED_ROWS)
        units = aligned_zeros((groups, d, CODED_ROWS), np.float32)
        _unit_residuals(x, rows[part], centres, owners[part], units, result.lengths[part])
        _nearest_words(units, words, np.empty(CODED_ROWS, np.uint8), result.codes[part])

    workers.spread(task, total, max(VALUES_A_TASK // d // CODED_ROWS, 1) * CODED_ROWS)
    return result


@compiled
def _unit_residuals(
    x: Array, rows: Array, centres: Array, owners: Array, units: Array, lengths: Array
) -> None:
    for i in range(len(rows)):
        look_ahead(x, rows, i)
        row, centre, group = x[rows[i]], centres[owners[i]], units[i // CODED_ROWS]
        lengths[i] = length = np.sqrt(squared_gap(row, centre))
        scale = 1 / length if length else 0.0
        for column in range(len(row)):
            group[column, i % CODED_ROWS] = (row[column] - centre[column]) * scale


@compiled
def _nearest_words(units: Array, words: Array, found: Array, codes: Array) -> None:
    d, m = units.shape[1], len(words)
    for subspace in range(m):
        for group in range(len(units)):
            least_words(units[group, subspace * d // m :], words[subspace], found)
            for i in range(min(CODED_ROWS, len(codes) - group * CODED_ROWS)):
                codes[group * CODED_ROWS + i, subspace] = found[i]
