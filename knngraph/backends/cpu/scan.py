"""The scan: a batch of queries visits its lists, one list at a time, and keeps its best rows."""

import numpy as np

from knngraph.backends.cpu.keys import EMPTY, join_keys, make_key, split_keys
from knngraph.backends.cpu.loops import Workers, compiled, frozen
from knngraph.backends.cpu.panels import RowPanel, TiledPanel
from knngraph.backends.cpu.shortlist import Shortlists, empty_shortlists, offer
from knngraph.backends.cpu.simd import look_ahead
from knngraph.backends.cpu.tile_scan import scan_tiles
from knngraph.backends.cpu.vectors import dot, squared_gap
from knngraph.backends.protocol import Found, Panel
from knngraph.data.arrays import Array

QUERIES_A_TASK = 8192
BYTES_A_TASK = 2**25
WAVES = (1, 8)
"""Probe columns at which a new round of the lists starts. Near lists first lower the bar early."""


def scan(
    workers: Workers, queries: Array, rows: Array, panel: Panel, probes: Array, keep: int,
    inner: bool, ceilings: Array | None,
) -> Found:  # fmt: skip
    assert isinstance(panel, TiledPanel | RowPanel)
    found = Found(np.empty((len(rows), keep), np.int32), np.empty((len(rows), keep), np.float32))
    starts, members = frozen(panel.lists.starts), frozen(panel.lists.rows)

    def task(part: slice) -> None:
        batch = frozen(queries.take(rows[part], axis=0))  # together, they span few memory pages
        best = empty_shortlists(len(batch), keep)
        if ceilings is not None:
            best.bars[:] = join_keys(np.full(len(batch), -1, np.int32), ceilings[part])
        visits = _plan_visits(probes[part])
        if isinstance(panel, TiledPanel):
            scan_tiles(batch, *visits, panel, inner, best)
        else:
            _scan_rows(batch, *visits, frozen(panel.x), starts, members, inner, best)
        best.keys[np.arange(best.keys.shape[1]) >= best.counts[:, None]] = EMPTY
        best.keys.sort()
        split_keys(best.keys, found.ids[part], found.scores[part])
        _name_rows(found.ids[part].ravel(), members)

    per_query = queries.shape[1] * queries.itemsize + 24 * (keep + probes.shape[1])
    workers.spread(task, len(rows), min(QUERIES_A_TASK, BYTES_A_TASK // per_query))
    return found


def _plan_visits(probes: Array) -> tuple[Array, Array]:
    """The list and the query of each probe, ordered by (wave, list, query)."""
    waves = np.searchsorted(WAVES, np.arange(probes.shape[1]), side="right")
    visits = (waves << 56 | probes.astype(np.int64) << 24 | np.arange(len(probes))[:, None]).ravel()
    visits.sort()
    visits = visits[np.searchsorted(visits, 0) :]  # a probe of -1 makes the whole key negative
    return visits >> 24 & 0xFFFFFFFF, visits & 0xFFFFFF


@compiled
def _name_rows(positions: Array, members: Array) -> None:
    for i in range(len(positions)):
        if positions[i] >= 0:
            positions[i] = members[positions[i]]


@compiled
def _scan_rows(
    queries: Array, visited: Array, visitors: Array, x: Array, starts: Array, members: Array,
    inner: bool, best: Shortlists,
) -> None:  # fmt: skip
    for visit in range(len(visited)):
        i = visitors[visit]
        query, count, bar = queries[i], best.counts[i], best.bars[i]
        for position in range(starts[visited[visit]], starts[visited[visit] + 1]):
            look_ahead(x, members, position)
            row = x[members[position]]
            score = -dot(query, row) if inner else np.sqrt(squared_gap(query, row))
            count, bar = offer(best.keys[i], count, bar, best.keep, make_key(score, position))
        best.counts[i], best.bars[i] = count, bar
