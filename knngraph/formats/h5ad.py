"""AnnData's .h5ad. It is read as plain HDF5, so that nothing but the chosen array is loaded."""

import shutil
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from knngraph.data.arrays import spans
from knngraph.data.dataset import Dataset
from knngraph.errors import InputError
from knngraph.formats import container, keys, sparse
from knngraph.formats.extras import import_extra
from knngraph.formats.h5ad_layout import list_graphs, list_vectors, read_settings
from knngraph.formats.h5links import follow
from knngraph.formats.h5output import hdf5_output
from knngraph.formats.h5sources import Sources
from knngraph.formats.mapping import BLOCK_BYTES
from knngraph.formats.stored import StoredGraph
from knngraph.settings import MetricName

METRICS: dict[str, MetricName] = {"euclidean": "euclidean", "l2": "euclidean", "cosine": "cosine"}
USUAL_VECTORS, USUAL_GRAPH = "obsm/X_pca", "obsp/distances"
MOST_VARIABLES_WITHOUT_PCA = 50
"""scanpy finds neighbours in X itself up to this width, and in X_pca beyond it."""
OTHER_VECTORS = "knngraph_key"
"""Our setting for a matrix that scanpy's `use_rep` cannot name, such as a layer."""


def choose_vectors(catalog: keys.Catalog, key: str | None) -> keys.Choice:
    return keys.choose_vectors(catalog, _full_name(catalog, "obsm", key), USUAL_VECTORS)


def read_vectors(path: Path, key: str | None) -> Dataset:
    catalog = list_vectors(h5py.File(path))
    return container.read_vectors(catalog, choose_vectors(catalog, key))


def read_graph(path: Path, key: str | None) -> StoredGraph:
    file = h5py.File(path)
    catalog = list_graphs(file)
    if not catalog:
        raise InputError("it has no graph in obsp. Make one with `knngraph build`.")
    key = key and _full_name(catalog, "obsp", key.removeprefix("uns/neighbors/"))
    graphs = [name for name, entry in catalog.items() if not entry.broken]
    name, notes = keys.choose(catalog, graphs, key, USUAL_GRAPH, "graph", "--graph-key")
    graph = replace(_as_graph(catalog[name]), format="h5ad", notes=notes)

    # With key_added="x", scanpy writes obsp/x_distances and obsp/x_connectivities, and uns/x.
    stem = name.removeprefix("obsp/").removesuffix("distances").removesuffix("connectivities")
    params = read_settings(file, f"uns/{stem.removesuffix('_') or 'neighbors'}/params")
    holds_weights = name.endswith("connectivities")
    graph = replace(graph, recorded_k=_recorded_k(graph, params, holds_weights))
    if holds_weights:
        note = f"{name!r} holds weights, not distances."
        return replace(graph, distances=None, notes=(*notes, note))
    metric = params.get("metric")  # early releases of scanpy did not record it
    if metric is not None and metric not in METRICS:
        return replace(graph, unsupported_metric=str(metric))
    if not params:
        return graph
    graph = replace(graph, metric=None if metric is None else METRICS[metric])
    return _with_vectors(graph, list_vectors(file), params)


def write_copy(
    path: Path, data: Path, key: str | None, graph: StoredGraph, distances: Any, connectivities: Any
) -> None:
    """Copy `data`, then add the graph where `scanpy.pp.neighbors` would put it."""
    write_elem = import_extra("anndata.io", "h5ad").write_elem
    _copy(data, path)
    with hdf5_output(path, "r+") as file:
        n_neighbors = int(distances.indptr[1]) + 1  # scanpy counts the cell itself
        params = {"n_neighbors": n_neighbors, "method": "umap", "metric": graph.metric}
        if graph.leading_columns:
            params["n_pcs"] = graph.leading_columns
        name = choose_vectors(list_vectors(file), key or graph.vectors_key)[0].removeprefix("obsm/")
        params[OTHER_VECTORS if "/" in name else "use_rep"] = name
        for group in {"obsp", "uns"} - file.keys():
            write_elem(file, group, {})
        write_elem(file["obsp"], "distances", distances)
        write_elem(file["obsp"], "connectivities", connectivities)
        record = {"distances_key": "distances", "connectivities_key": "connectivities"}
        write_elem(file["uns"], "neighbors", {**record, "params": params})


