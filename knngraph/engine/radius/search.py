"""Scans the lists near each query for its matches, however many it has.

The scan's scores are lower bounds on the distances, so it misses no match in a probed list. The
refine then computes the true distances, and only those are compared with the radius.

A scan keeps a fixed number of candidates. A query that fills all those places is *crowded*, and may
have more matches than the scan returned.

A search may begin with a *screen*, which is a scan of the leading columns alone (see `screen.py`).
Only the queries that are crowded there get a scan of all the columns.
"""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from knngraph.data.arrays import Array, column, spans, to_device, to_host, true_places
from knngraph.data.conversion import FLOAT32_MAX, unfit_error
from knngraph.engine import skipping
from knngraph.engine.centres import region_length
from knngraph.engine.index import Index
from knngraph.engine.radius.matches import Matches
from knngraph.engine.search import GROWTH, WIDE_CANDIDATES
from knngraph.engine.space import ROUNDING, Space
from knngraph.progress import Progress

CANDIDATES = 32
"""The candidates that a first scan keeps for each query. Few rows have more matches than this,
since identical rows are left out of the lists."""
MOST_RANKED = 4096
"""Ranking more lists than this is slow, so a query that needs more probes every list."""
HINTS = 8
"""A crowded query's *hints* are its best candidates, of which this many are kept. `dedup` uses them
to guess which crowded rows will be dropped (see `selection.py`)."""


