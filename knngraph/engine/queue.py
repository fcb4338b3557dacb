"""Orders the queries for the search, and cuts them into parts.

The *queue* holds three strata (see `sampling.py`): the ordinary queries, then the outlying ones,
then any surplus copies. Within a stratum, near queries are next to each other. A *part* is a slice
of the queue that lies within one stratum.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from knngraph.data.arrays import Array, true_places
from knngraph.engine.copies import find_frequent
from knngraph.engine.kmeans import is_far
from knngraph.engine.prepare import row_hashes
from knngraph.engine.state import QUERIES, State
from knngraph.parts.runner import Runner
from knngraph.parts.store import Record


@dataclass(frozen=True)
class QueueFacts:
    sizes: list[int]
    """The number of queries in each stratum."""
    strata: list[int]
    """The stratum of each part."""

    def parts_of(self, *strata: int) -> list[int]:
        return [part for part, stratum in enumerate(self.strata) if stratum in strata]


def queue_queries(run: Runner, exact: bool) -> QueueFacts:
    with run.stage("partition"):
        if QUERIES in run.task.inputs and not exact:
            run.each_chunk(assign_queries, QUERIES)
        record = run.once(make_queue, exact=exact)
    return QueueFacts(record["sizes"], record["strata"])


def assign_queries(state: State, name: str, chunk: int) -> Record:
    rows = state.queries.rows[state.task.chunks_of(name)[chunk]]
    found = state.assigning_table("arrange").nearest(state.queries.x, rows, 1)
    return {"labels": found.ids[:, 0], "residuals": found.scores[:, 0]}


def make_queue(state: State, exact: bool) -> Record:
    xp, take = state.xp, state.backend.take
    copies = _copies(state)
    order, is_outlying = _ordered_queries(state, exact, copies.get("kept"))
    ordinary, outlying = order, order[:0]
    # If most of the queries seem to be outlying, all are treated as ordinary.
    if is_outlying is not None and 0 < 2 * len(places := true_places(is_outlying)) <= len(order):
        ordinary, outlying = take(order, true_places(~is_outlying)), take(order, places)
    groups = [ordinary, outlying, xp.asarray(copies.get("surplus", order[:0]))]
    queue, sizes = xp.concatenate(groups), [len(group) for group in groups]
    del order, ordinary, outlying, groups

    bounds, strata = [0], []
    for stratum, size in enumerate(sizes):
        start, parts = bounds[-1], -(-size // state.plan.part_rows)
        bounds += [start + size * (part + 1) // parts for part in range(parts)]
        strata += parts * [stratum]
    record = {"queue": queue, "sizes": sizes, "bounds": bounds, "strata": strata}
    if "originals" in copies:
        record["originals"] = copies["originals"]
    if not state.plan.resident:  # Record where each query's results will be in the parts' files.
        record["places"] = places = xp.empty(len(queue), np.int32)
        for start, stop in pairwise(bounds):
            places[queue[start:stop]] = start + state.places_for(queue[start:stop])
    return record


def _copies(state: State) -> Record:
    """The fields of the queries' `Copies`. They are missing if no query is surplus."""
    if state.skip_self:
        return state.store.load("set_copies_aside")
    if state.settings.within_radius:
        return {}
    copies = find_frequent(state.queries, row_hashes(state, QUERIES))
    return copies._asdict() if copies else {}


def _ordered_queries(state: State, exact: bool, kept: Array | None) -> tuple[Array, Array | None]:
    """The queries sorted by their nearest list, and a mask of those far from that list's centre.

    `kept` lists the queries that are not surplus, or is None if no query is. The mask is None for a
    job that treats all its queries alike.
    """
    xp, take = state.xp, state.backend.take
    if state.skip_self:
        is_outlying = state.store.load("arrange").get("is_outlying")
        return state.lists.rows, None if is_outlying is None else xp.asarray(is_outlying)
    rows = state.queries.rows if kept is None else kept
    if exact:  # Every query scans every list, so their order does not matter.
        return rows, None
    labels, residuals = (
        state.joined("assign_queries", name, state.task.chunks_of(QUERIES), QUERIES)
        for name in ("labels", "residuals")
    )
    order = take(rows, xp.argsort(take(labels, rows), kind="stable"))
    return order, is_far(take(residuals, order))
