"""Scans the lists, refines the candidates, and repeats this for queries whose answer is in doubt.

The *scan* scores rows in low precision and keeps each query's best candidates. The *refine*
computes the candidates' true distances. Each query's own results decide whether it needs more:

- If the codes ordered its candidates badly, it gets a scan of 16-bit residuals.
- If 16-bit rounding could have hidden a neighbour, it gets many more candidates. If that is not
  enough, it gets a scan of the original vectors (direct differences).
- If it found fewer than k rows, it is *short* and gets more probes.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from knngraph.backends.protocol import Backend, Candidates, PackedLists, Refined
from knngraph.data.arrays import Array, column, count_true, true_places
from knngraph.engine import skipping
from knngraph.engine.index import Index
from knngraph.engine.params import SearchParams
from knngraph.engine.space import ROUNDING, TIE, PagedSpace, Space
from knngraph.parts.clock import Clock
from knngraph.progress import Progress
from knngraph.settings import MOST_CANDIDATES

WIDE_CANDIDATES = 512
"""The candidates of a second 16-bit scan. The scan's buffers hold about this many anyway, so they
cost little."""
GROWTH = 4
"""A second try gets this many times the probes or candidates, so that a third is seldom needed."""
LATE_SHARE = 1 / 8
"""If over this share of a query's neighbours came from the last quarter of its candidates, further
neighbours probably just missed being candidates."""


class Answers(NamedTuple):
    ids: Array
    distances: Array | None
    last: Array | None = None
    """Each query's k-th distance, as a table of one column."""
    horizons: Array | None = None
    """Each query's horizon (see `hardness.py`) in its first scan."""

    def write(self, backend: Backend, places: Array, ids: Array, distances: Array) -> None:
        for table, values in zip(self[:3], (ids, distances, distances[:, -1:]), strict=True):
            if table is not None:
                backend.put(table, places, values)


class Work:
    """Counts what a search has done, for the summary and the progress bar."""

    def __init__(self, queries: Space, progress: Progress) -> None:
        self.scanned_pairs, self.progress, self._queries = 0, progress, queries
        self._marks: dict[str, Array] = {}

    def mark(self, name: str, rows: Array) -> None:
        xp = self._queries.xp
        if name not in self._marks:
            self._marks[name] = xp.zeros(len(self._queries), np.bool_)
        self._queries.backend.put(self._marks[name], rows, xp.full(len(rows), True))

    def counts(self) -> dict[str, int]:
        marked = {name: count_true(marks) for name, marks in self._marks.items()}
        return marked | {"scanned_pairs": self.scanned_pairs}


