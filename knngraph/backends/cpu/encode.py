"""Product quantization of residuals."""

import numpy as np

from knngraph.arrays import Array
from knngraph.backends.cpu.loops import Workers, compiled, frozen
from knngraph.backends.cpu.simd import aligned_zeros, look_ahead
from knngraph.backends.cpu.vectors import squared_gap
from knngraph.backends.protocol import CODEWORDS, Codes, Lists

VALUES_A_TASK = 2**17
"""The residuals stay in cache while each subspace's codewords pass over them."""


def encode(workers: Workers, x: Array, lists: Lists, codebook: Array) -> Codes:
    m, _, width = codebook.shape
    total = len(lists.rows)
    result = Codes(codebook, np.empty((total, m), np.uint8), np.empty(total, x.dtype))
    # Codewords along the last axis, and an even number of columns, suit the vector loop.
    words = aligned_zeros((m, width + width % 2, CODEWORDS), np.float32)
    words[:, :width] = codebook.transpose(0, 2, 1)
    owners = np.repeat(np.arange(len(lists)), np.diff(lists.starts))
    x, centres, rows = frozen(x), frozen(lists.centres), frozen(lists.rows)

    def task(part: slice) -> None:
        units = np.empty((part.stop - part.start, x.shape[1]), np.float32)
        _unit_residuals(x, rows[part], centres, owners[part], units, result.lengths[part])
        _nearest_words(units, words, aligned_zeros((CODEWORDS,), np.float32), result.codes[part])

    workers.spread(task, total, max(VALUES_A_TASK // x.shape[1], CODEWORDS))
    return result


@compiled
def _unit_residuals(
    x: Array, rows: Array, centres: Array, owners: Array, units: Array, lengths: Array
) -> None:
    for i in range(len(rows)):
        look_ahead(x, rows, i)
        row, centre = x[rows[i]], centres[owners[i]]
        lengths[i] = length = np.sqrt(squared_gap(row, centre))
        scale = 1 / length if length else 0.0
        for column in range(len(row)):
            units[i, column] = (row[column] - centre[column]) * scale


@compiled
def _nearest_words(units: Array, words: Array, partial: Array, codes: Array) -> None:
    d, m, zero = units.shape[1], len(words), np.float32(0)
    for subspace in range(m):
        first, last = subspace * d // m, (subspace + 1) * d // m
        tail = (last - first - 1) // 2 * 2
        xs, ys = words[subspace, tail], words[subspace, tail + 1]
        for i in range(len(units)):
            for column in range(tail):
                value, line = units[i, first + column], words[subspace, column]
                for word in range(CODEWORDS):
                    gap = value - line[word]
                    partial[word] = gap * gap + (partial[word] if column else zero)
            # The last two columns are fused with the search: the codeword's number replaces the
            # lowest bits of its squared distance, and one integer minimum finds both.
            x = units[i, first + tail]
            y = units[i, first + tail + 1] if first + tail + 1 < last else zero
            least = np.int32(0x7FFFFFFF)
            for word in range(CODEWORDS):
                across, up = x - xs[word], y - ys[word]
                square = np.float32(across * across + up * up + (partial[word] if tail else zero))
                least = min(least, np.int32(square.view(np.int32) & -CODEWORDS | word))
            codes[i, subspace] = least & CODEWORDS - 1
