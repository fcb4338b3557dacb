"""The mean row of each label, and of each codeword."""

import numpy as np

from knngraph.backends.cpu.loops import Workers, compiled, frozen
from knngraph.backends.cpu.simd import look_ahead
from knngraph.backends.protocol import CODEWORDS
from knngraph.data.arrays import Array

LISTS_A_TASK = 64
SUBSPACES_A_TASK = 16
"""Both sizes are small enough to give every thread work, even with few lists or columns."""


def means(workers: Workers, x: Array, rows: Array, labels: Array, centres: Array) -> Array:
    result, order = centres.copy(), np.argsort(labels, kind="stable")
    starts = labels[order].searchsorted(np.arange(len(centres) + 1))
    x, starts, rows = frozen(x), frozen(starts), frozen(rows[order])

    def task(part: slice) -> None:
        _average(x, starts[part.start :], rows, np.zeros(result[part].shape), result[part])

    workers.spread(task, len(centres), LISTS_A_TASK)
    return result


@compiled
def _average(x: Array, starts: Array, rows: Array, sums: Array, centres: Array) -> None:
    for index in range(len(centres)):
        members = rows[starts[index] : starts[index + 1]]
        for i in range(len(members)):
            look_ahead(x, members, i)
            row = x[members[i]]
            for column in range(len(row)):
                sums[index, column] += row[column]
        if len(members):
            for column in range(x.shape[1]):
                centres[index, column] = sums[index, column] / len(members)


def centre_codewords(workers: Workers, x: Array, codes: Array, codebook: Array) -> None:
    edges = np.arange(len(codebook) + 1) * x.shape[1] // len(codebook)

    def task(part: slice) -> None:
        sums = np.zeros(codebook[part].shape)
        counts = np.zeros((len(sums), CODEWORDS, 1))
        _sum_by_code(x, codes, edges, part.start, sums, counts)
        np.divide(sums, counts, out=codebook[part], where=counts > 0)

    workers.spread(task, len(codebook), SUBSPACES_A_TASK)


@compiled
def _sum_by_code(
    x: Array, codes: Array, edges: Array, first: int, sums: Array, counts: Array
) -> None:
    for row in range(len(x)):
        for i in range(len(sums)):
            code, start = codes[row, first + i], edges[first + i]
            counts[i, code, 0] += 1
            for offset in range(edges[first + i + 1] - start):
                sums[i, code, offset] += x[row, start + offset]
