import sys

import numpy as np
import pytest
from scipy import sparse

from knngraph.errors import InputError
from knngraph.formats.table import read_graph
from sample_files import (
    bin_bytes,
    cagra_bytes,
    diskann_bytes,
    edge_lists,
    hdf5_bytes,
    hnswlib_bytes,
    npy_bytes,
    npz_bytes,
    points,
    true_neighbors,
    vecs_bytes,
)

X = points()
IDS, DISTANCES = true_neighbors(X, 4)
RAGGED = [row[: 1 + number % 4] for number, row in enumerate(IDS)]

IDS_ALONE = {
    "g.npy": npy_bytes(IDS),
    "g.npz": npz_bytes(graph=IDS, data=X[:, :4]),
    "g.h5": hdf5_bytes(knn=IDS),
    "g.ivecs": vecs_bytes(IDS),
    "g.ibin": bin_bytes(IDS),
    "g.u64bin": bin_bytes(IDS.astype("u8"), header="<QQ"),
    "cagra.bin": cagra_bytes(IDS),
    "hnswlib.bin": hnswlib_bytes(IDS, X),
    "vamana": diskann_bytes(IDS, 0),
}
WITH_DISTANCES = {
    "named.npz": npz_bytes(indices=IDS, distances=DISTANCES, labels=IDS[:, :2]),
    "capitals.npz": npz_bytes(Indices=IDS, Distances=DISTANCES),
    "short.npz": npz_bytes(i=IDS, d=DISTANCES),
    "unnamed.npz": npz_bytes(np.savez_compressed, arr_0=DISTANCES, arr_1=IDS),
    "nested.h5": hdf5_bytes(options={"chunks": True}, **{"a/ids": IDS, "a/dists": DISTANCES}),
    "truth.ibin": bin_bytes(IDS, DISTANCES),
}


@pytest.mark.parametrize("name", IDS_ALONE | WITH_DISTANCES)
def test_ids_and_distances_are_found(file_of, name):
    graph = read_graph(file_of(name, (IDS_ALONE | WITH_DISTANCES)[name]))
    assert edge_lists(graph) == IDS.tolist()
    np.testing.assert_array_equal(graph.distances, DISTANCES if name in WITH_DISTANCES else None)


@pytest.mark.parametrize("filler", [-1, 2**32 - 1, 2**63 - 1, -(2**63)])
def test_ids_keep_their_width_and_their_faults(file_of, filler):
    ids = IDS.astype("i8")
    ids[7, 3] = filler
    for name, content in {"g.npy": npy_bytes(ids), "g.h5": hdf5_bytes(ids=ids)}.items():
        assert read_graph(file_of(name, content)).neighbors[7, 3] == filler


def test_a_chosen_graph_does_not_take_anothers_distances(file_of):
    path = file_of("g.npz", npz_bytes(neighbors=IDS, distances=DISTANCES, other=IDS[::-1]))
    graph = read_graph(path, key="other")
    assert (edge_lists(graph), graph.distances) == (IDS[::-1].tolist(), None)
    assert "'distances' was not checked" in graph.notes[0]


def test_ivecs_rows_may_differ_in_length(file_of):
    graph = read_graph(file_of("g.ivecs", vecs_bytes(RAGGED)))
    assert edge_lists(graph) == [row.tolist() for row in RAGGED]


def test_diskann_brings_its_start_and_the_vectors_beside_it(file_of):
    file_of("ann.data", bin_bytes(X))
    graph = read_graph(file_of("ann", diskann_bytes(RAGGED, start=11)))
    assert (graph.format, graph.kind, graph.entry_point) == ("diskann", "search", 11)
    assert edge_lists(graph) == [row.tolist() for row in RAGGED]
    np.testing.assert_array_equal(graph.vectors, X)


@pytest.mark.parametrize("dtype", ["f4", "f2", "i1"])
@pytest.mark.parametrize("version", [4, 5, 6])
def test_cagra_brings_its_vectors_metric_and_labels(file_of, version, dtype):
    labels = np.arange(40)[::-1] if version > 4 else None
    graph = read_graph(file_of("index", cagra_bytes(IDS, X.astype(dtype), version, 2, labels)))
    assert (graph.kind, graph.metric, graph.entry_point) == ("search", "cosine", None)
    np.testing.assert_array_equal(graph.neighbors, IDS)
    np.testing.assert_array_equal(graph.vectors, X.astype(dtype))
    np.testing.assert_array_equal(graph.labels, labels)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_sparse_rows_keep_their_zeros(tmp_path, layout):
    rows, columns = [0, 0, 1, 2, 2, 2], [0, 2, 0, 0, 1, 2]
    matrix = sparse.coo_array(([0.0, 2, 1, 3, 4, 0], (rows, columns))).asformat(layout)
    sparse.save_npz(tmp_path / "g.npz", matrix)
    graph = read_graph(tmp_path / "g.npz")
    assert edge_lists(graph) == [[0, 2], [0], [0, 1, 2]]
    assert graph.distances[:].tolist() == [[0, 2, 0], [1, 0, 0], [3, 4, 0]]


def test_a_csr_matrix_keeps_a_bad_column_and_ones_are_no_distances(tmp_path):
    sparse.save_npz(tmp_path / "g.npz", sparse.csr_array(([1.0, 1], [-1, 0], [0, 1, 2]), (2, 2)))
    graph = read_graph(tmp_path / "g.npz")
    assert (edge_lists(graph), graph.distances) == ([[-1], [0]], None)


