"""faiss's HNSW indexes, through faiss itself."""

from pathlib import Path
from typing import Any

import numpy as np

from knngraph.arrays import Array
from knngraph.errors import InputError
from knngraph.formats.extras import import_extra
from knngraph.formats.mapping import DamagedFile
from knngraph.formats.stored import Layer, StoredGraph
from knngraph.vocabulary import Metric

NO_LINK = -1


def read_graph(path: Path, key: str | None) -> StoredGraph:
    faiss = import_extra("faiss", "faiss")
    index = owner = _read_index(faiss, path)  # `owner` keeps the wrapped indexes alive
    labels = None
    while isinstance(index, faiss.IndexIDMap | faiss.IndexPreTransform | faiss.IndexRefine):
        if isinstance(index, faiss.IndexIDMap):
            labels = faiss.vector_to_array(index.id_map)
        inner = index.base_index if isinstance(index, faiss.IndexRefine) else index.index
        index = faiss.downcast_index(inner)
    if not isinstance(index, faiss.IndexHNSW):
        raise InputError(
            f"it is a faiss {type(owner).__name__}, which holds no HNSW graph. To audit its "
            "results, search it with its own vectors and save the ids and distances as .npz."
        )
    metrics: dict[int, Metric] = {
        faiss.METRIC_L2: "euclidean",
        faiss.METRIC_INNER_PRODUCT: "inner-product",
    }
    metric = metrics.get(index.metric_type)
    base, *upper = _layers(faiss, index.hnsw)
    storage = index.storage and faiss.downcast_index(index.storage)
    is_exact = metric and isinstance(storage, faiss.IndexFlat)
    starts_at_random = isinstance(index, faiss.IndexHNSWCagra) and index.base_level_only
    return StoredGraph(
        "faiss",
        base.neighbors,
        lengths=base.lengths,
        kind="search",
        metric=metric,
        entry_point=None if starts_at_random else index.hnsw.entry_point,
        upper_layers=() if starts_at_random else tuple(upper),
        labels=labels,
        vectors=storage.reconstruct_n(0, storage.ntotal) if is_exact else None,
    )


def _read_index(faiss: Any, path: Path) -> Any:
    """No array may claim more bytes than the file has, or faiss would allocate them."""
    limit = faiss.get_deserialization_vector_byte_limit()
    faiss.set_deserialization_vector_byte_limit(path.stat().st_size)
    try:
        return faiss.read_index(str(path))
    except RuntimeError as error:
        raise DamagedFile(f"faiss says: {str(error).rpartition('failed: ')[2].strip()}") from error
    finally:
        faiss.set_deserialization_vector_byte_limit(limit)


def _layers(faiss: Any, hnsw: Any) -> list[Layer]:
    links, offsets, levels, edges = (
        faiss.vector_to_array(vector)
        for vector in (hnsw.neighbors, hnsw.offsets, hnsw.levels, hnsw.cum_nneighbor_per_level)
    )
    if not len(levels):
        raise InputError("the index is empty. Add vectors before saving it.")
    layers = []
    for level in range(levels.max()):
        members = np.flatnonzero(levels > level)
        windows: Array = np.lib.stride_tricks.sliding_window_view(
            links, edges[level + 1] - edges[level]
        )
        rows = windows[offsets[members].astype(np.int64) + edges[level]]
        ends = rows == NO_LINK  # a search stops at the first
        layers.append(Layer(members, rows, np.where(ends.any(1), ends.argmax(1), rows.shape[1])))
    return layers
