"""Step 9: turns a kNN graph into a graph of fixed degree, from ranks alone."""

import numpy as np

from knngraph.backends.protocol import Backend
from knngraph.data.arrays import Array, spans
from knngraph.engine.space import Space

BATCH_ENTRIES = 1 << 27


def merge_reverse_edges(backend: Backend, pruned: Array, forced: Array | None = None) -> Array:
    """Each row's `forced` edges, the better half of its own, its incoming ones, then the rest."""
    xp, (n, degree) = backend.xp, pruned.shape
    merged = backend.reverse(pruned)
    columns = by_priority(pruned, merged, forced)
    for batch in spans(n, BATCH_ENTRIES // (2 * degree)):
        rows = xp.arange(batch.start, batch.stop, dtype=np.int32)
        table = xp.concatenate([part[batch] for part in columns], axis=1)
        merged[batch] = backend.first_distinct(table, rows, n, degree)
    return merged


def by_priority(pruned: Array, incoming: Array, forced: Array | None) -> list[Array]:
    half = pruned.shape[1] // 2
    return [*([] if forced is None else [forced]), pruned[:, :half], incoming, pruned[:, half:]]


def sort_edges(space: Space, ids: Array, order: Array) -> Array:
    """Sorts each row of `ids` in place by distance, and returns the distances. Taking near rows
    together, in `order`, keeps their shared neighbours in the cache."""
    backend, distances = space.backend, space.xp.empty(ids.shape, np.float32)
    for batch in spans(len(order), space.batch_rows(12 * ids.shape[1])):
        rows = order[batch]
        best = space.nearest_of(rows, backend.take(ids, rows), ids.shape[1])
        backend.put(ids, rows, best.ids)
        backend.put(distances, rows, best.distances)
    return distances
