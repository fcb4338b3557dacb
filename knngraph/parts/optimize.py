"""Step 9 in parts. Detours, reverse edges and the ring all cross the borders between parts.

A part leaves its pruned edges sorted by where their targets are stored, so each other part finds
the edges that it receives in one run. An edge is one number: its target, then 10 bits of column,
then its source.
"""

import numpy as np

from knngraph.data.arrays import Array, namespace, spans
from knngraph.engine import navigation
from knngraph.engine.optimize import by_priority
from knngraph.parts.layout import COPIES
from knngraph.parts.paged import neighbourhoods, renamed
from knngraph.parts.site import Site
from knngraph.parts.store import Piece
from knngraph.parts.table import Table

COLUMN_BITS, PART_BITS, ROW_BITS = 10, 22, 31
GOLDEN = (5**0.5 - 1) / 2


def prune(site: Site, part: int) -> Piece:
    xp, rows, k, degree = site.xp, site.rows_of(part), site.settings.k, site.settings.degree or 0
    nearest, pruned = site.stored("search", "ids", rows), xp.empty((len(rows), degree), np.int32)
    most = site.plan.memory // 2 // (12 * k + 4 * degree)
    for batch, names, slots in neighbourhoods(rows, nearest, len(site.space), most):
        graph, own = slots[site.stored("search", "ids", names)], slots[rows[batch]]
        pruned[batch] = renamed(site.backend.prune(graph, degree, own)[own], names)
        del graph
    pruned = pruned[xp.argsort(rows)]
    edges = site["places"][pruned].astype(np.int64) << COLUMN_BITS | xp.arange(degree)
    edges = (edges << PART_BITS | xp.arange(len(rows))[:, None])[pruned >= 0]
    edges.sort()
    return {"ids": pruned, "rows": xp.sort(rows), "edges": edges}


def merge(site: Site, part: int) -> Piece:
    xp, space, layout, degree = site.xp, site.space, site.layout, site.settings.degree or 0
    rows, span, kept = site.rows_of(part), site.parts[part], len(layout["order"])
    if layout["part_strata"][part] == COPIES:
        links = xp.asarray(layout["links"][span.start - kept : span.stop - kept])
        table = xp.hstack([links, site.stored("prune", "ids", links[:, -1].copy())])
        ids = site.backend.first_distinct(table, rows, len(space), degree)
    else:
        exits = navigation.long_edges(
            space, degree, [site.settings.seed, part], rows, site["order"]
        )
        onward = Table.of(layout["queue"])[xp.asarray(_ring(span, kept))]
        forced = xp.hstack([onward[:, None], exits])
        incoming = _incoming(site, span, degree)[site["places"][rows] - span.start]
        table = xp.hstack(by_priority(site.stored("prune", "ids", rows), incoming, forced))
        ids = site.backend.first_distinct(table, rows, len(space), degree)
        del exits, forced, incoming, table
        if "links" in layout:
            copy = site["first_copies"][rows]
            ids[:, -1] = xp.where(copy >= 0, copy, ids[:, -1])
        if "anchor" in layout:
            ids[xp.flatnonzero(rows == layout["anchor"]), -2] = layout["root"]
    return site.finished(rows, *space.nearest_of(rows, ids, degree)[:2])


def _ring(span: slice, n: int) -> Array:
    """The place after each of `span` on one ring through n places, which needs no table.

    x -> (a x + 1) mod 2^m is a single cycle if a mod 4 is 1, and stays one when it skips the
    numbers from n up. A golden a sends near places far apart, so each row gets its own exit.
    """
    modulus = 1 << (n - 1).bit_length()
    factor = int(modulus * GOLDEN) // 4 * 4 + 1
    onward, beyond = np.arange(span.start, span.stop), np.arange(span.stop - span.start)
    while len(beyond):
        onward[beyond] = (factor * onward[beyond] + 1) % modulus
        beyond = beyond[onward[beyond] >= n]
    return onward


def _incoming(site: Site, span: slice, degree: int) -> Array:
    """What `Backend.reverse` gives for the rows that are stored at `span`."""
    xp, count, shift = site.xp, span.stop - span.start, COLUMN_BITS + PART_BITS
    held = [xp.empty(0, np.int64)]
    for part, stratum in enumerate(site.layout["part_strata"]):
        if stratum == COPIES:
            break
        piece = site.store.load("prune", part)
        own = namespace(piece["edges"])
        start, stop = piece["edges"].searchsorted(
            own.asarray([span.start << shift, span.stop << shift])
        )
        for batch in spans(int(stop - start), count * degree):
            edges = piece["edges"][int(start) : int(stop)][batch]
            sources = xp.asarray(piece["rows"][edges & (1 << PART_BITS) - 1])
            edges = xp.asarray(edges) - (span.start << shift)
            held.append(edges >> PART_BITS << ROW_BITS | sources)
            if sum(map(len, held)) > 1.5 * count * degree:  # hubs receive any number of edges
                best = _best(held, count, degree)
                held = [best[best >= 0]]
    best = _best(held, count, degree)
    return xp.where(best >= 0, best & (1 << ROW_BITS) - 1, -1).astype(np.int32)


def _best(held: list[Array], count: int, degree: int) -> Array:
    """Each target's first `degree` edges, padded with -1. Empties `held`."""
    xp = namespace(held[0])
    edges = xp.concatenate([*held, xp.full(1, -1, np.int64)])
    held.clear()
    edges.sort()
    starts = edges.searchsorted(xp.arange(count + 1) << COLUMN_BITS + ROW_BITS)
    places = starts[:-1, None] + xp.arange(degree)
    return edges[xp.where(places < starts[1:, None], places, 0)]
