"""Best-first search of a graph, for many queries at once.

A query is a row of the data, and the search may not step on that row. Its own edges lead straight
to its neighbours, so a search that could use them would flatter the graph. Only those to its
copies stay open, since the way through a group of copies may lead over any of them.
"""

import numpy as np

from knngraph.checks.blocks import each_block
from knngraph.checks.links import NONE, Links, distinct
from knngraph.checks.space import Space
from knngraph.checks.subject import Subject
from knngraph.data.arrays import Array, spans

BEAM = 64
RANDOM_STARTS = 128
MOST_HOPS = 64 * BEAM
"""A search that has not settled by then stops with what it has."""
VISITED_BYTES = 1 << 26


def search(subject: Subject, space: Space, rows: Array) -> Array:
    """The ids in each query's final beam, nearest first, without itself and deleted rows."""

    def search_batch(batch: slice) -> Array:
        queries = rows[batch]
        if subject.entry_point is None:
            rng = np.random.default_rng(batch.start)
            beam = rng.integers(subject.n, size=(len(queries), RANDOM_STARTS))
            beam[beam == queries[:, None]] = NONE
        else:
            beam = np.full((len(queries), 1), subject.entry_point)
        for layer in reversed(subject.layers):
            beam = _descend(layer, space, queries, beam, 1)
        return _descend(subject.links, space, queries, beam, BEAM)

    size = min(256, VISITED_BYTES // subject.n)
    beams = np.vstack(each_block(search_batch, spans(len(rows), size)))
    unwanted = (beams == rows[:, None]) | (beams == NONE)
    if subject.deleted is not None:
        unwanted |= subject.deleted[beams]
    beams[unwanted] = NONE
    return np.take_along_axis(beams, np.argsort(unwanted, stable=True), axis=1)


def _descend(links: Links, space: Space, rows: Array, starts: Array, width: int) -> Array:
    everyone = np.arange(len(rows))
    visited = np.zeros((len(rows), links.n + 1), bool)
    visited[:, NONE] = True
    beam, scores = np.full((len(rows), width), NONE), np.full((len(rows), width), np.inf)
    waiting = np.zeros(beam.shape, bool)
    active, found, copies = everyone, starts, _edges_to_copies(links, space, rows)
    for _ in range(MOST_HOPS):
        meets_itself = (found == rows[active, None]).any(axis=1, keepdims=True)
        found = distinct(np.hstack([found, np.where(meets_itself, copies[active], NONE)]))
        at, column = np.nonzero(~visited[active[:, None], found])
        query, fresh = active[at], found[at, column]
        visited[query, fresh] = visited[everyone, rows] = True
        new_scores = np.full(found.shape, np.inf)
        new_scores[at, column] = space.scores(rows[query], fresh[:, None])[:, 0]

        merged = np.hstack([scores[active], new_scores])
        kept = np.arange(len(active))[:, None], np.argsort(merged, stable=True)[:, :width]
        scores[active] = merged[kept]
        beam[active] = np.hstack([beam[active], found])[kept]
        waiting[active] = np.hstack([waiting[active], new_scores < np.inf])[kept]

        active = np.flatnonzero(waiting.any(axis=1))
        if not len(active):
            break
        nearest = active, waiting[active].argmax(axis=1)
        waiting[nearest] = False
        found = links.edges(beam[nearest])
    return beam


def _edges_to_copies(links: Links, space: Space, rows: Array) -> Array:
    edges = links.edges(rows)
    is_copy = space.scores(rows, edges) == space.scores(rows, rows[:, None])
    return np.where(is_copy, edges, NONE)[:, is_copy.any(axis=0)]
