"""Each query's best keys so far: an unsorted buffer, and a bar that a key must be under."""

from typing import NamedTuple

import numpy as np

from knngraph.arrays import Array
from knngraph.backends.cpu.keys import EMPTY
from knngraph.backends.cpu.loops import inlined


class Shortlists(NamedTuple):
    keys: Array
    counts: Array
    bars: Array
    keep: int


def empty_shortlists(queries: int, keep: int) -> Shortlists:
    keys = np.full((queries, 2 * keep + 6), EMPTY)
    return Shortlists(keys, np.zeros(queries, np.int64), np.full(queries, EMPTY), keep)


@inlined
def offer(best: Shortlists, query: int, key: int) -> None:
    count = best.counts[query]
    best.keys[query, count] = key
    count += key < best.bars[query]
    best.counts[query] = count
    if count == best.keys.shape[1]:
        _thin(best, query)


@inlined
def _thin(best: Shortlists, query: int) -> None:
    """Lower the bar until little more than `keep` keys are left.

    Bisection counts in vector registers, which beats a heap's unpredictable branches.
    """
    keys = best.keys[query]
    low, high = EMPTY, -EMPTY
    for i in range(len(keys)):
        low, high = min(low, keys[i]), max(high, keys[i])
    while True:
        bar = (low >> 1) + (high >> 1) + 1
        under = 0
        for i in range(len(keys)):
            under += keys[i] < bar
        if under < best.keep:
            low = bar
        elif under > best.keep + best.keep // 8 + 2:
            high = bar
        else:
            break
    count = 0
    for i in range(len(keys)):
        key = keys[i]
        keys[count] = key
        count += key < bar
    best.counts[query], best.bars[query] = count, bar