def test_h5ad_brings_the_metric_and_the_components_that_scanpy_used(tmp_path):
    anndata = pytest.importorskip("anndata")
    matrix = sparse.csr_matrix((DISTANCES.ravel(), IDS.ravel(), np.arange(41) * 4))
    anndata.AnnData(
        points(40, 60),
        obsm={"X_pca": X},
        obsp={"distances": matrix, "connectivities": matrix},
        uns={"neighbors": {"params": {"metric": "cosine", "n_pcs": 3}}},
    ).write_h5ad(tmp_path / "cells.h5ad")
    graph = read_graph(tmp_path / "cells.h5ad")
    assert (edge_lists(graph), graph.metric) == (IDS.tolist(), "cosine")
    np.testing.assert_array_equal(graph.vectors, X[:, :3])
    assert read_graph(tmp_path / "cells.h5ad", key="connectivities").distances is None


def assert_layers_nest(graph):
    members = set(range(len(graph.neighbors)))
    for layer in graph.upper_layers:
        assert set(layer.members) < members
        members = set(layer.members)
        assert {id for row in edge_lists(layer) for id in row} <= members
    assert graph.upper_layers
    assert graph.entry_point in members


def test_an_index_that_hnswlib_wrote(tmp_path):
    x, labels = points(500), 1000 + np.arange(500)[::-1]
    index = pytest.importorskip("hnswlib").Index("l2", 6)
    index.init_index(600, M=5)
    index.add_items(x, labels, num_threads=1)
    index.mark_deleted(labels[9])
    index.save_index(str(tmp_path / "index.bin"))
    graph = read_graph(tmp_path / "index.bin")
    np.testing.assert_array_equal(graph.vectors, x)
    np.testing.assert_array_equal(graph.labels, labels)
    assert np.flatnonzero(graph.deleted).tolist() == [9]
    nearest = true_neighbors(x, 1)[0][:, 0]
    assert np.mean([id in row for id, row in zip(nearest, edge_lists(graph), strict=True)]) > 0.9
    assert_layers_nest(graph)


def test_an_hnswlib_file_that_lacks_its_promised_layers_is_read_with_a_note(file_of):
    graph = read_graph(file_of("index.bin", hnswlib_bytes(IDS, X, top_level=1)))
    assert graph.entry_point is None
    assert "crashes" in graph.notes[0]


@pytest.mark.parametrize("recipe", ["HNSW5", "IDMap,HNSW5", "IDMap2,HNSW5_SQ8"])
def test_an_index_that_faiss_wrote(tmp_path, recipe):
    faiss = pytest.importorskip("faiss")
    x, labels = points(500), 7 * np.arange(500) if "IDMap" in recipe else None
    index = faiss.index_factory(6, recipe)
    index.train(x)
    index.add(x) if labels is None else index.add_with_ids(x, labels)
    faiss.write_index(index, str(tmp_path / "x.index"))
    graph = read_graph(tmp_path / "x.index")
    np.testing.assert_array_equal(graph.vectors, None if "SQ8" in recipe else x)
    np.testing.assert_array_equal(graph.labels, labels)
    assert (graph.metric, graph.neighbors.shape) == ("euclidean", (500, 10))
    assert edge_lists(graph) == [row[row >= 0].tolist() for row in graph.neighbors]
    assert_layers_nest(graph)


def test_a_faiss_index_without_a_graph_is_refused(file_of):
    faiss = pytest.importorskip("faiss")
    with pytest.raises(InputError, match="IndexFlatL2, which holds no HNSW graph"):
        read_graph(file_of("x.index", faiss.serialize_index(faiss.IndexFlatL2(4)).tobytes()))


def test_a_missing_extra_is_named(file_of, monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    with pytest.raises(InputError, match=r"pip install 'knngraph\[faiss\]'"):
        read_graph(file_of("x.index", b"IHNf" + bytes(40)))


def test_from_settles_a_file_that_cannot_be_recognised(file_of):
    path = file_of("truth.bin", bin_bytes(IDS))
    with pytest.raises(InputError, match="--from"):
        read_graph(path)
    assert edge_lists(read_graph(path, format="ibin")) == IDS.tolist()


BAD_FILES = {
    "floats.npy": (npy_bytes(X), "integer ids"),
    "data.fvecs": (vecs_bytes(X), "integer ids"),
    "two.npz": (npz_bytes(a=IDS, b=IDS), "--graph-key"),
    "unequal.npz": (npz_bytes(ids=IDS, distances=DISTANCES[:, :2]), "one distance for each id"),
    "future.cagra": (cagra_bytes(IDS, version=9), "version 9"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_file_that_holds_no_usable_graph_is_refused(file_of, name):
    content, cause = BAD_FILES[name]
    with pytest.raises(InputError, match=cause):
        read_graph(file_of(name, content))


def test_a_choice_among_graphs_is_noted(file_of):
    graph = read_graph(file_of("g.npz", npz_bytes(neighbors=IDS, other=IDS[:, :2])))
    assert graph.notes == (
        "Using neighbors (40 x 4). --graph-key can choose another: other (40 x 2).",
    )


@pytest.mark.parametrize(
    ("named", "metric"), [("cosine", "cosine"), (np.array([b"cosine"]), "cosine"), ("l1", None)]
)
def test_plain_hdf5_may_name_its_metric(file_of, named, metric):
    assert read_graph(file_of("g.h5", hdf5_bytes({"metric": named}, ids=IDS))).metric == metric
