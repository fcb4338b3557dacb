"""Scans the lists near each query for its matches, however many it has.

The scan's scores are lower bounds on the distances, so it misses no match in a probed list. The
refine then computes the true distances, and only those are compared with the radius.

A scan keeps a fixed number of candidates. A query that fills all those places is *crowded*, and may
have more matches than the scan returned.

A search may begin with a *screen*, which is a scan of the leading columns alone (see `screen.py`).
Only the queries that are crowded there get a scan of all the columns.
"""

from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np

from knngraph.data.arrays import Array, column, count_true, to_device, to_host, true_places
from knngraph.data.conversion import FLOAT32_MAX, unfit_error
from knngraph.engine.index import Index
from knngraph.engine.radius.matches import Matches
from knngraph.engine.radius.params import RadiusParams
from knngraph.engine.radius.passes import ENTRY_BYTES, Passes, batches
from knngraph.engine.search import WIDE_CANDIDATES
from knngraph.engine.space import ROUNDING, Space
from knngraph.progress import Progress

CANDIDATES = 32
"""The candidates that a first scan keeps for each query. Few rows have more matches than this,
since identical rows are left out of the lists."""
FEW_QUERIES, ROOMY_CANDIDATES = 16_384, 128
"""A screen of at most FEW_QUERIES queries keeps ROOMY_CANDIDATES for each instead. That costs
little. If no query is then crowded, the lists need not be packed again with all their columns."""
MOST_RETRIED = 1000
"""If a screen crowds at most this many queries of a larger batch, they are tried again with more
room. More crowded queries suggest large groups of near-duplicates, which `dedup` handles faster
without listing all their matches."""
HINTS = 8
"""A crowded query's *hints* are its best candidates, of which this many are kept. `dedup` uses them
to guess which crowded rows will be dropped (see `selection.py`)."""


class Crowded(NamedTuple):
    """The queries whose candidates filled all the places of a scan. The arrays are on the host."""

    rows: Array
    hints: Array
    """The best HINTS candidates of each query. They are not refined, so they may not be matches."""

    @classmethod
    def joined(cls, parts: list["Crowded"]) -> "Crowded":
        none = np.empty(0, np.int32), np.empty((0, HINTS), np.int32)
        return cls(*map(np.concatenate, zip(none, *parts, strict=True)))


