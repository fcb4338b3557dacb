"""Opens whatever `audit` and `repair` are given: our graph, a file, or arrays in memory."""

import os
from pathlib import Path
from typing import Any, get_args

import numpy as np

from knngraph.checks.subject import Subject
from knngraph.data.arrays import Array, as_array
from knngraph.data.dataset import Dataset
from knngraph.errors import InputError
from knngraph.formats.sparse import sparse_graph
from knngraph.formats.stored import StoredGraph
from knngraph.formats.table import read_graph, read_vectors
from knngraph.graph import Graph, as_stored
from knngraph.settings import Kind, MetricName

MOST_ROWS = 2**31 - 1


def open_subject(
    graph: object,
    data: object,
    key: str | None = None,
    graph_key: str | None = None,
    format: str | None = None,
    metric: MetricName | None = None,
    kind: Kind | None = None,
) -> Subject:
    for name, value, choices in (("metric", metric, MetricName), ("kind", kind, Kind)):
        if value not in (None, *get_args(choices)):
            raise InputError(f"--{name} must be {' or '.join(get_args(choices))}, not {value!r}.")
    if isinstance(graph, str | os.PathLike):
        stored = read_graph(graph, format=format, key=graph_key)
    else:
        stored = _from_memory(graph)
    if len(stored.neighbors) > MOST_ROWS:
        raise InputError(f"the graph has more than {MOST_ROWS:,} rows, which is the limit.")
    if data is None:
        return Subject(stored, None, metric, kind)
    if isinstance(data, str | os.PathLike):
        is_h5ad = Path(data).suffix.lower() == ".h5ad"
        vectors = read_vectors(data, key or (stored.vectors_key if is_h5ad else None))
    else:
        vectors = Dataset(_matrix(data, "the data", "biuf", "numbers"))
    unsupported = stored.unsupported_metric or vectors.unsupported_metric
    if unsupported and not (metric or stored.metric):
        raise InputError(
            f"the {'graph' if stored.unsupported_metric else 'data'} is meant for {unsupported!r}, "
            "a metric that knngraph lacks. Pass --metric to use another, or audit the graph "
            "without --data."
        )
    return Subject(
        stored, vectors.values, metric or (None if stored.metric else vectors.metric), kind
    )


def _from_memory(graph: Any) -> StoredGraph:
    if isinstance(graph, Graph):
        _from_memory((graph.neighbors, graph.distances))  # a Graph can be put together by hand
        return as_stored(graph)
    if hasattr(graph, "tocsr"):
        matrix = graph.tocsr()
        if not matrix.nnz:
            raise InputError("the sparse matrix has no entries. Give a graph with edges.")
        parts = {name: getattr(matrix, name) for name in ("data", "indices", "indptr")}
        return sparse_graph("csr", matrix.shape, parts)
    if not (isinstance(graph, tuple) and len(graph) == 2):
        return StoredGraph("npy", _matrix(graph, "the graph", "iu", "integer ids"))
    # faiss and scikit-learn return the distances first; hnswlib and PyNNDescent, the ids.
    pair = [_matrix(part, "each of the pair", "iuf", "numbers") for part in graph]
    ids, distances = sorted(pair, key=lambda part: part.dtype.kind == "f")
    if ids.shape != distances.shape:
        raise InputError(
            f"the ids have shape {ids.shape} and the distances {distances.shape}. "
            "Give one distance for each id."
        )
    return StoredGraph("npz", _matrix(ids, "one of the pair", "iu", "integer ids"), distances)


def _matrix(value: Any, name: str, kinds: str, contents: str) -> Array:
    try:
        array = as_array(value)
    except ValueError as error:
        raise InputError(f"{name} must be a matrix of {contents}: {error}") from error
    if array.dtype.kind not in kinds or array.ndim != 2 or not array.size:
        raise InputError(
            f"{name} must be a dense matrix of {contents} with one row for each point, "
            f"not {np.dtype(array.dtype)} of shape {array.shape}."
        )
    return array
