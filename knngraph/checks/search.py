"""Best-first search of a graph, for many queries at once.

A query is a row of the data, and the search may not step on that row. Its own edges lead straight
to its neighbours, so a search that could use them would flatter the graph. Only those to its
copies stay open, since the way through a group of copies may lead over any of them.
"""

import numpy as np

from knngraph.checks.blocks import each_block
from knngraph.checks.index_scorer import IndexScorer
from knngraph.checks.links import NONE, Links, distinct
from knngraph.checks.scorer import Scorer
from knngraph.checks.subject import Subject
from knngraph.data.arrays import Array, spans

BEAM = 64
"""The beam that our search graphs are made for, and a usual setting in other libraries."""
RANDOM_STARTS = 128
"""For a graph with no entry point. CAGRA starts from about as many random rows."""
MOST_HOPS = 64 * BEAM
"""A search that has not settled by then stops with what it has."""
MOST_QUERIES_AT_ONCE, VISITED_BYTES = 256, 1 << 26
"""Queries advance together to spare Python's overhead. Each keeps a mark for every row."""


def search(subject: Subject, scorer: Scorer, rows: Array, index: IndexScorer | None) -> Array:
    """The ids in each query's final beam, nearest first, without itself and deleted rows.

    With an `index`, the search ranks rows as that does. Otherwise it ranks them exactly.
    """

    def search_batch(batch: slice) -> Array:
        queries = rows[batch]
        if subject.start_rows is None:
            rng = np.random.default_rng(batch.start)
            beam = rng.integers(subject.n, size=(len(queries), RANDOM_STARTS))
            beam[beam == queries[:, None]] = NONE
        else:
            beam = np.tile(subject.start_rows, (len(queries), 1))
        layers = [(layer, 1) for layer in reversed(subject.layers)] + [(subject.links, BEAM)]
        for layer, width in layers:
            copies = _edges_to_copies(layer, scorer, queries)
            beam = _descend(layer, index or scorer, queries, copies, beam, width)
        return beam

    size = min(MOST_QUERIES_AT_ONCE, VISITED_BYTES // subject.n)
    beams = np.vstack(each_block(search_batch, spans(len(rows), size)))
    unwanted = (beams == rows[:, None]) | (beams == NONE)
    if subject.deleted is not None:
        unwanted |= subject.deleted[beams]
    beams[unwanted] = NONE
    return np.take_along_axis(beams, np.argsort(unwanted, stable=True), axis=1)


def _descend(
    links: Links, scorer: Scorer | IndexScorer, rows: Array, copies: Array, starts: Array,
    width: int,
) -> Array:  # fmt: skip
    everyone = np.arange(len(rows))
    visited = np.zeros((len(rows), links.n + 1), bool)
    visited[:, NONE] = True
    beam, scores = np.full((len(rows), width), NONE), np.full((len(rows), width), np.inf)
    waiting = np.zeros(beam.shape, bool)
    active, found = everyone, starts
    for _ in range(MOST_HOPS):
        meets_itself = (found == rows[active, None]).any(axis=1, keepdims=True)
        found = distinct(np.hstack([found, np.where(meets_itself, copies[active], NONE)]))
        at, column = np.nonzero(~visited[active[:, None], found])
        query, fresh = active[at], found[at, column]
        visited[query, fresh] = visited[everyone, rows] = True
        new_scores = np.full(found.shape, np.inf)
        new_scores[at, column] = scorer.scores(rows[query], fresh[:, None])[:, 0]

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


def _edges_to_copies(links: Links, scorer: Scorer, rows: Array) -> Array:
    edges = links.edges(rows)
    scores = scorer.scores(rows, edges)
    # Under the inner product a longer row can be nearer than the row itself, and is no copy.
    is_no_nearer = scores >= scorer.scores(rows, rows[:, None])
    is_copy = is_no_nearer & scorer.is_as_near(rows, edges, scores, rivals=rows)
    return np.where(is_copy, edges, NONE)[:, is_copy.any(axis=0)]
