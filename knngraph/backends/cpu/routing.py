"""Runs trial searches on a layered graph such as HNSW's, and adds edges where they fail.

The searches follow the graph as the index's own library will. They always run on the CPU.
"""

from typing import NamedTuple

import numpy as np

from knngraph.backends.cpu.edge_lists import append, length_of
from knngraph.backends.cpu.keys import EMPTY, NO_ID, key_score, make_key
from knngraph.backends.cpu.loops import Workers, compiled, frozen, inlined
from knngraph.backends.cpu.occlusion import insert_key
from knngraph.backends.cpu.simd import prefetch
from knngraph.backends.cpu.vectors import dot, quick_squared_gap
from knngraph.data.arrays import Array

GROWTH, LEAST_BATCHES, MOST_BATCH = 8, 64, 1 << 14
"""A batch of searches is at most 1 / GROWTH of those done so far, and 1 / LEAST_BATCHES of them
all. In a larger batch, many searches would fail for lack of the same edge, and each would add an
edge of its own."""
QUERIES_A_TASK = 256
SEEN_SLOTS = 1 << 12
"""The size of the hash table of rows that a search has scored. A row that is overwritten there is
merely scored again."""
EXPANDED = 1 << 31
"""A bit of a key that no id uses. It marks the rows of a beam whose edges have been followed."""


class Hierarchy(NamedTuple):
    """All the layers of an index in one table. An upper layer of m rows holds the ranks below m."""

    edges: Array
    """In the base layer, row i's edges are `edges[i]`. In any upper layer l, they are
    `edges[starts[l] + ranks[i]]`."""
    starts: Array
    ranks: Array
    entry_point: int


class Trials(NamedTuple):
    """Searches, and what they should find."""

    queries: Array
    rows: Array
    """Search i is for `queries[rows[i]]`."""
    goals: Array
    """Search i should find the rows `goals[i]`."""
    limits: Array
    """Search i also succeeds as soon as it sees any row that scores `limits[i]` or less."""
    beam: int
    starts: Array | None = None
    """The row at which each search starts in its layer. If None, searches descend from the top."""
    choices: int = 1
    """If a search misses a goal, its `choices` best rows are considered. The one that has the
    fewest edges gets an edge to the goal."""


def link_missed_goals(
    workers: Workers, x: Array, inner: bool, graph: Hierarchy, level: int, trials: Trials,
    most: int,
) -> float:  # fmt: skip
    """Runs the trials, and adds an edge to each goal that is missed.

    A search descends greedily to the layer `level`, and runs a beam search there. A missed goal
    gets an edge from one of the beam's best rows that have fewer than `most` edges. A score is the
    squared distance, or with `inner` minus the dot product.

    The searches run in batches, and each batch sees the edges that the earlier ones added. Returns
    the mean number of edges that a search added.
    """
    x, queries, total = frozen(x), frozen(trials.queries), len(trials.rows)
    top, starts = level, trials.starts
    if starts is None:
        top, starts = len(graph.starts) - 1, np.full(total, graph.entry_point, np.int32)

    def run(batch: slice) -> int:
        rows, goals = (frozen(each[batch].astype(np.int32)) for each in (trials.rows, trials.goals))
        limits = frozen(trials.limits[batch].astype(np.float32))
        beams = np.full((len(rows), trials.beam), EMPTY)
        beams[:, 0] = starts[batch]

        def task(part: slice) -> None:
            seen = np.full(SEEN_SLOTS, -1, np.int64)
            _descend(
                x, inner, graph, top, level, queries, rows[part], limits[part], seen, beams[part]
            )

        workers.spread(task, len(rows), QUERIES_A_TASK)
        return int(_link(graph, level, beams, goals, trials.choices, most))

    done = added = 0
    while done < total:
        size = 1 + min(done // GROWTH, total // LEAST_BATCHES, MOST_BATCH)
        added += run(slice(done, done + size))
        done += size
    return added / total


@compiled
def _descend(
    x: Array, inner: bool, graph: Hierarchy, top: int, level: int, queries: Array, rows: Array,
    limits: Array, seen: Array, beams: Array,
) -> None:  # fmt: skip
    """`beams[i, 0]` holds the id at which search i starts. A search that reaches its limit has
    succeeded, and its beam is emptied so that `_link` adds no edge."""
    for i in range(len(rows)):
        query = queries[rows[i]]
        beams[i, 0] = make_key(_score(query, x[beams[i, 0]], inner), beams[i, 0])
        for layer in range(top, level - 1, -1):
            beam, number = beams[i] if layer == level else beams[i, :1], 2 * i + (layer == level)
            if _search(x, inner, graph, layer, query, limits[i], beam, seen, number):
                beams[i] = EMPTY
                break


@compiled
def _link(graph: Hierarchy, level: int, beams: Array, goals: Array, choices: int, most: int) -> int:
    added = 0
    for i in range(len(beams)):
        for goal in goals[i]:
            if _holds(beams[i], goal):
                continue
            source, fewest = -1, most
            for column in range(beams.shape[1]):
                if beams[i, column] == EMPTY or (column >= choices and source >= 0):
                    break
                place = _place(graph, level, beams[i, column])
                length = length_of(graph.edges[place])
                if length < fewest:
                    source, fewest = place, length
            if source >= 0:
                added += append(graph.edges[source], goal, most)
    return added


@compiled
def _search(
    x: Array, inner: bool, graph: Hierarchy, layer: int, query: Array, limit: float, beam: Array,
    seen: Array, number: int,
) -> bool:  # fmt: skip
    """A best-first search from `beam[0]`. Returns whether it stopped at a row within `limit`."""
    beam[0] &= ~EXPANDED
    place = 0
    while place < len(beam):
        if key_score(beam[0]) <= limit:
            return True
        if beam[place] & EXPANDED:  # EMPTY has that bit too.
            place += 1
            continue
        edges = graph.edges[_place(graph, layer, beam[place])]
        beam[place] |= EXPANDED
        length = length_of(edges)
        for column in range(length):
            row = edges[column]
            slot, entry = row * 0x9E3779B1 >> 15 & SEEN_SLOTS - 1, number << 32 | row
            if seen[slot] == entry:
                continue
            seen[slot] = entry
            prefetch(x[edges[min(column + 1, length - 1)]])
            key = make_key(_score(query, x[row], inner), row)
            if key < beam[-1] and not _holds(beam, row):
                place = min(place, insert_key(beam, len(beam) - 1, key))
    return False


@inlined
def _score(query: Array, row: Array, inner: bool) -> float:
    score: float = -dot(query, row) if inner else quick_squared_gap(query, row)[0]
    return score


@inlined
def _id(key: int) -> int:
    return key & NO_ID & ~EXPANDED


@inlined
def _holds(keys: Array, row: int) -> bool:
    found = False
    for key in keys:
        found |= _id(key) == row
    return found


@inlined
def _place(graph: Hierarchy, layer: int, key: int) -> int:
    return int(graph.starts[layer] + graph.ranks[_id(key)]) if layer else _id(key)
