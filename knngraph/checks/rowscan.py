"""One pass over every row: the entries at fault, and each row's incoming edges."""

import threading
from collections import Counter, defaultdict
from functools import partial

import numpy as np

from knngraph.checks.blocks import each_block, pick_rows
from knngraph.checks.conventions import Conventions
from knngraph.checks.distances import ValueCheck, is_filler, least_scale
from knngraph.checks.edges import BLOCK_EDGES, disorder, repeats
from knngraph.checks.links import NONE
from knngraph.checks.metrics import METRICS, ValueConvention
from knngraph.checks.scorer import Scorer
from knngraph.checks.subject import Subject
from knngraph.data.arrays import Array, spans
from knngraph.progress import Progress

SORTED_EDGES = 1 << 22
"""Counting ids is quicker in rising order, given enough of them to be close together."""
COMPARED_EDGES = 1 << 16
"""Distances are recomputed in blocks this small, so that a small graph still uses every thread."""
MOST_STRAY_IDS = 64
"""How many different ids out of range are counted in a block. Libraries pad with one or two."""
MOST_COMPARED_VALUES = 10**10
"""Past this many edges x dimensions, about ten seconds' work, only a sample is recomputed."""


class RowScan:
    """`counts` gives the entries that fail each check, and `rows` marks their rows.

    `bad_distance` is kept in two parts, `filler_distance` and `wrong_distance`. `self_edge` and
    `empty_row` are recorded even where they are no fault.
    """

    def __init__(self, subject: Subject, conventions: Conventions, progress: Progress) -> None:
        self._subject, self._conventions, self._progress = subject, conventions, progress
        self._lock = threading.Lock()
        n, links = subject.n, subject.links
        self.counts: Counter[str] = Counter()
        self.rows: defaultdict[str, Array] = defaultdict(lambda: np.zeros(n, bool))
        self.stray_ids: Counter[int] = Counter()
        self.strays_by_column = np.zeros(links.width, np.int64)
        self.is_ordered = subject.distances is not None and (
            subject.is_ours or (subject.kind == "knn" and subject.graph.ordered)
        )
        self._incoming = np.zeros(links.n + 1, np.int32)  # NONE counts in the last place.
        self.in_degree = self._incoming[:-1]

        progress.stage("rows", n)
        each_block(self._scan, links.blocks(SORTED_EDGES))
        for layer in subject.layers:
            self._mark("out_of_range", layer.members, layer.read(slice(None))[1])

        self.compared_rows = 0
        if conventions.values and (scorer := conventions.scorer):
            rows = pick_rows(n, MOST_COMPARED_VALUES // (links.width * scorer.base.dimensions))
            self.compared_rows = len(rows)
            progress.stage("distances", len(rows))
            parts = spans(len(rows), COMPARED_EDGES // links.width)
            convention = conventions.values.convention
            compare = partial(self._compare, convention, scorer, least_scale(scorer))
            each_block(compare, (rows[part] for part in parts))

    def _scan(self, block: slice) -> None:
        links, targets = self._subject.links, []
        for part in spans(block.stop - block.start, BLOCK_EDGES // links.width):
            rows = slice(block.start + part.start, block.start + part.stop)
            edges, stray = links.read(rows)
            own = edges == self._subject.own_ids(np.arange(rows.start, rows.stop, dtype=np.int32))
            if self._mark("out_of_range", rows, stray):
                self._count_strays(links.neighbors[rows], stray)
            if self._subject.distances is not None:
                self._scan_values(rows, edges, self._subject.distances[rows])
            self._mark("repeated_id", rows, repeats(edges, links.n))
            holds_self = self._mark("self_edge", rows, own)
            if holds_self or links.lengths is not None:
                leads_away = stray | ((edges != NONE) & ~own)
                self._mark("empty_row", rows, ~leads_away.any(axis=1, keepdims=True))
            targets.append(edges[~own] if holds_self else edges.ravel())
        ordered = np.concatenate(targets)
        ordered.sort()
        with self._lock:
            np.add.at(self._incoming, ordered, np.int32(1))
            self._progress.advance(block.stop - block.start)

    def _scan_values(self, rows: slice, edges: Array, values: Array) -> None:
        is_edge, filler = edges != NONE, is_filler(values)
        self._mark("filler_distance", rows, is_edge & filler)
        metric = self._subject.metric
        is_unsigned = self._subject.is_ours and metric and METRICS[metric].is_distance
        if is_unsigned and self._conventions.values is None:  # Without vectors, only a sign shows.
            self._mark("wrong_distance", rows, is_edge & ~filler & (values < 0))
        if self.is_ordered:
            if self._subject.is_ours:
                wrong_way = disorder(edges, values)
            elif self._conventions.falling:
                wrong_way = values[:, :-1] < values[:, 1:]
            else:
                wrong_way = values[:, :-1] > values[:, 1:]
            real = is_edge & ~filler
            self._mark("unsorted", rows, wrong_way & real[:, :-1] & real[:, 1:])

    def _compare(
        self, convention: ValueConvention, scorer: Scorer, scale: float, rows: Array
    ) -> None:
        subject = self._subject
        assert subject.distances is not None
        check = ValueCheck(scorer, rows, subject.links.edges(rows), subject.distances[rows], scale)
        self._mark("wrong_distance", rows, check.wrong(convention, subject.is_ours))
        with self._lock:
            self._progress.advance(len(rows))

    def _mark(self, check: str, rows: slice | Array, marks: Array) -> int:
        count = int(np.count_nonzero(marks))
        if count:
            marked = marks.any(axis=1)
            with self._lock:
                self.counts[check] += count
                self.rows[check][rows] |= marked
        return count

    def _count_strays(self, ids: Array, stray: Array) -> None:
        values, counts = np.unique(ids[stray], return_counts=True)
        commonest = np.argsort(-counts, stable=True)[:MOST_STRAY_IDS]
        with self._lock:
            self.strays_by_column += stray.sum(axis=0)
            for value, count in zip(values[commonest], counts[commonest], strict=True):
                self.stray_ids[int(value)] += int(count)
