"""The check that every build runs on its own result, on the device that holds it."""

import numpy as np

from knngraph.arrays import Array, namespace, spans
from knngraph.checks.edges import BLOCK_EDGES, disorder, in_range, repeats
from knngraph.checks.links import Links

ROW_CHECKS = ("out_of_range", "self_edge", "repeated_id", "bad_distance", "unsorted")


def count_faults(neighbors: Array, distances: Array, entry_point: int | None) -> dict[str, int]:
    """How many entries fail each check, and how many rows the entry point cannot reach."""
    if namespace(neighbors) is np:
        count_entries, count_reached = _count_entries, _count_reached
    else:
        from knngraph.checks import structure_gpu

        count_entries, count_reached = structure_gpu.count_entries, structure_gpu.count_reached
    faults = dict(zip(ROW_CHECKS, count_entries(neighbors, distances), strict=True))
    if entry_point is not None:
        n = len(neighbors)
        reached = count_reached(neighbors, entry_point) if 0 <= entry_point < n else 0
        faults["unreachable"] = n - reached
    return faults


def count_in_rows(ids: Array, stored: Array, first_row: int, n: int) -> list[int]:
    """How many entries fail each of `ROW_CHECKS`, in a run of an n-row graph's rows on the host."""
    own = np.arange(first_row, first_row + len(ids), dtype=np.int32)[:, None]
    marks = (
        ~in_range(ids, n),
        ids == own,
        repeats(ids, n),
        ~np.isfinite(stored),
        disorder(ids, stored),
    )
    return [int(np.count_nonzero(mark)) for mark in marks]


def _count_entries(neighbors: Array, distances: Array) -> list[int]:
    n, degree = neighbors.shape
    counts = np.zeros(len(ROW_CHECKS), np.int64)
    for rows in spans(n, BLOCK_EDGES // degree):
        counts += count_in_rows(neighbors[rows], distances[rows], rows.start, n)
    return [int(count) for count in counts]


def _count_reached(neighbors: Array, entry_point: int) -> int:
    return int(np.count_nonzero(Links(len(neighbors), neighbors).reach(np.array([entry_point]))))
