"""Steps 5 to 7: scan, refine, and go back for every row whose answer is short or in doubt.

A row moves to a finer panel only on its own evidence: from codes to fp16 if their order said little
about the true one; then, if rounding could have hidden a neighbour, to many more candidates, and
last to direct differences.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from knngraph.arrays import Array, spans
from knngraph.backends.protocol import Found, Panel, Refined
from knngraph.stages.clock import Clock
from knngraph.stages.index import Index
from knngraph.stages.space import TIE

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


class Mark(IntEnum):
    SHORT = 0
    RESCANNED = 1
    EXACT = 2


class Search:
    """Finds k neighbours for rows of an index's space, and marks what each of them needed."""

    def __init__(self, index: Index, k: int, clock: Clock) -> None:
        self.index, self.space, self.k, self._clock = index, index.space, k, clock
        self.marks = self.space.xp.zeros((len(Mark), len(self.space)), np.bool_)
        self.scanned_pairs = 0
        self._sizes = self.space.xp.asarray(np.append(index.partition.sizes, 0))
        # The row itself, and enough beyond the k-th for its lower bound to clear it.
        self.exact = Effort(len(index.lists), k + k // 8 + 12, coded=False)

    def is_exact(self, effort: Effort) -> bool:
        return replace(effort, candidates=self.exact.candidates) == self.exact

    def batches(self, rows: Array, effort: Effort) -> Iterator[tuple[slice, Refined]]:
        per_row = 16 * effort.probes + 8 * (effort.candidates + self.k)
        per_row += 3 * self.space.x[0].nbytes if self.space.inner else 0
        count = -(-len(rows) // max(1, self.space.batch_rows(per_row)))
        for batch in spans(len(rows), -(-len(rows) // max(1, count))):
            yield batch, self.answer(rows[batch], effort)

    def gathered(self, rows: Array, effort: Effort) -> tuple[Array, Array]:
        xp = self.space.xp
        ids, distances = (xp.empty((len(rows), self.k), dtype) for dtype in (np.int32, np.float32))
        for batch, best in self.batches(rows, effort):
            ids[batch], distances[batch] = best.ids, best.distances
        return ids, distances

    def answer(self, rows: Array, effort: Effort, probes: Array | None = None) -> Refined:
        index, clock, xp = self.index, self._clock, self.space.xp
        with clock.part("probe"):
            probes = index.probes(rows, effort.probes, effort.reach) if probes is None else probes
        if not clock.running:
            self.scanned_pairs += int(self._sizes[probes].sum())
        with clock.part("scan"):
            panel = index.coded if effort.coded else index.narrowed
            found = self.scan(rows, panel, probes, effort.candidates)
        with clock.part("refine"):
            best = self.space.nearest_of(rows, found.ids, self.k)
        with clock.part("complete"):
            if effort.rescan:
                doubts = (self.coarse if effort.coded else self._unproven)(found, best)
                del found
                if len(again := xp.flatnonzero(doubts)):
                    finer = self._finer(rows[again], probes[again], effort)
                    best.ids[again], best.distances[again] = finer.ids, finer.distances
            short = xp.flatnonzero(best.ids[:, -1] < 0)
            further = replace(effort, probes=min(4 * effort.probes, self.exact.probes), reach=None)
            if len(short) and further != effort:
                best.ids[short], best.distances[short] = self.gathered(rows[short], further)
                self.marks[Mark.SHORT][rows[short]] = True
            if self.is_exact(effort):
                self.marks[Mark.EXACT][rows] = True
        return best

    def scan(self, rows: Array, panel: Panel, probes: Array, keep: int) -> Found:
        return self.space.backend.scan(self.space.x, rows, panel, probes, keep, self.space.inner)

    def direct(self, rows: Array, probes: Array) -> Refined:
        found = self.scan(rows, self.index.direct, probes, self.exact.candidates)
        return self.space.nearest_of(rows, found.ids, self.k)

    def coarse(self, found: Found, best: Refined) -> Array:
        """Rows whose codes said little. Many winners among the last candidates mean that more lie
        beyond; so does a code that puts even the row itself beyond its k-th neighbour."""
        doubts = best.late > self.k // 8
        if self.space.inner:
            return doubts
        kth = best.distances[:, -1]
        return (doubts | (self._as_distance(found.scores[:, 0]) > kth)) & (kth > 0)

    def _as_distance(self, scores: Array) -> Array:
        return scores * scores / 2 if self.space.metric == "cosine" else scores

    def _unproven(self, found: Found, best: Refined) -> Array:
        """Rows for which something that the scan left out could be nearer than the k-th."""
        bound, kth = self._as_distance(found.scores[:, -1]), best.distances[:, -1]
        short = bound < kth * (1 - TIE)
        return short & (bound < kth * (1 + TIE)) if self.space.inner else short

    def _finer(self, rows: Array, probes: Array, effort: Effort) -> Refined:
        self.marks[Mark.RESCANNED][rows] = True
        finer = self._next_effort(effort)
        if finer is None:
            return self.direct(rows, probes)
        size = self.space.batch_rows(16 * finer.candidates)
        parts = [self.answer(rows[part], finer, probes[part]) for part in spans(len(rows), size)]
        return Refined(*map(self.space.xp.concatenate, zip(*parts, strict=True)))

    def _next_effort(self, effort: Effort) -> Effort | None:
        """What a row that `effort` left in doubt gets next; None for direct differences."""
        if effort.coded:
            return replace(effort, coded=False, candidates=self.exact.candidates)
        wide = max(WIDE_CANDIDATES, 4 * self.k)
        return replace(effort, candidates=wide) if effort.candidates < wide else None