def _copy(data: Path, path: Path) -> None:
    original = h5py.File(data)
    for group in {"obsp", "uns"} & original.keys():
        follow(original, group, {})  # the graph cannot be added behind a link that leads nowhere
    sources = Sources(original)
    if not sources.files:
        shutil.copyfile(data, path)
        return
    # A copy of the bytes would keep the links to other files. They could break in another
    # folder, and the graph could be written through them, into the input.
    sources.require_complete()
    anndata = import_extra("anndata", "h5ad")
    with warnings.catch_warnings(action="ignore"), hdf5_output(path) as file:
        anndata.io.write_elem(file, "/", anndata.read_h5ad(data))


def _full_name(catalog: keys.Catalog, group: str, key: str | None) -> str | None:
    return f"{group}/{key}" if f"{group}/{key}" in catalog else key


def _as_graph(entry: keys.Entry) -> StoredGraph:
    if entry.sparse_parts:
        return sparse.sparse_graph(*entry.sparse_parts())
    from scipy.sparse import csr_array, vstack

    dense = entry.open()  # as scanpy stores it under knn=False; a zero is no edge
    blocks = spans(len(dense), BLOCK_BYTES // (8 * dense.shape[1]))
    matrix = vstack([csr_array(dense[rows]) for rows in blocks], "csr")
    parts = {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr}
    return sparse.sparse_graph("csr", matrix.shape, parts)


def _recorded_k(graph: StoredGraph, params: dict[str, Any], holds_weights: bool) -> int | None:
    """scanpy's `n_neighbors` counts the cell itself after an exact search. After a search by
    PyNNDescent or by another transformer it does not, and only the rows show which was used."""
    recorded, lengths = params.get("n_neighbors"), graph.lengths
    assert lengths is not None
    if not isinstance(recorded, int | float) or not 1 <= recorded < np.inf:
        return None
    recorded = int(recorded)
    # Under knn=False every row lists every cell. scanpy records only the method that this needs.
    may_be_full = not holds_weights or params.get("method") == "gauss"
    if not params.get("knn", True) or (may_be_full and np.median(lengths) > recorded + 1):
        return None
    longest = np.argmax(lengths)
    others = np.count_nonzero(graph.neighbors[longest][: lengths[longest]] != longest)
    return (recorded if others >= recorded and not holds_weights else recorded - 1) or None


def _with_vectors(graph: StoredGraph, catalog: keys.Catalog, params: dict[str, Any]) -> StoredGraph:
    named = params.get("use_rep") or params.get(OTHER_VECTORS)
    is_narrow = "X" in catalog and 0 < sum(catalog["X"].shape[1:]) <= MOST_VARIABLES_WITHOUT_PCA
    usual = "X" if is_narrow or params.get("n_pcs") == 0 else USUAL_VECTORS
    name = _full_name(catalog, "obsm", named or usual)
    entry = catalog.get(name or "")
    if entry is None or not (len(entry.shape) == 2 or entry.broken):
        return graph
    rows, described = entry.open(), name
    # scanpy ignores n_pcs when it uses X.
    if name != "X" and (n_pcs := int(params.get("n_pcs", 0))):
        rows, graph = rows[:, :n_pcs], replace(graph, leading_columns=n_pcs)
        described = f"the first {n_pcs} columns of {name}"
    if named:
        note = f"The file says that the graph was made from {described}."
    else:
        note = f"The file does not name the graph's vectors. scanpy's default is {described}."
    notes = (*graph.notes, note)
    return replace(graph, vectors=rows, vectors_key=name, vectors_may_differ=not named, notes=notes)
