"""Keeps the edges that have the fewest two-step detours."""

import numpy as np

from knngraph.backends.cpu.distinct import IDS_A_TASK, clean_ids
from knngraph.backends.cpu.loops import Workers, compiled, frozen
from knngraph.backends.cpu.simd import look_ahead
from knngraph.data.arrays import Array

ROWS_A_TASK = 4096
"""Each task clears a table with an entry for every row of the graph, so a task must be large."""
DROPPED = 2**14
"""The count of detours that marks an invalid edge. It exceeds that of any real edge."""


def prune(workers: Workers, graph: Array, degree: int, order: Array) -> Array:
    n, width = graph.shape
    edges, result = np.empty((n, width), np.int32), np.full((n, degree), -1, np.int32)

    def clean_rows(part: slice) -> None:
        edges[part] = clean_ids(graph[part], np.arange(part.start, part.stop), n)

    def prune_rows(part: slice) -> None:
        rows = frozen(order[part].astype(np.int32))
        detours = np.zeros((len(rows), width), np.int32)
        _count_detours(edges, rows, np.zeros(n + 1, np.uint16), np.empty(width, np.uint16), detours)
        ranked = np.sort(detours << 16 | np.arange(width, dtype=np.int32))[:, :degree]
        result[rows, :width] = edges[rows[:, None], ranked & 0xFFFF]

    workers.spread(clean_rows, n, IDS_A_TASK // width)
    workers.spread(prune_rows, len(order), ROWS_A_TASK)
    return result


@compiled
def _count_detours(edges: Array, rows: Array, columns: Array, hits: Array, detours: Array) -> None:
    """`columns[id + 1]` is the id's column in the current row, or 0 if the row lacks the id. That
    is unambiguous, because an edge in column 0 cannot have a detour."""
    width = edges.shape[1]
    for i in range(len(rows)):
        own = edges[rows[i]]
        for column in range(width):
            if own[column] < 0:
                detours[i, column] = DROPPED
            else:
                columns[own[column] + 1] = column
        for via in range(width - 1):
            if own[via] < 0:
                continue
            look_ahead(edges, own, via)
            onward, count = edges[own[via]], np.uint64(0)
            # The hits are collected without a branch, because the processor could not predict one.
            for step in range(width):
                hits[count] = column = columns[np.uint64(onward[step] + 1)]
                count += np.uint64(column > via)
            for hit in range(count):
                detours[i, hits[hit]] += 1
        for column in range(width):
            columns[own[column] + 1] = 0
