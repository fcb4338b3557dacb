"""The CPU scan: a batch of queries goes through its lists one by one, keeping the best rows."""

import numpy as np

from knngraph.backends.cpu.keys import EMPTY, NO_ID, join_keys, key_score, make_key
from knngraph.backends.cpu.loops import Workers, compiled, frozen, inlined
from knngraph.backends.cpu.packing import NarrowedLists
from knngraph.backends.cpu.shortlist import Shortlists, append, empty_shortlists
from knngraph.backends.cpu.simd import look_ahead
from knngraph.backends.cpu.tile_scan import scan_tiles
from knngraph.backends.cpu.vectors import dot, quick_squared_gap
from knngraph.backends.protocol import Candidates, DirectLists, PackedLists
from knngraph.data.arrays import Array

QUERIES_A_TASK = 1024
BYTES_A_TASK = 2**25
"""The more queries a task has, the more of them share each list that it reads. Beyond
QUERIES_A_TASK that gains little, and smaller tasks balance the threads better. BYTES_A_TASK limits
the memory of each thread."""
WAVES = (1, 8)
"""The probe columns at which a new pass over the lists starts. Every query's nearest lists are
scanned first, because they lower its bar (see `shortlist.py`) the most."""


def scan(
    workers: Workers, queries: Array, rows: Array, packed: PackedLists, probes: Array, keep: int,
    inner: bool, ceilings: Array | None,
) -> Candidates:  # fmt: skip
    assert isinstance(packed, NarrowedLists | DirectLists)
    found = Candidates(
        np.empty((len(rows), keep), np.int32), np.empty((len(rows), keep), np.float32)
    )
    starts, members = frozen(packed.lists.starts), frozen(packed.lists.rows)
    queries, rows, probes = frozen(queries), frozen(rows), frozen(probes)

    def task(part: slice) -> None:
        best = empty_shortlists(part.stop - part.start, keep)
        if ceilings is not None:
            best.bars[:] = join_keys(np.full(len(best.bars), -1, np.int32), ceilings[part])
        ordered = np.empty((2, probes[part].size), np.int32)
        places = np.zeros((len(WAVES) + 1, len(packed.lists) + 1), np.int64)
        count = _order_probes(probes[part], places, *ordered)
        batch = queries, rows[part], ordered[0, :count], ordered[1, :count]
        if isinstance(packed, NarrowedLists):
            scan_tiles(*batch, packed, inner, best)
        else:
            _scan_rows(*batch, frozen(packed.x), starts, members, inner, best)
        _clear_unused(best)
        best.keys.sort()
        _name_rows(best.keys, members, found.ids[part], found.scores[part])

    per_query = 24 * keep + 8 * probes.shape[1]
    workers.spread(task, len(rows), min(QUERIES_A_TASK, BYTES_A_TASK // per_query))
    return found


@compiled
def _order_probes(probes: Array, places: Array, probed: Array, probing: Array) -> int:
    """Sorts the probes by (wave, list, query) into `probed` and `probing`. Returns their number.

    This is a counting sort. `places` must hold a zero for each wave and list, with one extra list
    for the probe -1.
    """
    for query in range(len(probes)):
        for column in range(probes.shape[1]):
            places[_wave(column), probes[query, column]] += 1
    total = 0
    for wave in range(len(places)):
        for index in range(places.shape[1] - 1):
            count = places[wave, index]
            places[wave, index] = total
            total += count
    for query in range(len(probes)):
        for column in range(probes.shape[1]):
            index = probes[query, column]
            if index >= 0:
                place = places[_wave(column), index]
                probed[place], probing[place] = index, query
                places[_wave(column), index] += 1
    return total


@inlined
def _wave(column: int) -> int:
    return (column >= WAVES[0]) + (column >= WAVES[1])


@compiled
def _clear_unused(best: Shortlists) -> None:
    for query in range(len(best.keys)):
        for column in range(best.counts[query], best.keys.shape[1]):
            best.keys[query, column] = EMPTY


@compiled
def _name_rows(keys: Array, members: Array, ids: Array, scores: Array) -> None:
    for query in range(len(ids)):
        for column in range(ids.shape[1]):
            key = keys[query, column]
            ids[query, column] = -1 if key == EMPTY else members[key & NO_ID]
            scores[query, column] = key_score(key)


@compiled
def _scan_rows(
    queries: Array, rows: Array, probed: Array, probing: Array, x: Array, starts: Array,
    members: Array, inner: bool, best: Shortlists,
) -> None:  # fmt: skip
    for probe in range(len(probed)):
        i = probing[probe]
        query, count, bar = queries[rows[i]], best.counts[i], best.bars[i]
        for position in range(starts[probed[probe]], starts[probed[probe] + 1]):
            look_ahead(x, members, position)
            row = x[members[position]]
            score = -dot(query, row) if inner else np.sqrt(quick_squared_gap(query, row)[0])
            key = make_key(score, position)
            if key < bar:
                count, bar = append(best.keys[i], count, bar, best.keep, key)
        best.counts[i], best.bars[i] = count, bar
