"""Removes invalid and repeated ids from tables. The compiled loops do not check their indices, so
ids that may be invalid must pass through here first."""

import numpy as np

from knngraph.backends.cpu.loops import Workers, compiled, frozen
from knngraph.data.arrays import Array

IDS_A_TASK = 2**18
"""With this many ids, a task's tables fit in the L2 cache."""


def clean_ids(table: Array, own: Array, n: int) -> Array:
    """An int32 copy of `table` with -1 in place of each id that is outside [0, n), repeats an
    earlier id of its row, or equals `own[row]`."""
    cleaned = np.empty(table.shape, np.int32)
    seen = np.full(16 << table.shape[1].bit_length(), -1)
    _clean_ids(frozen(table.astype(np.int64)), frozen(own.astype(np.int64)), n, seen, cleaned)
    return cleaned


def first_distinct(workers: Workers, table: Array, rows: Array, n: int, degree: int) -> Array:
    result = np.full((len(table), degree), -1, np.int32)

    def task(part: slice) -> None:
        _close_gaps(clean_ids(table[part], rows[part], n), result[part])

    workers.spread(task, len(table), IDS_A_TASK // max(1, table.shape[1]))
    return result


@compiled
def _clean_ids(table: Array, own: Array, n: int, seen: Array, cleaned: Array) -> None:
    """`seen` is a hash set of (row, id) pairs. A slot that holds another row's entry counts as
    free, so the set never has to be cleared."""
    last = len(seen) - 1
    for row in range(len(table)):
        for column in range(table.shape[1]):
            candidate = table[row, column]
            cleaned[row, column] = -1
            if 0 <= candidate < n and candidate != own[row]:
                entry, slot = row << 32 | candidate, candidate * 0x9E3779B1 >> 15 & last
                while seen[slot] >> 32 == row and seen[slot] != entry:
                    slot = slot + 1 & last
                if seen[slot] != entry:
                    seen[slot], cleaned[row, column] = entry, candidate


@compiled
def _close_gaps(cleaned: Array, result: Array) -> None:
    for row in range(len(cleaned)):
        count = 0
        for candidate in cleaned[row]:
            if count == result.shape[1]:
                break
            result[row, count] = candidate
            count += candidate >= 0
