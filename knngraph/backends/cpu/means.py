"""The mean row of each list."""

import numpy as np

from knngraph.arrays import Array
from knngraph.backends.cpu.loops import Workers, compiled, frozen
from knngraph.backends.cpu.simd import look_ahead
from knngraph.backends.protocol import Lists

LISTS_A_TASK = 64


def means(workers: Workers, x: Array, lists: Lists) -> Array:
    result = lists.centres.copy()
    x, starts, rows = frozen(x), frozen(lists.starts), frozen(lists.rows)

    def task(part: slice) -> None:
        _average(x, starts[part.start :], rows, np.zeros(result[part].shape), result[part])

    workers.spread(task, len(lists), LISTS_A_TASK)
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
