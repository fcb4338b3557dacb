"""Plain HDF5, and its ann-benchmarks flavour."""

from pathlib import Path

import h5py

from knngraph.data.arrays import Array
from knngraph.data.dataset import Dataset
from knngraph.errors import InputError
from knngraph.formats import h5ad, keys, knngraph
from knngraph.formats.h5arrays import list_datasets, open_array, text_attribute
from knngraph.formats.h5output import hdf5_output
from knngraph.formats.stored import StoredGraph
from knngraph.settings import MetricName

METRICS: dict[str | None, MetricName] = {
    "euclidean": "euclidean",
    "angular": "cosine",
    "cosine": "cosine",
    "dot": "inner-product",
    "ip": "inner-product",
}


def read_vectors(path: Path, key: str | None) -> Dataset:
    file = h5py.File(path)
    if h5ad.is_anndata(file):
        return h5ad.read_vectors(path, key)
    if key is None and knngraph.is_graph_file(file):
        raise InputError("it holds a graph, not vectors. Give the data that it was built from.")
    catalog = list_datasets(file)
    values = open_array(catalog[keys.choose_vectors(catalog, key)])
    distance = text_attribute(file, "distance") if "train" in catalog else None
    metric = METRICS.get(distance)
    return Dataset(values, metric, unsupported_metric=None if metric else distance)


def read_graph(path: Path, key: str | None) -> StoredGraph:
    file = h5py.File(path)
    if h5ad.is_anndata(file):
        return h5ad.read_graph(path, key)
    if knngraph.is_graph_file(file) and key in (None, "neighbors"):
        return knngraph.read_graph(path, key)
    catalog = list_datasets(file)
    ids = keys.choose_ids(catalog, key)
    keys.refuse_query_results(catalog, ids)
    distances, notes = keys.distances_beside(catalog, ids)
    return StoredGraph(
        "hdf5",
        open_array(catalog[ids]),
        open_array(catalog[distances]) if distances else None,
        notes=notes,
    )


def write_vectors(path: Path, values: Array) -> None:
    with hdf5_output(path) as file:
        file["train"] = values
