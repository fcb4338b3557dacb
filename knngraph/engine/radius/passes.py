"""Chooses the lists that each query probes in a search within a radius.

A query ranks its nearest lists, and probes those that may hold a match. If even the farthest
ranked list may hold a match, an unranked one may too. The query's probes are then not *complete*,
and it takes part in a further *pass*, which ranks more lists.
"""

from collections.abc import Iterator

import numpy as np

from knngraph.data.arrays import Array, column, true_places
from knngraph.data.conversion import FLOAT32_MAX
from knngraph.engine import skipping
from knngraph.engine.centres import region_length
from knngraph.engine.index import Index
from knngraph.engine.radius.params import RadiusParams
from knngraph.engine.search import GROWTH
from knngraph.engine.space import ROUNDING, Space
from knngraph.progress import Progress

QUICKLY_RANKED = 256
"""A later pass may rank up to this many lists for each query, if its tables are then no larger than
those of the pass before. That usually saves a further pass."""
MOST_RANKED = 4096
"""Ranking more lists than this is slow, so a query that needs more probes every list."""
ENTRY_BYTES, SPARE_ENTRIES = 24, 32
"""A batch's tables take ENTRY_BYTES for each probe or candidate of a query. A batch of probes also
leaves room for SPARE_ENTRIES candidates."""


class Passes:
    def __init__(
        self, index: Index, queries: Space, rows: Array, params: RadiusParams, ceiling: float,
        progress: Progress,
    ) -> None:  # fmt: skip
        """`rows` are the queries to search. No match has a score above `ceiling`."""
        self._index, self._queries, self._rows, self._params = index, queries, rows, params
        self._ceiling, self._progress = ceiling, progress
        self._backend, self._xp = index.base.backend, queries.xp
        self._is_pending = self._xp.full(len(queries), True)
        self._has_cancelled = False

    def repeat(self, rows: Array) -> None:
        """Include these queries in the next pass, even if their probes were complete."""
        self._backend.put(self._is_pending, rows, self._xp.full(len(rows), True))

    def cancel(self, rows: Array) -> None:
        """Leave these queries out of all further passes."""
        self._backend.put(self._is_pending, rows, self._xp.zeros(len(rows), np.bool_))
        self._has_cancelled = True

    def complete(self) -> Iterator[tuple[Array, Array]]:
        """Yields the queries whose probes are complete, in batches, with those probes."""
        take = self._backend.take
        for rows, (probes, is_complete) in self._batches():
            if len(done := true_places(is_complete)) < len(rows):
                rows, probes = take(rows, done), take(probes, done)
            yield rows, probes

    def so_far(self) -> Iterator[tuple[Array, Array]]:
        """Yields every batch of every pass, so a query may come again with more probes."""
        return ((rows, found.probes) for rows, found in self._batches())

    def _batches(self) -> Iterator[tuple[Array, skipping.Reachable]]:
        rows = self._pending(self._rows) if self._has_cancelled else self._rows
        lists, progress = len(self._index.lists), self._progress
        count = self._first_count(len(rows))
        while len(rows):
            for batch in batches(self._queries, len(rows), (count or lists) + SPARE_ENTRIES):
                found = self._probes(some := rows[batch], count)
                self._backend.put(self._is_pending, some, ~found.is_complete)
                yield some, found
                progress.advance(len(some))
            entries, rows, progress = count * len(rows), self._pending(rows), Progress()
            affordable = min(entries // max(len(rows), 1), QUICKLY_RANKED)
            count = min(max(GROWTH * count, affordable), lists)
            if count > MOST_RANKED:
                count = 0  # The queries rank no list, and probe them all.

    def _pending(self, rows: Array) -> Array:
        take = self._backend.take
        return take(rows, true_places(take(self._is_pending, rows)))

    def _first_count(self, queries: int) -> int:
        """How many lists each query ranks. With 0 it probes every list."""
        if not self._params.is_exact:
            return min(self._params.ranked, len(self._index.lists))
        if not skipping.is_large(self._index, queries):
            return 0
        return min(skipping.first_count(self._index, self._queries), MOST_RANKED)

    def _probes(self, rows: Array, count: int) -> skipping.Reachable:
        index, queries, params, lists = self._index, self._queries, self._params, self._index.lists
        if not count:
            return skipping.Reachable(index.every_list(len(rows)), self._xp.full(len(rows), True))
        table = index.centre_table(queries, params.regional and count <= region_length(len(lists)))
        ranked = table.nearest(queries.x, rows, count)
        if params.margin is None:
            ceilings = self._xp.full(len(rows), self._ceiling, np.float32)
            return skipping.reachable(index, ranked, ceilings)
        limits = probe_limits(column(ranked.scores, 0), params.margin)
        own = index.own_lists(queries, rows, ranked)
        probes = self._backend.choose_probes(ranked, limits, own, count)
        is_complete = (column(ranked.scores, -1) > limits) | (count == len(lists))
        return skipping.Reachable(probes, is_complete)


def batches(queries: Space, count: int, entries: int) -> list[slice]:
    """Cuts `count` queries into equal batches that fit in memory. Each needs `entries` entries."""
    return queries.equal_batches(count, ENTRY_BYTES * entries)


def probe_limits(nearest: Array, margin: float) -> Array:
    """How far away a probed centre may be, given each query's distance from the nearest."""
    with np.errstate(over="ignore"):
        return (nearest + min(margin, FLOAT32_MAX)) * (1 + ROUNDING)
