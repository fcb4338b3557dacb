"""A graph under audit, paired with the vectors that it should have been built from."""

from dataclasses import dataclass

import numpy as np

from knngraph.checks.blocks import on_host
from knngraph.checks.links import NONE, Links
from knngraph.data.arrays import Array
from knngraph.data.fingerprint import SCHEME, fingerprint
from knngraph.errors import InputError
from knngraph.formats.lazy import LazyArray
from knngraph.formats.stored import StoredGraph
from knngraph.settings import Kind, MetricName

COPIED_GRAPH_BYTES, COPIED_DATA_BYTES = 1 << 28, 1 << 31
COMPARED_ROWS = 256
CLEAR_AGREEMENT = 0.15


@dataclass(frozen=True)
class Pairing:
    vectors: Array | None = None
    """By position in the graph. None if there are none, or if they cannot be the graph's."""
    data_rows: Array | None = None
    """Each position's row of the user's data, where the two differ."""
    normalized: bool = False
    """The index holds the data scaled to length 1."""
    mismatch: str | None = None
    """Why the graph cannot have been built from this data."""


class Subject:
    def __init__(
        self, graph: StoredGraph, data: Array | None, metric: MetricName | None, kind: Kind | None
    ) -> None:
        self.graph, self.n = graph, len(graph.neighbors)
        self.is_ours = graph.format == "knngraph"
        self.links = Links(self.n, on_host(graph.neighbors, COPIED_GRAPH_BYTES), graph.lengths)
        self.layers = [
            Links(self.n, layer.neighbors, layer.lengths, layer.members)
            for layer in graph.upper_layers
        ]
        self.distances = (
            None if graph.distances is None else on_host(graph.distances, COPIED_GRAPH_BYTES)
        )
        self.deleted = graph.deleted if graph.deleted is not None and graph.deleted.any() else None
        self.entry_point = graph.entry_point
        self.data = None if data is None else on_host(data, COPIED_DATA_BYTES)
        self.pairing = _pair(graph, self.data)
        self.kind: Kind = kind or graph.kind or "knn"
        self.metric: MetricName | None = metric or (
            "cosine" if self.pairing.normalized else graph.metric
        )

    @property
    def has_lost_its_entry(self) -> bool:
        return self.entry_point is not None and not 0 <= self.entry_point < self.n

    @property
    def has_recall(self) -> bool:
        """Whether there are neighbours to find, and somewhere to start."""
        return self.live_rows().sum() > 1 and (self.kind == "knn" or not self.has_lost_its_entry)

    def refuse_relabelling(self) -> None:
        """An audit may judge by another kind or metric, but no output may claim one."""
        if self.graph.kind not in (None, self.kind):
            raise InputError(
                f"this is a {self.graph.kind} graph, and --kind cannot change that. "
                f"Make another with `knngraph build --kind {self.kind}`."
            )
        if self.is_ours and self.metric != self.graph.metric:
            raise InputError(f"this graph's metric is {self.graph.metric}. Leave out --metric.")

    def live_rows(self) -> Array:
        return np.ones(self.n, bool) if self.deleted is None else ~self.deleted

    def names(self, rows: Array) -> list[int]:
        """The rows as the user knows them."""
        labels = self.graph.labels
        return [int(row if labels is None else labels[row]) for row in rows]


def pick_rows(n: int, count: int) -> Array:
    """The same random rows at every run, rising."""
    return np.sort(np.random.default_rng(0).choice(n, min(n, count), replace=False))


def _pair(graph: StoredGraph, data: Array | None) -> Pairing:
    n = len(graph.neighbors)
    held = None if graph.vectors is None else on_host(graph.vectors, COPIED_DATA_BYTES)
    by_label = _label_ranks(graph.labels)
    if data is None:
        return Pairing(held, by_label)
    if len(data) != n:
        return Pairing(held, mismatch=f"the graph has {n:,} rows and the data has {len(data):,}")
    if graph.leading_columns and graph.leading_columns < data.shape[1]:
        data = data[:, : graph.leading_columns]
    if held is not None:
        rows = pick_rows(n, COMPARED_ROWS)
        for data_rows in (by_label, None):
            for normalized in (False, True):
                given = data[rows if data_rows is None else data_rows[rows]]
                if _are_same(held[rows], given, normalized):
                    return Pairing(held, data_rows, normalized)
        if not graph.vectors_may_differ:
            return Pairing(held, mismatch="the vectors in the graph's own file are not the data's")
    if by_label is not None and _is_in_label_order(graph, data, by_label):
        by_position = LazyArray(data.shape, data.dtype, lambda rows: data[by_label[rows]])
        return Pairing(on_host(by_position, COPIED_DATA_BYTES), by_label)
    stored = graph.fingerprint or ""
    if stored.startswith(f"{SCHEME}:") and stored != fingerprint(data):
        return Pairing(data, mismatch="the data's fingerprint is not the one stored in the graph")
    return Pairing(data)


def _label_ranks(labels: Array | None) -> Array | None:
    """Threads add rows to an index out of order; rising labels restore it."""
    if labels is None or (labels[1:] > labels[:-1]).all():
        return None
    return np.argsort(np.argsort(labels, stable=True))


def _is_in_label_order(graph: StoredGraph, data: Array, by_label: Array) -> bool:
    """With no vectors to compare, the edges tell: read in the right order, their two ends lie on
    the same side of the data's centre. Where that is unclear, labels 0 to n - 1 name its rows."""
    rows = pick_rows(len(data), COMPARED_ROWS)
    ends = Links(len(data), graph.neighbors, graph.lengths).edges(rows)[:, 0]
    pairs = np.stack([rows, np.where(ends == NONE, rows, ends)])

    def agreement(pairs: Array) -> float:
        points = data[pairs].astype(np.float64)
        with np.errstate(all="ignore"):  # the survey refuses such data, and says why
            points -= np.median(points, axis=1, keepdims=True)
            return float(np.mean(np.vecdot(*points) > 0))

    lead = agreement(by_label[pairs]) - agreement(pairs)
    return lead > 0 if abs(lead) > CLEAR_AGREEMENT else bool((by_label == graph.labels).all())


def _are_same(held: Array, given: Array, normalized: bool) -> bool:
    given = given.astype(np.float64)
    if normalized:
        lengths = np.linalg.norm(given, axis=1, keepdims=True)
        given /= np.where(lengths > 0, lengths, 1)
    if given.shape != held.shape:
        return False
    return bool((np.abs(held - given) <= 1e-3 * np.abs(given).max(axis=1, keepdims=True)).all())
