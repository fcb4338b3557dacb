"""AnnData's .h5ad. It is read as plain HDF5, so that nothing but the chosen array is loaded."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py

from knngraph.data.arrays import Array
from knngraph.data.dataset import Dataset
from knngraph.errors import InputError
from knngraph.formats import keys, sparse
from knngraph.formats.extras import import_extra
from knngraph.formats.h5arrays import open_array, text_attribute
from knngraph.formats.h5output import hdf5_output
from knngraph.formats.stored import StoredGraph
from knngraph.settings import MetricName

METRICS: dict[str, MetricName] = {"euclidean": "euclidean", "l2": "euclidean", "cosine": "cosine"}
USUAL_VECTORS = "obsm/X_pca"
MOST_VARIABLES_WITHOUT_PCA = 50
"""scanpy finds neighbours in X itself up to this width, and in X_pca beyond it."""
OTHER_VECTORS = "knngraph_key"
"""Our setting for a matrix that scanpy's `use_rep` cannot name, such as a layer."""


@dataclass(frozen=True)
class Matrix:
    """A dense dataset, or the group that holds a sparse matrix."""

    node: Any
    shape: tuple[int, ...]
    dtype: Any

    def rows(self) -> Array:
        if isinstance(self.node, h5py.Dataset):
            return open_array(self.node)
        return sparse.dense_rows(*self.sparse_parts())

    def sparse_parts(self) -> tuple[str, tuple[int, ...], sparse.Parts]:
        layout = str(text_attribute(self.node, "encoding-type")).removesuffix("_matrix")
        return layout, self.shape, {name: open_array(part) for name, part in self.node.items()}


def is_anndata(file: h5py.File) -> bool:
    return text_attribute(file, "encoding-type") == "anndata"


def choose_vectors(file: h5py.File, key: str | None) -> str:
    catalog = _list_matrices(file)
    return keys.choose_vectors(catalog, _full_name(catalog, "obsm", key), USUAL_VECTORS)


def read_vectors(path: Path, key: str | None) -> Dataset:
    file = h5py.File(path)
    return Dataset(_list_matrices(file)[choose_vectors(file, key)].rows())


def read_graph(path: Path, key: str | None) -> StoredGraph:
    file = h5py.File(path)
    catalog = _list_matrices(file, "obsp")
    graphs = [
        name
        for name, matrix in catalog.items()
        if name.startswith("obsp/") and isinstance(matrix.node, h5py.Group)
    ]
    if not graphs:
        raise InputError("it has no sparse graph in obsp. Make one with `knngraph build`.")
    name = _full_name(catalog, "obsp", key) or (graphs[0] if len(graphs) == 1 else "obsp/distances")
    if name not in graphs:
        raise InputError(
            f"it has no graph {name}. Pass --graph-key with one of: {', '.join(graphs)}."
        )
    graph = replace(sparse.sparse_graph(*catalog[name].sparse_parts()), format="h5ad")
    if name.endswith("connectivities"):
        return replace(graph, distances=None, notes=(f"{name!r} holds weights, not distances.",))
    params = _parameters(file, name.removeprefix("obsp/"))
    metric = METRICS.get(params.get("metric", ""))
    if metric is None:
        return replace(graph, unsupported_metric=params.get("metric"))
    return _with_vectors(replace(graph, metric=metric), catalog, params)


def write_copy(
    path: Path, data: Path, key: str | None, graph: StoredGraph, distances: Any, connectivities: Any
) -> None:
    """Copy `data` byte for byte, then add the graph where `scanpy.pp.neighbors` would put it."""
    write_elem = import_extra("anndata.io", "h5ad").write_elem
    shutil.copyfile(data, path)
    with hdf5_output(path, "r+") as file:
        n_neighbors = int(distances.indptr[1]) + 1  # scanpy counts the cell itself
        params = {"n_neighbors": n_neighbors, "method": "umap", "metric": graph.metric}
        if graph.leading_columns:
            params["n_pcs"] = graph.leading_columns
        name = choose_vectors(file, key or graph.vectors_key).removeprefix("obsm/")
        params[OTHER_VECTORS if "/" in name else "use_rep"] = name
        for group in {"obsp", "uns"} - file.keys():
            write_elem(file, group, {})
        write_elem(file["obsp"], "distances", distances)
        write_elem(file["obsp"], "connectivities", connectivities)
        record = {"distances_key": "distances", "connectivities_key": "connectivities"}
        write_elem(file["uns"], "neighbors", {**record, "params": params})


def _list_matrices(file: h5py.File, *more_groups: str) -> dict[str, Matrix]:
    groups = [group for group in ("obsm", "layers", *more_groups) if group in file]
    matrices = {}
    for name in ["X", "raw/X", *(f"{group}/{name}" for group in groups for name in file[group])]:
        node = file.get(name)
        if isinstance(node, h5py.Dataset):
            matrices[name] = Matrix(node, node.shape, node.dtype)
        elif node is not None and "shape" in node.attrs:
            matrices[name] = Matrix(node, tuple(node.attrs["shape"].tolist()), node["data"].dtype)
    return matrices


def _full_name(catalog: keys.Catalog, group: str, key: str | None) -> str | None:
    return f"{group}/{key}" if f"{group}/{key}" in catalog else key


def _parameters(file: h5py.File, distances_key: str) -> dict[str, Any]:
    """The settings that scanpy recorded for the graph with this key."""
    name = distances_key.removesuffix("distances").removesuffix("_") or "neighbors"
    nodes = file.get(f"uns/{name}/params", {})
    names = ("metric", "use_rep", "n_pcs", OTHER_VECTORS)  # None is a dataset with no size
    values = {key: nodes[key][()] for key in names if key in nodes and nodes[key].size}
    return {
        key: value.decode() if isinstance(value, bytes) else value for key, value in values.items()
    }


def _with_vectors(
    graph: StoredGraph, catalog: dict[str, Matrix], params: dict[str, Any]
) -> StoredGraph:
    named = params.get("use_rep") or params.get(OTHER_VECTORS)
    is_wide = "X" not in catalog or catalog["X"].shape[1] > MOST_VARIABLES_WITHOUT_PCA
    usual = USUAL_VECTORS if is_wide and params.get("n_pcs") != 0 else "X"
    name = _full_name(catalog, "obsm", named or usual)
    if name not in catalog:
        return graph
    rows = catalog[name].rows()
    if name != "X" and (n_pcs := int(params.get("n_pcs", 0))):
        rows, graph = rows[:, :n_pcs], replace(graph, leading_columns=n_pcs)
    return replace(graph, vectors=rows, vectors_key=name, vectors_may_differ=not named)