class Search:
    """Finds the k nearest rows of an index's base to rows of `queries`."""

    def __init__(
        self, index: Index, queries: Space, k: int, skip_self: bool, clock: Clock | None = None,
        work: Work | None = None,
    ) -> None:  # fmt: skip
        """With `skip_self`, the queries are the base, and no row is its own neighbour."""
        self.index, self.queries, self.k, self._skip_self = index, queries, k, skip_self
        self.backend, self.metric, self.xp = index.base.backend, index.base.metric, queries.xp
        self.exact = SearchParams.exact(len(index.lists), k)
        self._clock, self._work = clock or Clock(), work

    def answers(
        self, rows: Array, params: SearchParams, probes: Array | None = None
    ) -> tuple[Array, Array]:
        """The ids and the distances for the queries `rows`."""
        shape = len(rows), self.k
        ids, distances = self.xp.empty(shape, np.int32), self.xp.empty(shape, np.float32)
        places = self.xp.arange(len(rows), dtype=np.int32)
        self._answer(rows, params, Answers(ids, distances), places, probes)
        return ids, distances

    def true_answers(self, rows: Array, found: Array, params: SearchParams) -> tuple[Array, Array]:
        """Like `answers`, but quicker, for `params` that probe every list.

        `found` holds each query's sorted distances to any k distinct rows. The scan can then drop
        every row beyond the last of those, and the lists do not have to be ranked.
        """
        if self.metric.inner or isinstance(self.index.base, PagedSpace):
            return self.answers(rows, params)
        packed = self.index.direct if params.direct else self.index.narrowed
        near = self.scan_within(rows, packed, self.ceilings(found), params.candidates)
        ids, distances, _ = best = self.refine(rows, near.ids)
        if params.rescan and len(again := true_places(self._unproven(near, best))):
            redone = self.answers(self.backend.take(rows, again), self.finer(params))
            Answers(ids, distances).write(self.backend, again, *redone)
        return ids, distances

    def ceilings(self, distances: Array) -> Array:
        """For each query, a score that covers every row within its last distance, with a margin for
        rounding."""
        with np.errstate(over="ignore"):
            return self.metric.scores(column(distances, -1)) * (1 + ROUNDING)

    def scan_within(
        self, rows: Array, packed: PackedLists, ceilings: Array, keep: int
    ) -> Candidates:
        """Scans every list for the `keep` nearest rows that are within each query's ceiling."""
        probes = self.index.every_list(len(rows))
        return self.backend.scan(self.queries.x, rows, packed, probes, keep, False, ceilings)

    def fill(
        self, rows: Array, params: SearchParams, table: Answers, places: Array,
        probes: Array | None = None,
    ) -> None:  # fmt: skip
        """Write the answers for the queries `rows` into those `places` of `table`."""
        self._answer(rows, params, table, places, probes, self._work)

    def scan(self, rows: Array, packed: PackedLists, probes: Array, keep: int) -> Candidates:
        return self.backend.scan(self.queries.x, rows, packed, probes, keep, self.metric.inner)

    def refine(self, rows: Array, candidates: Array) -> Refined:
        queries, base = self.queries.x, self.index.base.x
        return self.backend.refine(
            queries, rows, base, candidates, self.k, self.metric, self._skip_self
        )

    def probes(self, rows: Array, params: SearchParams) -> Array:
        return self.index.probes(self.queries, rows, params).lists

    def _timed_probes(
        self, rows: Array, params: SearchParams, horizons: Array | None, places: Array
    ) -> Array:
        with self._clock.timing("probe"):
            probes = self.index.probes(self.queries, rows, params)
            if horizons is not None:
                self.backend.put(horizons, places, probes.horizons)
        return probes.lists

    @cached_property
    def ranked_for_skipping(self) -> int:
        return skipping.first_count(self.index, self.queries)

    def _answer_skipping(
        self, rows: Array, table: Answers, places: Array, count: int, counted: Work | None
    ) -> None:
        """An exact search that skips the lists which cannot hold a neighbour (see `skipping.py`).

        Each query ranks its nearest `count` lists. If a list beyond those could hold a neighbour,
        the query is tried again with a larger `count`.
        """
        index, take, is_left = self.index, self.backend.take, self.xp.zeros(len(rows), np.bool_)
        for batch in self._batches(len(rows), 2 * count, self.exact):
            some = rows[batch]
            with self._clock.timing("probe"):
                ranked = index.ranked(self.queries, some, count)[0]
                nearest = ranked.ids[:, : skipping.FIRST_PROBES]
                first = self.refine(some, self.scan(some, index.narrowed, nearest, self.k + 1).ids)
                probes, is_complete = skipping.reachable(
                    index, ranked, self.ceilings(first.distances)
                )
                is_left[batch], done = ~is_complete, true_places(is_complete)
                some, own_places, probes = (take(t, done) for t in (some, places[batch], probes))
            del ranked, nearest, first
            self._answer(some, self.exact, table, own_places, probes, counted)
        if len(left := true_places(is_left)):
            is_hopeless = 2 * len(left) > len(rows)
            count = self.exact.probes if is_hopeless else min(GROWTH * count, self.exact.probes)
            self._answer_skipping(take(rows, left), table, take(places, left), count, counted)

    def _answer(
        self, rows: Array, params: SearchParams, table: Answers, places: Array,
        probes: Array | None, counted: Work | None = None,
    ) -> None:  # fmt: skip
        """Answers `rows` in batches, and then searches again for those in doubt or short of k.

        The repeats of all the batches are done together, because every pass has a high fixed cost.
        Only the first pass adds its pairs and its progress to `counted`.
        """
        is_exact = params.is_exact(self.exact.probes)
        if (
            is_exact
            and probes is None
            and skipping.is_large(self.index, len(rows))
            and (count := self.ranked_for_skipping)
        ):
            self._answer_skipping(rows, table, places, count, counted)
            return
        xp, take = self.xp, self.backend.take
        width = params.probes if probes is None else probes.shape[1]
        batches = self._batches(len(rows), width, params)
        horizons, table = table.horizons, table._replace(horizons=None)
        if probes is None and len(batches) == 1:
            probes = self._timed_probes(rows, params, horizons, places)
        in_doubt, is_short = xp.zeros((2, len(rows)), np.bool_)
        for batch in batches:
            # Pass `rows` itself rather than a slice of it, because the paged backend reuses the
            # vectors that it last loaded only if it is given the same array object.
            some = rows[batch] if len(batches) > 1 else rows
            if probes is None:
                own = self._timed_probes(some, params, horizons, places[batch])
            else:
                own = probes[batch]
            self._attempt(some, own, params, table, places[batch], in_doubt[batch], is_short[batch])
            if counted:
                counted.scanned_pairs += self.index.count_rows(own)
                counted.progress.advance(len(some))
            del own

        with self._clock.timing("complete"):
            if is_exact:
                self._mark("exact_rows", rows)
            if len(again := true_places(in_doubt)):
                doubted, kept = take(rows, again), None if probes is None else take(probes, again)
                self._mark("rescanned_rows", doubted)
                self._answer(doubted, self.finer(params), table, take(places, again), kept)
            more_probes = min(GROWTH * params.probes, self.exact.probes)
            further = params.with_probes(more_probes)
            if further != params and len(again := true_places(is_short)):
                short = take(rows, again)
                self._mark("short_rows", short)
                self._answer(short, further, table, take(places, again), None)

    def _batches(self, count: int, probes: int, params: SearchParams) -> list[slice]:
        row_bytes = 16 * probes + 8 * (params.candidates + self.k)
        # Under the inner product, `Index.ranked` copies the queries.
        row_bytes += 3 * self.queries.row_bytes * self.metric.inner
        return self.queries.equal_batches(count, row_bytes)

    def _attempt(
        self, rows: Array, probes: Array, params: SearchParams, table: Answers, places: Array,
        in_doubt: Array, is_short: Array,
    ) -> None:  # fmt: skip
        """Scans and refines once, and marks the queries that are `in_doubt` or `is_short`."""
        index = self.index
        with self._clock.timing("scan"):
            packed = (
                index.direct if params.direct else index.coded if params.coded else index.narrowed
            )
            found = self.scan(rows, packed, probes, params.candidates)
        with self._clock.timing("refine"):
            best = self.refine(rows, found.ids)
            table.write(self.backend, places, best.ids, best.distances)
            if params.rescan:
                in_doubt |= (self.too_coarse if params.coded else self._unproven)(found, best)
            is_short |= best.ids[:, -1] < 0

    def _mark(self, name: str, rows: Array) -> None:
        if self._work:
            self._work.mark(name, rows)

    def too_coarse(self, found: Candidates, best: Refined) -> Array:
        """A mask of the queries whose candidates the codes ordered badly."""
        in_doubt = best.late > int(LATE_SHARE * self.k)
        if self.metric.inner:
            return in_doubt
        # The codes' error is estimated as the best coded distance minus the true distance to the
        # nearest row. (A query from the base is its own nearest row, at distance 0.) If that error
        # exceeds the k-th distance, the coded order of the neighbours means little.
        first, kth = self.metric.distances(column(found.scores, 0)), column(best.distances, -1)
        if not self._skip_self:
            first = first - column(best.distances, 0)
        return (in_doubt | (first > kth)) & (kth > 0)

    def _unproven(self, found: Candidates, best: Refined) -> Array:
        """Marks the queries for which the scan may have left out a row nearer than the k-th."""
        bound, kth = self.metric.distances(column(found.scores, -1)), column(best.distances, -1)
        beyond = kth * (1 - TIE) > bound
        return beyond & (kth * (1 + TIE) > bound) if self.metric.inner else beyond

    def finer(self, params: SearchParams) -> SearchParams:
        """The parameters of the next scan, for a query that `params` left in doubt."""
        if params.coded:
            # In a job in parts, a 16-bit scan would load the vectors of every probed list. So more
            # candidates from the codes are tried first.
            wide = min(GROWTH * self.exact.candidates, MOST_CANDIDATES)
            if isinstance(self.index.base, PagedSpace) and params.candidates < wide:
                return replace(params, candidates=wide)
            return replace(params, coded=False, candidates=self.exact.candidates)
        if params.candidates < (wide := max(WIDE_CANDIDATES, GROWTH * self.k)):
            return replace(params, candidates=wide)
        return replace(params, candidates=self.exact.candidates, rescan=False, direct=True)
