"""Pruning by distance: a row drops a candidate if a neighbour that it has kept is nearer to it."""

import numpy as np

from knngraph.backends.cpu.distinct import clean_ids
from knngraph.backends.cpu.keys import EMPTY, NO_ID, key_score, make_key
from knngraph.backends.cpu.loops import Workers, compiled, frozen, inlined
from knngraph.backends.cpu.simd import look_ahead
from knngraph.backends.cpu.vectors import quick_squared_gap
from knngraph.backends.protocol import Pruned
from knngraph.data.arrays import Array

ROWS_A_TASK = 1024


def prune_by_distance(
    workers: Workers, x: Array, rows: Array, candidates: Array, degree: int, slack: float,
    sparse: bool,
) -> Pruned:  # fmt: skip
    result = Pruned(np.full((len(rows), degree), -1, np.int32), np.empty(len(rows), np.float32))
    x, rows = frozen(x), frozen(rows)

    def task(part: slice) -> None:
        ids = clean_ids(candidates[part], rows[part], len(x))
        keys = np.empty(ids.shape[1] + 1, np.int64)
        _prune(x, rows[part], ids, slack, sparse, keys, result.ids[part], result.least[part])

    workers.spread(task, len(rows), ROWS_A_TASK)
    return result


@compiled
def _prune(
    x: Array, rows: Array, ids: Array, slack: float, sparse: bool, keys: Array, kept: Array,
    least: Array,
) -> None:  # fmt: skip
    for i in range(len(rows)):
        count, keys[0] = 0, EMPTY
        for column in range(ids.shape[1]):
            look_ahead(x, ids.flat, i * ids.shape[1] + column)
            if ids[i, column] >= 0:
                square = quick_squared_gap(x[rows[i]], x[ids[i, column]])[0]
                insert_key(keys, count, make_key(square, ids[i, column]))
                count += 1
        least[i], most = key_score(keys[0]), kept.shape[1]
        if sparse:
            most = _select(x, keys[:count], 1.0, kept[i])
        kept[i, _select(x, keys[:count], slack, kept[i, :most]) :] = -1


@inlined
def insert_key(keys: Array, place: int, key: int) -> int:
    """Put `key` in order among `keys[:place]`, overwriting `keys[place]`. Returns its place."""
    while place and keys[place - 1] > key:
        keys[place] = keys[place - 1]
        place -= 1
    keys[place] = key
    return place


@compiled
def _select(x: Array, keys: Array, slack: float, kept: Array) -> int:
    """Writes the unoccluded candidates to the start of `kept`, and returns their count."""
    count = 0
    for key in keys:
        if count == len(kept):
            break
        candidate, own = x[key & NO_ID], key_score(key)
        for nearer in kept[:count]:
            if slack * quick_squared_gap(x[nearer], candidate)[0] < own:
                break
        else:
            kept[count] = key & NO_ID
            count += 1
    return count
