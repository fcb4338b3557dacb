"""The mean row of each list."""

import numpy as np

from knngraph.arrays import Array
from knngraph.backends.cpu.loops import Workers, compiled, frozen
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
        for row in members:
            for column in range(x.shape[1]):
                sums[index, column] += x[row, column]
        if len(members):
            for column in range(x.shape[1]):
                centres[index, column] = sums[index, column] / len(members)
