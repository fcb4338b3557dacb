"""Writes a graph in another tool's format, if it is sound and of the kind that the tool needs."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from knngraph import converters
from knngraph.checks.subject import Subject
from knngraph.errors import InputError
from knngraph.formats import h5ad, npz
from knngraph.formats.extras import import_extra
from knngraph.formats.stored import StoredGraph, Vectors
from knngraph.formats.table import format_module, identify
from knngraph.plain import as_plain
from knngraph.progress import Progress
from knngraph.vocabulary import Kind, Metric

INDEXES = ("hnswlib", "faiss")
MATRICES = ("csr", "h5ad")
LIBRARIES = {"faiss": "faiss", "h5ad": "anndata"}


@dataclass(frozen=True)
class Request:
    target: str
    k: int | None
    metric: Metric | None
    kind: Kind | None
    data: Path | None
    key: str | None


def export_graph(
    path: Path, graph: StoredGraph, vectors: Vectors | None, request: Request, progress: Progress
) -> StoredGraph:
    """Write `graph` to `path`, and return it as it was written."""
    target = request.target
    graph = _with_flags(graph, request)
    _check_request(graph, request)
    if target in INDEXES:  # judge the graph as it will be searched: in one layer, from one row
        graph = replace(graph, entry_point=graph.entry_point or 0, upper_layers=())
    if vectors and not graph.metric:
        graph = replace(graph, metric=vectors.metric)
    subject = Subject(graph, vectors.values if vectors else None, request.metric, graph.kind)
    graph = _cut(as_plain(subject, progress), request.k)

    progress.stage("write")
    if target not in MATRICES:
        format_module(target).write_graph(path, graph)
        return graph
    converters.require_true_distances(graph.metric, target)  # the audit may have inferred it
    edges = graph.neighbors, graph.distances
    if target == "csr":
        npz.write_sparse(path, converters.sparse_rows(*converters.with_self(*edges)))
    else:
        matrices = converters.sparse_rows(*edges), converters.connectivities(*edges)
        h5ad.write_copy(path, cast(Path, request.data), request.key, str(graph.metric), *matrices)
    return graph


def _with_flags(graph: StoredGraph, request: Request) -> StoredGraph:
    if graph.kind and request.kind not in (None, graph.kind):
        raise InputError(
            f"this is a {graph.kind} graph, and --kind cannot change that. "
            f"Make another with `knngraph build --kind {request.kind}`."
        )
    if graph.format == "knngraph" and request.metric not in (None, graph.metric):
        raise InputError(f"this graph's metric is {graph.metric}. Leave out --metric.")
    likely: Kind = "search" if request.target in INDEXES else "knn"
    return replace(graph, kind=graph.kind or request.kind or likely)


def _check_request(graph: StoredGraph, request: Request) -> None:
    target = request.target
    if request.k is not None:
        converters.require_true_neighbors(graph.kind, "-k")
    if target in MATRICES:
        converters.require_true_neighbors(graph.kind, target)
        converters.require_true_distances(request.metric or graph.metric, target)
    if target in INDEXES and graph.kind == "knn":
        raise InputError(
            f"{target} needs a search graph: in a kNN graph, a search cannot leave the cluster "
            "where it starts. Build with --kind search."
        )
    if target == "h5ad" and not (request.data and identify(request.data) == "h5ad"):
        raise InputError("h5ad is written as a copy of the data. Pass the .h5ad file as --data.")
    if request.data is None and graph.vectors is None:
        if target in INDEXES:
            raise InputError(f"{target} stores the vectors with the graph. Pass them as --data.")
        if graph.format != "knngraph" and (target in MATRICES or (request.k and not graph.ordered)):
            raise InputError("this export needs true distances. Pass the vectors as --data.")
    if target in LIBRARIES:
        import_extra(LIBRARIES[target], target)


def _cut(graph: StoredGraph, k: int | None) -> StoredGraph:
    degree = graph.neighbors.shape[1]
    if k is not None and k > degree:
        raise InputError(f"-k is {k}, and the graph's degree is {degree}. Give {degree} or less.")
    distances = None if graph.distances is None else graph.distances[:, :k]
    return replace(graph, neighbors=graph.neighbors[:, :k], distances=distances)
