"""Each row's incoming edges."""

import numpy as np

from knngraph.backends.cpu.loops import Workers, compiled, frozen
from knngraph.data.arrays import Array


def reverse(workers: Workers, graph: Array) -> Array:
    result = np.full(graph.shape, -1, np.int32)
    by_column = frozen(graph.T)

    def task(part: slice) -> None:
        _collect(by_column, part.start, np.zeros(part.stop - part.start, np.int32), result[part])

    workers.spread(task, len(graph), len(graph))
    return result


@compiled
def _collect(by_column: Array, first: int, counts: Array, incoming: Array) -> None:
    """Each thread reads every edge, in order, and keeps those that end in its own rows."""
    for column in range(len(by_column)):
        for source in range(by_column.shape[1]):
            target = by_column[column, source] - first
            if 0 <= target < len(counts) and counts[target] < incoming.shape[1]:
                incoming[target, counts[target]] = source
                counts[target] += 1
