"""How a graph hangs together: components, rows that no search reaches, and mutual edges."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from knngraph.checks.blocks import each_block, pick_rows
from knngraph.checks.edges import BLOCK_EDGES
from knngraph.checks.links import NONE, Links, distinct, others
from knngraph.checks.subject import Subject
from knngraph.data.arrays import Array, spans

THIN_WIDTH = 4
"""This many edges of each row already join most rows of a sound graph into one component."""
MOST_JOINS = 1 << 24
"""More edges between components than this would take hundreds of megabytes to hold."""
SAMPLED_EDGES = 1 << 16
"""The share of mutual edges among this many is right to about a percent."""
RANDOM_SOURCES = 4096
"""Stands for the random starts of many searches, in a graph with no entry point."""


@dataclass(frozen=True)
class Components:
    labels: Array
    """Each row's strong component."""
    between: Any
    """The edges that join those, as a sparse matrix."""
    pieces: Array
    """The sizes of the components that remain when the edges' direction is ignored."""


def find_components(links: Links, in_degree: Array) -> Components | None:
    """Exact, without holding the edges; None if even those between components are too many.

    A few edges of each row already merge most rows into one core. The other rows' edges are then
    read in full. The core's own need not be: it must be the source of what in-degree is left.
    """
    from scipy.sparse.csgraph import connected_components

    labels = connected_components(_thinned(links), connection="strong")[1]
    sizes = np.bincount(labels)
    core = sizes.argmax()
    outside, from_core = np.flatnonzero(labels != core), in_degree.copy()
    joins, held = [], 0
    for part in spans(len(outside), BLOCK_EDGES // links.width):
        rows = outside[part]
        edges = links.edges(rows)
        ends = np.where((edges == NONE) | (edges == rows[:, None]), NONE, labels.take(edges))
        np.subtract.at(from_core, edges[(ends != NONE) & (ends != core)], from_core.dtype.type(1))
        ends = others(ends, labels[rows])
        row, column = np.nonzero(ends != NONE)
        joins.append(np.stack([labels[rows][row], ends[row, column]]))
        if (held := held + len(row)) > MOST_JOINS:
            return None
    fed = labels[outside[from_core[outside] > 0]]
    pairs = np.hstack([*joins, np.stack([np.full_like(fed, core), fed])])

    count, merged = connected_components(_matrix(pairs, len(sizes)), connection="strong")
    pairs, labels = merged[pairs], merged[labels]
    between = _matrix(pairs[:, pairs[0] != pairs[1]], count)
    pieces = np.bincount(connected_components(between, directed=False)[1][labels])
    return Components(labels, between, pieces)


def _thinned(links: Links) -> Any:
    """The graph of a few edges from each row, spread from its first to its last."""
    from scipy.sparse import csr_array

    def pick(rows: slice) -> Array:
        last = links.width - 1 if links.lengths is None else links.lengths[rows, None] - 1
        columns = np.atleast_2d(last * np.arange(THIN_WIDTH) // (THIN_WIDTH - 1))
        return distinct(np.take_along_axis(links.edges(rows), columns, axis=1))

    edges = np.vstack(each_block(pick, links.blocks()))  # SciPy's search must not meet a repeat.
    targets = edges[edges != NONE]
    starts = np.append(0, np.cumsum(np.count_nonzero(edges != NONE, axis=1))).astype(np.int32)
    return csr_array((np.broadcast_to(1.0, len(targets)), targets, starts), (links.n, links.n))


def _matrix(pairs: Array, size: int) -> Any:
    from scipy.sparse import coo_array

    return coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), (size, size)).tocsr()


def find_unreachable(subject: Subject, components: Components | None) -> Array:
    """Marks the rows that a search cannot come to, however long it goes on."""
    if subject.has_lost_its_entry:
        return subject.live_rows()
    sources = subject.start_rows
    if sources is None:
        # A random start may land anywhere, but only luck lands on a row that no edge leads to.
        sources = subject.links.edges(pick_rows(subject.n, RANDOM_SOURCES))
        sources = sources[sources != NONE]
    for layer in reversed(subject.layers):
        sources = np.flatnonzero(layer.reachable_from(sources))
    if components is None or not len(sources):
        return subject.live_rows() & ~subject.links.reachable_from(sources)
    from scipy.sparse.csgraph import dijkstra

    starts = np.unique(components.labels[sources])
    hops = dijkstra(components.between, indices=starts, unweighted=True, min_only=True)
    return subject.live_rows() & np.isinf(hops)[components.labels]


def mutual_share(links: Links, first_id: int = 0, into: Array | None = None) -> float:
    """The share of a sample of edges whose reverse is an edge too.

    `first_id` is the id of row 0. With `into`, only edges to the rows that it marks are counted.
    """
    rows = pick_rows(links.n, max(1, SAMPLED_EDGES // links.width))
    targets = links.edges(rows) - first_id
    is_counted = (targets >= 0) & (targets != rows[:, None])
    if into is not None:
        is_counted &= into[np.maximum(targets, 0)]
    row, column = np.nonzero(is_counted)
    order = np.argsort(targets[row, column])  # A compressed file is then read only once.
    sources, targets = rows[row][order] + first_id, targets[row, column][order]
    mutual = sum(
        np.count_nonzero((links.edges(targets[part]) == sources[part, None]).any(axis=1))
        for part in spans(len(sources), BLOCK_EDGES // links.width)
    )
    return float(mutual / max(1, len(sources)))
