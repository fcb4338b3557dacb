"""Chooses new edges and layers for an exported index, in place of the graph's own edges."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from knngraph.backends.choice import choose_backend, machine_failures
from knngraph.data.arrays import Array, is_usable
from knngraph.data.dataset import Dataset
from knngraph.data.metrics import METRICS
from knngraph.engine.hierarchy.layers import BASE, GivenEdges, choose_edges
from knngraph.engine.hierarchy.rows import table_of
from knngraph.formats.index_vectors import index_vectors
from knngraph.formats.stored import StoredGraph
from knngraph.jobs.build import build_graph_file
from knngraph.jobs.query import answer_queries_to_file
from knngraph.parts.resources import Resources
from knngraph.progress import Progress
from knngraph.settings import Settings

CANDIDATE_RECALL = 0.9
"""The recall target for finding each row's candidate edges. It can be low, because pruning drops
most candidates anyway, and the trial searches make up for the ones that are missed."""


def with_index_edges(
    graph: StoredGraph, settings: Settings, is_layered: bool, progress: Progress
) -> StoredGraph:
    """`graph` must be valid and have its vectors. `settings` gives the device and the seed."""
    assert graph.metric
    assert graph.vectors is not None
    x, metric = graph.vectors, METRICS[graph.metric]
    with machine_failures():
        backend = choose_backend(settings.device, progress)
        if not is_usable(x, np) or x.dtype != np.float32 or metric.unit_rows:
            shape = len(x), metric.dimensions(x)
            x = table_of(shape, np.float32, index_vectors(graph).__getitem__)
        given = GivenEdges(graph.neighbors, _holds_nearest_rows(graph))
        searches = EngineSearches(
            replace(settings, kind="knn", recall=CANDIDATE_RECALL, device=backend.name)
        )
        with backend.borrow(None):
            (base, *upper), entry_point = choose_edges(
                x, metric, given, backend, searches, settings.seed, is_layered, progress
            )
    return replace(
        graph, neighbors=base.neighbors, lengths=base.lengths, distances=None,
        upper_layers=tuple(upper), entry_point=entry_point,
    )  # fmt: skip


def _holds_nearest_rows(graph: StoredGraph) -> bool:
    """Whether the graph's edges can serve as the candidates, so that no new search is needed.

    Only a graph from `build` qualifies, because only its file records a measured kNN recall.
    """
    recall = graph.build.get("knn_recall") or {}
    is_wide = graph.neighbors.shape[1] >= BASE.candidates
    return is_wide and float(recall.get("mean", 0)) >= CANDIDATE_RECALL


class EngineSearches:
    """Runs each search as a separate job that writes a file, so results need not fit in memory."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def nearest(self, x: Array, k: int) -> Array:
        settings = replace(self._settings, degree=k)
        return _ids(partial(build_graph_file, Dataset(x), settings, Resources(), Progress()))

    def largest_products(self, queries: Array, x: Array, k: int) -> Array:
        settings = replace(self._settings, metric="inner-product")
        given = Dataset(queries), Dataset(x), k, settings, Resources(), Progress()
        return _ids(partial(answer_queries_to_file, *given))


def _ids(write: Callable[[Path], object]) -> Array:
    with tempfile.TemporaryDirectory(prefix="knngraph-") as folder:
        write(path := Path(folder, "neighbors.h5"))
        with h5py.File(path) as file:
            ids = file["neighbors"]
            return table_of(ids.shape, np.int32, ids.__getitem__)
