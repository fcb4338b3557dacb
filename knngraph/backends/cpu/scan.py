"""The scan: a batch of queries goes through its lists one by one, and keeps its best rows."""

import numpy as np

from knngraph.backends.cpu.keys import EMPTY, join_keys, make_key, split_keys
from knngraph.backends.cpu.loops import Workers, compiled, frozen
from knngraph.backends.cpu.packing import Int16Lists
from knngraph.backends.cpu.shortlist import Shortlists, empty_shortlists, offer
from knngraph.backends.cpu.simd import look_ahead
from knngraph.backends.cpu.tile_scan import scan_tiles
from knngraph.backends.cpu.vectors import dot, squared_gap
from knngraph.backends.protocol import Candidates, DirectLists, PackedLists
from knngraph.data.arrays import Array

QUERIES_A_TASK = 8192
BYTES_A_TASK = 2**25
"""The more queries a task has, the more of them share each list that it reads. These two limits
bound the memory of each thread."""
WAVES = (1, 8)
"""Probe columns at which a new round of the lists starts. Near lists first lower the bar early."""


def scan(
    workers: Workers, queries: Array, rows: Array, packed: PackedLists, probes: Array, keep: int,
    inner: bool, ceilings: Array | None,
) -> Candidates:  # fmt: skip
    assert isinstance(packed, Int16Lists | DirectLists)
    found = Candidates(
        np.empty((len(rows), keep), np.int32), np.empty((len(rows), keep), np.float32)
    )
    starts, members = frozen(packed.lists.starts), frozen(packed.lists.rows)

    def task(part: slice) -> None:
        batch = frozen(queries.take(rows[part], axis=0))  # together, they span few memory pages
        best = empty_shortlists(len(batch), keep)
        if ceilings is not None:
            best.bars[:] = join_keys(np.full(len(batch), -1, np.int32), ceilings[part])
        ordered = _order_probes(probes[part])
        if isinstance(packed, Int16Lists):
            scan_tiles(batch, *ordered, packed, inner, best)
        else:
            _scan_rows(batch, *ordered, frozen(packed.x), starts, members, inner, best)
        best.keys[np.arange(best.keys.shape[1]) >= best.counts[:, None]] = EMPTY
        best.keys.sort()
        split_keys(best.keys, found.ids[part], found.scores[part])
        _name_rows(found.ids[part].ravel(), members)

    per_query = queries.shape[1] * queries.itemsize + 24 * (keep + probes.shape[1])
    workers.spread(task, len(rows), min(QUERIES_A_TASK, BYTES_A_TASK // per_query))
    return found


def _order_probes(probes: Array) -> tuple[Array, Array]:
    """The list and the query of each probe, ordered by (wave, list, query)."""
    waves = np.searchsorted(WAVES, np.arange(probes.shape[1]), side="right")
    keys = (waves << 56 | probes.astype(np.int64) << 24 | np.arange(len(probes))[:, None]).ravel()
    keys.sort()
    keys = keys[np.searchsorted(keys, 0) :]  # a probe of -1 makes the whole key negative
    return keys >> 24 & 0xFFFFFFFF, keys & 0xFFFFFF


@compiled
def _name_rows(positions: Array, members: Array) -> None:
    for i in range(len(positions)):
        if positions[i] >= 0:
            positions[i] = members[positions[i]]


@compiled
def _scan_rows(
    queries: Array, probed: Array, probing: Array, x: Array, starts: Array, members: Array,
    inner: bool, best: Shortlists,
) -> None:  # fmt: skip
    for probe in range(len(probed)):
        i = probing[probe]
        query, count, bar = queries[i], best.counts[i], best.bars[i]
        for position in range(starts[probed[probe]], starts[probed[probe] + 1]):
            look_ahead(x, members, position)
            row = x[members[position]]
            score = -dot(query, row) if inner else np.sqrt(squared_gap(query, row))
            count, bar = offer(best.keys[i], count, bar, best.keep, make_key(score, position))
        best.counts[i], best.bars[i] = count, bar
