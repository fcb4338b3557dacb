"""Exact distances to each query's candidates."""

import numpy as np

from knngraph.backends.cpu.distinct import clean_ids
from knngraph.backends.cpu.keys import EMPTY, make_key, split_keys
from knngraph.backends.cpu.loops import Workers, compiled, frozen, inlined
from knngraph.backends.cpu.simd import look_ahead
from knngraph.backends.cpu.vectors import dot, quick_squared_gap
from knngraph.backends.protocol import Refined
from knngraph.data.arrays import Array
from knngraph.data.metrics import Metric

CANDIDATES_A_TASK = 2**18
"""With this many candidates, a task's keys fit in the L2 cache while they are sorted."""
LEAST_DISTANCE = 2.0**-126


def refine(
    workers: Workers, queries: Array, rows: Array, base: Array, candidates: Array, k: int,
    metric: Metric, skip_own: bool,
) -> Refined:  # fmt: skip
    count, columns = candidates.shape
    result = Refined(
        np.empty((count, k), np.int32), np.empty((count, k), np.float32), np.empty(count, np.int32)
    )
    queries, rows, base = frozen(queries), frozen(rows), frozen(base)
    own = rows if skip_own else np.full(count, -1)

    def task(part: slice) -> None:
        ids = clean_ids(candidates[part], own[part], len(base))
        keys = np.full((len(ids), max(columns, k)), EMPTY)
        _measure(queries, rows[part], base, ids, metric.inner, metric.unit_rows, keys)
        ranked = np.sort(keys)
        split_keys(ranked, result.ids[part], result.distances[part])
        worst = np.minimum(ranked[:, k - 1 : k], EMPTY - 1)
        result.late[part] = (keys[:, -(-3 * columns // 4) :] <= worst).sum(1)

    workers.spread(task, count, CANDIDATES_A_TASK // max(columns, k, 16))
    return result


@compiled
def _measure(
    queries: Array, rows: Array, base: Array, ids: Array, inner: bool, unit_rows: bool, keys: Array
) -> None:
    for i in range(len(rows)):
        query = queries[rows[i]]
        for column in range(ids.shape[1]):
            look_ahead(base, ids.flat, i * ids.shape[1] + column)
            if ids[i, column] < 0:
                continue
            row = base[ids[i, column]]
            if inner:
                distance = -dot(query, row)
            else:
                square = quick_squared_gap(query, row)[0]
                distance = square / 2 if unit_rows else np.sqrt(square)
            if abs(distance) < LEAST_DISTANCE and (distance or (not inner and _differ(query, row))):
                distance = np.copysign(LEAST_DISTANCE, distance)
            keys[i, column] = make_key(distance, ids[i, column])


@inlined
def _differ(a: Array, b: Array) -> bool:
    """Compares the values themselves, because even a float64 square can underflow to 0."""
    differ = False
    for column in range(len(a)):
        differ |= a[column] != b[column]
    return differ