@dataclass(frozen=True)
class RadiusParams:
    radius: float
    """The largest distance of a match, in the same units as the distances that a user gets."""
    margin: float | None = None
    """A query probes each list whose centre is at most this much farther away than the nearest
    centre. With None the search is exact."""
    ranked: int = 0
    """How many lists a query ranks at first. If all are within the margin, it ranks more."""
    regional: bool = False
    """Whether a query ranks only the lists of its region."""
    columns: int | None = None
    """How many leading columns the screen scans. With None there is no screen."""

    @property
    def is_exact(self) -> bool:
        return self.margin is None

    def exact(self) -> "RadiusParams":
        return RadiusParams(self.radius, columns=self.columns)

    @property
    def limit(self) -> np.float32:
        """Distances are rounded to float32, so the radius is rounded in the same way."""
        return np.float32(np.clip(self.radius, -FLOAT32_MAX, FLOAT32_MAX))

    @property
    def largest_distance(self) -> np.float32:
        """The largest distance that is reported. Rounding may put `limit` just above the radius.
        The next lower float32 is then used, so that a user's test `distance <= radius` holds in
        float64."""
        limit = self.limit
        return limit if float(limit) <= self.radius else np.nextafter(limit, -np.inf)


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
        for some, probes in self._probed(rows, progress):
            yield from self._without_limit(some, probes, CANDIDATES)

    def matches_unless_crowded(self, rows: Array) -> tuple[Matches, Crowded]:
        """The crowded queries, and all the matches of the others. A match may be listed twice.

        A query is not scanned any further once it proves to be crowded. So a huge group of
        near-duplicates costs little more than the same number of ordinary rows.
        """
        matches, crowded = self._unless_crowded(rows, self._params.columns, self._progress)
        if self._params.columns and len(crowded.rows):
            rows = to_device(crowded.rows, self._xp)
            further, crowded = self._unless_crowded(rows, None, Progress())
            matches = Matches.joined([matches, further])
        return matches, crowded

    def count_crowded(self, rows: Array) -> int:
        """How many of these queries are crowded in the screen."""
        return len(self._unless_crowded(rows, self._params.columns, Progress())[1].rows)

    def _screened(self, rows: Array) -> Generator[Matches, None, Array]:
        """Yields the matches of queries that are not crowded in the screen. Returns the rest."""
        crowded = []
        for some, probes in self._probed(rows, self._progress):
            for batch in self._batches(len(some), 1, CANDIDATES):
                matches, full, _ = self._scan(
                    some[batch], probes[batch], CANDIDATES, self._params.columns
                )
                yield matches
                crowded += self._at(full, some[batch])
        return self._xp.concatenate(crowded)

    def _unless_crowded(
        self, rows: Array, columns: int | None, progress: Progress
    ) -> tuple[Matches, Crowded]:
        found, crowded = list[Matches](), list[Crowded]()
        is_open = self._xp.ones(len(self._queries), np.bool_)
        take, labels = self._backend.take, self._index.labels

        def scan(some: Array, probes: Array) -> None:
            for batch in self._batches(len(some), 1, CANDIDATES):
                matches, full, hints = self._scan(some[batch], probes[batch], CANDIDATES, columns)
                found.append(matches)
                if len(full):
                    full = take(some[batch], full)
                    crowded.append(Crowded(to_host(full), to_host(hints)))
                    self._backend.put(is_open, full, self._xp.zeros(len(full), np.bool_))

        if self._skip_self:  # A row's own list is known without ranking any.
            scan(rows, take(labels, rows)[:, None])
            if crowded:
                rows = take(rows, true_places(take(is_open, rows)))
        for some, probes in self._probed(rows, progress, is_open):
            if self._skip_self and probes.shape[1] <= WIDE_CANDIDATES:
                own, lists = take(labels, some), len(self._index.lists)
                probes = self._backend.first_distinct(probes, own, lists, probes.shape[1])
                some, probes = self._at(true_places(column(probes, 0) >= 0), some, probes)
            scan(some, probes)
        return Matches.joined(found), Crowded.joined(crowded)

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

    def _probed(
        self, rows: Array, progress: Progress, is_open: Array | None = None
    ) -> Iterator[tuple[Array, Array]]:
        """Yields batches of queries with their probes.

        A query may need more lists than it has ranked. It is then put off to a later pass, which
        ranks more lists. If the mask `is_open` is given, such a query is also yielded at once, with
        the probes that it has so far. The caller can clear the query's entry of `is_open` to cancel
        its later passes.
        """
        count = self._first_count(len(rows))
        while len(rows):
            waiting = []
            for batch in self._batches(len(rows), count or len(self._index.lists), CANDIDATES):
                some = rows[batch]
                probes, is_complete = self._probes(some, count)
                if len(short := true_places(~is_complete)):
                    waiting += self._at(short, some)
                    if is_open is None:
                        some, probes = self._at(true_places(is_complete), some, probes)
                yield some, probes
                del probes
                progress.advance(batch.stop - batch.start)
            rows, progress = self._xp.concatenate(waiting) if waiting else rows[:0], Progress()
            if is_open is not None and len(rows):
                [rows] = self._at(true_places(self._backend.take(is_open, rows)), rows)
            count = min(GROWTH * count, len(self._index.lists))
            count *= count <= MOST_RANKED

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
            every = self._xp.empty((len(rows), len(lists)), np.int32)
            every[:] = self._xp.arange(len(lists), dtype=np.int32)
            return skipping.Reachable(every, self._xp.ones(len(rows), np.bool_))
        table = index.centre_table(queries, params.regional and count <= region_length(len(lists)))
        ranked = table.nearest(queries.x, rows, count)
        if params.margin is None:
            return skipping.reachable(index, ranked, self._ceilings(len(rows)))
        limits = probe_limits(column(ranked.scores, 0), params.margin)
        probes = self._backend.choose_probes(ranked, limits, column(ranked.ids, 0), count)
        is_complete = (column(ranked.scores, -1) > limits) | (count == len(lists))
        return skipping.Reachable(probes, is_complete)

    def _scan(
        self, rows: Array, probes: Array, keep: int, columns: int | None = None
    ) -> tuple[Matches, Array, Array]:
        """Scans once, keeping `keep` candidates for each query.

        If `columns` is given, only that many leading columns are scanned.

        Returns the matches of the queries that are not crowded, the indices in `rows` of the
        crowded queries, and the hints of the crowded queries.
        """
        backend, index = self._backend, self._index
        ids = backend.scan(
            self._queries.x, rows, index.leading(columns), probes, keep, self._metric.inner,
            self._ceilings(len(rows)),
        ).ids  # fmt: skip
        self.scanned_pairs += index.count_rows(probes)
        first, is_full = column(ids, 0), column(ids, -1) >= 0
        has_any = first >= 0
        if self._skip_self:
            has_any = (has_any & (first != rows)) | (column(ids, 1) >= 0)
        matches = self.refined(*self._at(true_places(has_any & ~is_full), rows, ids))
        full = true_places(is_full)
        return matches, full, backend.take(ids, full)[:, :HINTS]

    def _without_limit(self, rows: Array, probes: Array, keep: int) -> Iterator[Matches]:
        """Yields all the matches in the probed lists, however many there are.

        A crowded query is scanned again with more candidates. If it is still crowded, each of its
        lists is scanned separately. If one list alone crowds it, every row of that list is refined.
        """
        for batch in self._batches(len(rows), 1, keep):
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
            for batch in self._batches(len(rows), width, width):
                first, end = (to_device(each[batch], xp)[:, None] for each in (starts, ends))
                # The refine ignores repeats, so the list's last row can fill the last columns.
                positions = xp.minimum(first + xp.arange(width), end - 1)
                candidates = self._backend.take(self._index.lists.rows, positions)
                yield self.refined(to_device(rows[batch], xp), candidates)
            has_more = starts + width < ends
            rows, starts, ends = rows[has_more], starts[has_more] + width, ends[has_more]

    def _batches(self, count: int, probes: int, keep: int) -> list[slice]:
        batches = -(-count // max(1, self._queries.batch_rows(24 * (probes + keep))))
        return list(spans(count, -(-count // max(1, batches))))

    def _ceilings(self, count: int) -> Array:
        return self._xp.full(count, self._ceiling, np.float32)

    def _at(self, places: Array, *tables: Array) -> list[Array]:
        return [self._backend.take(table, places) for table in tables]


def probe_limits(nearest: Array, margin: float) -> Array:
    """How far away a probed centre may be, given each query's distance from the nearest."""
    with np.errstate(over="ignore"):
        return (nearest + min(margin, FLOAT32_MAX)) * (1 + ROUNDING)
