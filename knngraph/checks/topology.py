"""How a graph hangs together: components, rows that no search reaches, and mutual edges."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from knngraph.arrays import Array, spans
from knngraph.checks.edges import BLOCK_EDGES
from knngraph.checks.links import NONE, Links, distinct, others
from knngraph.checks.subject import Subject, pick_rows

MOST_HELD_EDGES = 1 << 27
"""Counting components takes the edges into memory, at four bytes each."""
SAMPLED_EDGES = 1 << 16
RANDOM_SOURCES = 4096


@dataclass(frozen=True)
class Components:
    labels: Array
    """Each row's strong component."""
    between: Any
    """The edges that join those, as a sparse matrix."""
    pieces: Array
    """The sizes of the components that remain when the edges' direction is ignored."""


def find_components(links: Links, most_edges: int = MOST_HELD_EDGES) -> Components | None:
    """None for a graph too large to hold."""
    room = links.n * links.width if links.lengths is None else int(links.lengths.sum())
    if room > most_edges:
        return None
    from scipy.sparse import coo_array, csr_array
    from scipy.sparse.csgraph import connected_components

    targets, starts = np.empty(room, np.int32), np.zeros(links.n + 1, np.int32)
    for rows in links.blocks():
        edges = distinct(links.edges(rows))  # SciPy's search must not meet a repeat
        ends = starts[rows.start] + np.cumsum(np.count_nonzero(edges != NONE, axis=1))
        starts[rows.start + 1 : rows.stop + 1] = ends
        targets[starts[rows.start] : ends[-1]] = edges[edges != NONE]
    weights = np.broadcast_to(1.0, starts[-1])
    graph = csr_array((weights, targets[: starts[-1]], starts), (links.n, links.n))
    count, labels = connected_components(graph, connection="strong")
    del graph, targets

    pairs = [np.empty((2, 0), np.int32)]
    for rows in links.blocks() if count > 1 else ():
        edges = links.edges(rows)
        beyond = others(np.where(edges == NONE, NONE, labels.take(edges)), labels[rows])
        row, column = np.nonzero(beyond != NONE)
        pairs.append(np.stack([labels[rows][row], beyond[row, column]]))
    joins = np.hstack(pairs)
    between = coo_array((np.ones(joins.shape[1], bool), tuple(joins)), (count, count)).tocsr()
    pieces = np.bincount(connected_components(between, directed=False)[1][labels])
    return Components(labels, between, pieces)


def find_unreachable(subject: Subject, components: Components | None) -> Array:
    """Marks the rows that a search cannot come to, however long it goes on."""
    if subject.has_lost_its_entry:
        return subject.live_rows()
    if subject.entry_point is None:
        # A random start may land anywhere, but only luck lands on a row that no edge leads to.
        sources = subject.links.edges(pick_rows(subject.n, RANDOM_SOURCES))
        sources = sources[sources != NONE]
    else:
        sources = np.array([subject.entry_point])
    for layer in reversed(subject.layers):
        sources = np.flatnonzero(layer.reach(sources))
    if components is None or not len(sources):
        return subject.live_rows() & ~subject.links.reach(sources)
    from scipy.sparse.csgraph import dijkstra

    starts = np.unique(components.labels[sources])
    hops = dijkstra(components.between, indices=starts, unweighted=True, min_only=True)
    return subject.live_rows() & np.isinf(hops)[components.labels]


def mutual_share(links: Links, first_id: int = 0) -> float:
    """The share of a sample of edges whose reverse is an edge too."""
    rows = pick_rows(links.n, max(1, SAMPLED_EDGES // links.width))
    targets = links.edges(rows) - first_id
    row, column = np.nonzero((targets >= 0) & (targets != rows[:, None]))
    sources, targets = rows[row] + first_id, targets[row, column]
    mutual = sum(
        np.count_nonzero((links.edges(targets[part]) == sources[part, None]).any(axis=1))
        for part in spans(len(sources), BLOCK_EDGES // links.width)
    )
    return float(mutual / max(1, len(sources)))
