"""Steps 5 to 7: scan, refine, and go back for every row whose answer is short or in doubt.

A row moves to a finer panel only on its own evidence: from codes to fp16 if their order said little
about the true one; then, if rounding could have hidden a neighbour, to many more candidates, and
last to direct differences.
"""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from knngraph.backends.protocol import Found, Panel, Refined
from knngraph.data.arrays import Array, column, count_true, spans, to_device
from knngraph.engine.clock import Clock
from knngraph.engine.index import Index
from knngraph.engine.space import TIE

WIDE_CANDIDATES = 512


@dataclass(frozen=True)
class Effort:
    probes: int
    candidates: int
    coded: bool
    rescan: bool = True
    """Whether a row in doubt may go on to a finer panel."""
    reach: float | None = None
    """Lists more remote than this (see `Index.ranked`) are left out of the probes."""
    direct: bool = False
    """Whether the scan takes direct differences, which leave no doubt."""


class Answers(NamedTuple):
    ids: Array
    distances: Array | None


class Mark(IntEnum):
    SHORT = 0
    RESCANNED = 1
    EXACT = 2


class Search:
    """Finds k neighbours for rows of an index's space, and marks what each of them needed."""

    def __init__(self, index: Index, k: int, clock: Clock) -> None:
        self.index, self.space, self.k, self._clock = index, index.space, k, clock
        self._marks: dict[Mark, Array] = {}
        self.scanned_pairs = 0
        self._sizes = to_device(np.append(index.partition.sizes, 0), self.space.xp)
        # The row itself, and enough beyond the k-th for its lower bound to clear it.
        self.exact = Effort(len(index.lists), k + k // 8 + 12, coded=False)

    def is_exact(self, effort: Effort) -> bool:
        return replace(effort, candidates=self.exact.candidates) == self.exact

    def gathered(
        self, rows: Array, effort: Effort, probes: Array | None = None
    ) -> tuple[Array, Array]:
        xp = self.space.xp
        ids, distances = (xp.empty((len(rows), self.k), dtype) for dtype in (np.int32, np.float32))
        places = xp.arange(len(rows), dtype=np.int32)
        self.answer(rows, effort, Answers(ids, distances), places, probes)
        return ids, distances

    def answer(
        self, rows: Array, effort: Effort, table: Answers, places: Array,
        probes: Array | None = None,
    ) -> None:  # fmt: skip
        """Write the neighbours of `rows` into those `places` of `table`.

        The few rows that need more wait for the last batch, since a pass costs much even for few.
        """
        xp, take, batches = self.space.xp, self.space.backend.take, self._batches(len(rows), effort)
        if probes is None and len(batches) == 1:
            probes = self._probes(rows, effort)
        doubts, shorts = xp.zeros((2, len(rows)), np.bool_)
        for batch in batches:
            some = rows[batch] if len(batches) > 1 else rows
            own = self._probes(some, effort) if probes is None else probes[batch]
            self._attempt(some, own, effort, table, places[batch], doubts[batch], shorts[batch])
            del own

        with self._clock.part("complete"):
            if self.is_exact(effort):
                self._mark(Mark.EXACT, rows)
            if len(again := xp.flatnonzero(doubts)):
                doubted, kept = take(rows, again), None if probes is None else take(probes, again)
                self._mark(Mark.RESCANNED, doubted)
                self.answer(doubted, self._finer(effort), table, take(places, again), kept)
            further = replace(effort, probes=min(4 * effort.probes, self.exact.probes), reach=None)
            if further != effort and len(again := xp.flatnonzero(shorts)):
                short = take(rows, again)
                self._mark(Mark.SHORT, short)
                self.answer(short, further, table, take(places, again))

    def _batches(self, count: int, effort: Effort) -> list[slice]:
        per_row = 16 * effort.probes + 8 * (effort.candidates + self.k)
        per_row += 3 * self.space.x[0].nbytes if self.space.inner else 0
        batches = -(-count // max(1, self.space.batch_rows(per_row)))
        return list(spans(count, -(-count // max(1, batches))))

    def _probes(self, rows: Array, effort: Effort) -> Array:
        with self._clock.part("probe"):
            return self.index.probes(rows, effort.probes, effort.reach)

    def _attempt(
        self, rows: Array, probes: Array, effort: Effort, table: Answers, places: Array,
        doubts: Array, shorts: Array,
    ) -> None:  # fmt: skip
        """One scan and refine, which sets the two masks. A short row is never in doubt."""
        index, clock, backend = self.index, self._clock, self.space.backend
        if not clock.running:
            self.scanned_pairs += int(backend.take(self._sizes, probes).sum())
        with clock.part("scan"):
            panel = (
                index.direct if effort.direct else index.coded if effort.coded else index.narrowed
            )
            found = self.scan(rows, panel, probes, effort.candidates)
        with clock.part("refine"):
            best = self.space.nearest_of(rows, found.ids, self.k)
            backend.put(table.ids, places, best.ids)
            if table.distances is not None:
                backend.put(table.distances, places, best.distances)
            if effort.rescan:
                doubts |= (self.coarse if effort.coded else self._unproven)(found, best)
            shorts |= best.ids[:, -1] < 0
        if not clock.running:
            clock.progress.advance(len(rows))

    def _mark(self, mark: Mark, rows: Array, value: bool = True) -> None:
        if mark not in self._marks:
            self._marks[mark] = self.space.xp.zeros(len(self.space), np.bool_)
        self.space.backend.put(self._marks[mark], rows, self.space.xp.full(len(rows), value))

    def forget(self, rows: Array) -> None:
        for mark in self._marks:
            self._mark(mark, rows, False)

    def marked(self) -> list[int]:
        """How many rows bear each `Mark`."""
        return [count_true(self._marks[mark]) if mark in self._marks else 0 for mark in Mark]

    def scan(self, rows: Array, panel: Panel, probes: Array, keep: int) -> Found:
        return self.space.backend.scan(self.space.x, rows, panel, probes, keep, self.space.inner)

    def coarse(self, found: Found, best: Refined) -> Array:
        """Rows whose codes said little. Many winners among the last candidates mean that more lie
        beyond; so does a code that puts even the row itself beyond its k-th neighbour."""
        doubts = best.late > self.k // 8
        if self.space.inner:
            return doubts
        first, kth = self._as_distance(column(found.scores, 0)), column(best.distances, -1)
        return (doubts | (first > kth)) & (kth > 0)

    def _as_distance(self, scores: Array) -> Array:
        return scores * scores / 2 if self.space.metric == "cosine" else scores

    def _unproven(self, found: Found, best: Refined) -> Array:
        """Rows for which something that the scan left out could be nearer than the k-th."""
        bound, kth = self._as_distance(column(found.scores, -1)), column(best.distances, -1)
        beyond = kth * (1 - TIE) > bound
        return beyond & (kth * (1 + TIE) > bound) if self.space.inner else beyond

    def _finer(self, effort: Effort) -> Effort:
        """What a row that `effort` left in doubt gets next."""
        if effort.coded:
            return replace(effort, coded=False, candidates=self.exact.candidates)
        if effort.candidates < (wide := max(WIDE_CANDIDATES, 4 * self.k)):
            return replace(effort, candidates=wide)
        return replace(effort, candidates=self.exact.candidates, rescan=False, direct=True)