class RadiusSearch:
    def __init__(
        self, index: Index, queries: Space, skip_self: bool, params: RadiusParams,
        progress: Progress | None = None,
    ) -> None:  # fmt: skip
        self._index, self._queries, self._skip_self = index, queries, skip_self
        self._params, self._progress = params, progress or Progress()
        self._backend, self._metric, self._xp = index.base.backend, index.base.metric, queries.xp
        # Rounding can put opposite rows a little beyond the largest cosine distance.
        is_whole_sphere = self._metric.unit_rows and params.radius == 2
        self._limit = np.float32(2 + ROUNDING) if is_whole_sphere else params.limit
        score = self._metric.score_at(float(self._limit))
        self._ceiling = min(score + ROUNDING * abs(score), FLOAT32_MAX)
        self.scanned_pairs = 0

    def all_matches(self, rows: Array) -> Iterator[Matches]:
        progress = self._progress
        if self._params.columns and len(rows):
            rows, progress = (yield from self._screened(rows)), Progress()
        for some, probes in self._passes(rows, progress).complete():
            yield from self._without_limit(some, probes, CANDIDATES)

    def matches_unless_crowded(self, rows: Array) -> tuple[Matches, Crowded]:
        """The crowded queries, and all the matches of the others. A match may be listed twice.

        A query is not scanned any further once it proves to be crowded. So the pairs within a huge
        group of near-duplicates are never all listed.
        """
        matches, crowded = self._unless_crowded(rows, self._params.columns, self._progress)
        if self._params.columns and len(crowded.rows):
            rows = to_device(crowded.rows, self._xp)
            further, crowded = self._unless_crowded(rows, None, Progress())
            matches = Matches.joined([matches, further])
        return matches, crowded

    def count_crowded(self, rows: Array) -> int:
        """How many of these queries would be crowded in a screen of every list."""
        probes = self._index.every_list(len(rows))
        ids = self._candidates(rows, probes, CANDIDATES, self._params.columns)
        return count_true(column(ids, -1) >= 0)

    def _screened(self, rows: Array) -> Generator[Matches, None, Array]:
        """Yields the matches of queries that are not crowded in the screen. Returns the rest."""
        crowded, passes = [], self._passes(rows, self._progress)
        for some, probes in passes.complete():
            for batch in batches(self._queries, len(some), CANDIDATES):
                matches, full, _ = self._first_scan(
                    some[batch], probes[batch], self._params.columns, passes
                )
                yield matches
                crowded.append(full)
        return self._xp.concatenate(crowded)

    def _unless_crowded(
        self, rows: Array, columns: int | None, progress: Progress
    ) -> tuple[Matches, Crowded]:
        found, crowded, passes = list[Matches](), list[Crowded](), self._passes(rows, progress)
        take, labels = self._backend.take, self._index.labels

        def scan(some: Array, probes: Array) -> None:
            for batch in batches(self._queries, len(some), CANDIDATES):
                matches, full, hints = self._first_scan(some[batch], probes[batch], columns, passes)
                found.append(matches)
                if len(full):
                    crowded.append(Crowded(to_host(full), to_host(hints)))

        # A row's own list is known without ranking any, and often shows that the row is crowded. A
        # separate scan of that list pays only if many rows may be crowded. A screen skips this
        # scan, because a screen is used only if it crowds few rows.
        may_be_dense = self._params.is_dense or self._params.is_exact
        own_list_first = self._skip_self and may_be_dense and not columns
        if own_list_first:
            scan(rows, take(labels, rows)[:, None])
        for some, probes in passes.so_far():
            if own_list_first and probes.shape[1] <= WIDE_CANDIDATES:
                own, lists = take(labels, some), len(self._index.lists)
                probes = self._backend.first_distinct(probes, own, lists, probes.shape[1])
                some, probes = self._at(true_places(column(probes, 0) >= 0), some, probes)
            scan(some, probes)
        return Matches.joined(found), Crowded.joined(crowded)

    def _passes(self, rows: Array, progress: Progress) -> Passes:
        return Passes(self._index, self._queries, rows, self._params, self._ceiling, progress)

    def _first_scan(
        self, rows: Array, probes: Array, columns: int | None, passes: Passes
    ) -> tuple[Matches, Array, Array]:
        """The matches of the queries that are not crowded, the crowded queries, and their hints.

        The crowded queries leave the `passes`. But if a screen of many queries crowds only a few,
        those get another try in the next pass, and are not returned as crowded yet.
        """
        few = min(FEW_QUERIES, self._queries.batch_rows(ENTRY_BYTES * ROOMY_CANDIDATES))
        keep = ROOMY_CANDIDATES if columns and len(rows) <= few else CANDIDATES
        matches, full, hints = self._scan(rows, probes, keep, columns)
        if not len(full):
            return matches, rows[:0], hints
        crowded = self._backend.take(rows, full)
        if columns and len(rows) > few and len(crowded) <= min(few, MOST_RETRIED):
            passes.repeat(crowded)
            return matches, crowded[:0], hints[:0]
        passes.cancel(crowded)
        return matches, crowded, hints

    def refined(self, rows: Array, candidates: Array) -> Matches:
        """The matches among each query's candidates."""
        if not len(rows):
            return Matches.joined([])
        base, queries, take = self._index.base, self._queries, self._backend.take
        ids, distances, _ = self._backend.refine(
            queries.x, rows, base.x, candidates, candidates.shape[1], self._metric, self._skip_self
        )
        distances = self._metric.stored(distances)
        if base.zero_rows is not None and queries.zero_rows is not None:
            has_zero = take(base.zero_rows, ids) | take(queries.zero_rows, rows)[:, None]
            distances[has_zero & (ids >= 0)] = 1
        within = true_places((distances <= self._limit).ravel())
        matches = Matches(
            to_host(take(rows, within // ids.shape[1])),
            *(to_host(take(table.ravel(), within)) for table in (ids, distances)),
        )
        if matches.distances.min(initial=0) == -np.inf:
            raise unfit_error("large")
        return matches._replace(distances=matches.distances.clip(max=self._params.largest_distance))

    def _candidates(self, rows: Array, probes: Array, keep: int, columns: int | None) -> Array:
        packed = self._index.leading(columns)
        ceilings = self._xp.full(len(rows), self._ceiling, np.float32)
        return self._backend.scan(
            self._queries.x, rows, packed, probes, keep, self._metric.inner, ceilings
        ).ids

    def _scan(
        self, rows: Array, probes: Array, keep: int, columns: int | None = None
    ) -> tuple[Matches, Array, Array]:
        """Scans once, keeping `keep` candidates for each query.

        If `columns` is given, only that many leading columns are scanned.

        Returns the matches of the queries that are not crowded, the indices in `rows` of the
        crowded queries, and the hints of the crowded queries.
        """
        ids = self._candidates(rows, probes, keep, columns)
        self.scanned_pairs += self._index.count_rows(probes)
        first, is_full = column(ids, 0), column(ids, -1) >= 0
        has_any = first >= 0
        if self._skip_self:
            has_any = (has_any & (first != rows)) | (column(ids, 1) >= 0)
        matches = self.refined(*self._at(true_places(has_any & ~is_full), rows, ids))
        full = true_places(is_full)
        return matches, full, self._backend.take(ids, full)[:, :HINTS]

    def _without_limit(self, rows: Array, probes: Array, keep: int) -> Iterator[Matches]:
        """Yields all the matches in the probed lists, however many there are.

        A crowded query is scanned again with more candidates. If it is still crowded, each of its
        lists is scanned separately. If one list alone crowds it, every row of that list is refined.
        """
        for batch in batches(self._queries, len(rows), keep):
            matches, full, _ = self._scan(rows[batch], probes[batch], keep)
            yield matches
            if not len(full):
                continue
            crowded, own = self._at(full, rows[batch], probes[batch])
            if keep < WIDE_CANDIDATES:
                yield from self._without_limit(crowded, own, WIDE_CANDIDATES)
            elif own.shape[1] > 1:
                places = true_places((own >= 0).ravel())
                [crowded] = self._at(places // own.shape[1], crowded)
                [single] = self._at(places, own.reshape(-1, 1))
                yield from self._without_limit(crowded, single, keep)
            else:
                yield from self._whole_lists(to_host(crowded), to_host(own)[:, 0])

    def _whole_lists(self, rows: Array, probed: Array) -> Iterator[Matches]:
        """Refines every row of the list `probed[i]` for the query `rows[i]`. Both are on the
        host."""
        xp, sizes, width = self._xp, self._index.sizes, WIDE_CANDIDATES
        ends = np.cumsum(sizes)[probed]
        starts = ends - sizes[probed]
        while len(rows):
            for batch in batches(self._queries, len(rows), 2 * width):
                first, end = (to_device(each[batch], xp)[:, None] for each in (starts, ends))
                # The refine ignores repeats, so the list's last row can fill the last columns.
                positions = xp.minimum(first + xp.arange(width), end - 1)
                candidates = self._backend.take(self._index.lists.rows, positions)
                yield self.refined(to_device(rows[batch], xp), candidates)
            has_more = starts + width < ends
            rows, starts, ends = rows[has_more], starts[has_more] + width, ends[has_more]

    def _at(self, places: Array, *tables: Array) -> list[Array]:
        return [self._backend.take(table, places) for table in tables]
