"""Whatever layout an .h5ad file has, it gives what anndata reads from it."""

import importlib.util
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy import sparse
from sklearn.neighbors import KNeighborsTransformer, kneighbors_graph

from knngraph.errors import InputError
from knngraph.formats.table import read_graph, read_vectors
from sample_files import edge_lists, hdf5_bytes, points, write_links

anndata = pytest.importorskip("anndata")
pd = pytest.importorskip("pandas")
pytestmark = pytest.mark.filterwarnings(
    "ignore::FutureWarning", "ignore::PendingDeprecationWarning"
)

N = 40
X, PCA = points(N, 60), points(N, 8)
GRAPH = kneighbors_graph(PCA, 5, mode="distance")


@pytest.fixture
def write(tmp_path):
    def write(graph=GRAPH, params=None, **parts):
        parts = {"X": X, "obsm": {"X_pca": PCA}, "obsp": {"distances": graph}} | parts
        uns = {"neighbors": {"params": params}} if params else {}
        anndata.AnnData(uns=uns, **parts).write_h5ad(tmp_path / "cells.h5ad")
        return tmp_path / "cells.h5ad"

    return write


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix, float)


def assert_reads_as_anndata(path):
    cells = anndata.read_h5ad(path)
    matrices = {"X": cells.X, **cells.obsm, **{f"layers/{k}": v for k, v in cells.layers.items()}}
    matrices |= {"raw/X": cells.raw.X} if cells.raw else {}
    for key, expected in matrices.items():
        np.testing.assert_array_equal(read_vectors(path, key).values, dense(expected))
    assert read_vectors(path).key == "obsm/X_pca"
    assert cells.obsp
    for key, expected in cells.obsp.items():
        rows = sparse.lil_array(expected).rows.tolist()
        assert [sorted(row) for row in edge_lists(read_graph(path, key=key))] == rows


def test_the_file_in_scanpys_wheel():
    if not (scanpy := importlib.util.find_spec("scanpy")):
        pytest.skip("needs scanpy")
    path = Path(scanpy.origin).parent / "datasets" / "10x_pbmc68k_reduced.h5ad"
    assert_reads_as_anndata(path)
    assert read_vectors(path).notes[0].startswith("Using obsm/X_pca (700 x 50).")
    graph = read_graph(path)
    assert (graph.recorded_k, graph.vectors_key, graph.metric) == (9, "obsm/X_pca", None)
    assert graph.notes[0].startswith("Using obsp/distances (700 x 700).")


@pytest.mark.parametrize("name", ["old.h5ad", "old.h5"])
def test_the_layout_before_anndata_0_7(tmp_path, name):
    obsm = np.zeros(N, [("X_pca", "f4", 8), ("X_umap", "f8", 2)])
    obsm["X_pca"], obsm["X_umap"] = PCA, PCA[:, :2]
    with h5py.File(tmp_path / name, "w") as file:
        for table, rows in {"obs": N, "var": 60}.items():
            file[table] = np.array(
                [(str(i), i) for i in range(rows)], [("index", "S2"), ("n", int)]
            )
        file.create_dataset("obsm", data=obsm, compression="gzip")
        matrices = {"X": sparse.csc_matrix(X), "layers/counts": sparse.csr_matrix(X + 1)}
        for path, matrix in (matrices | {"uns/neighbors/distances": GRAPH}).items():
            group = file.create_group(path)
            group.attrs.update(h5sparse_format=matrix.format, h5sparse_shape=matrix.shape)
            group.update(data=matrix.data, indices=matrix.indices, indptr=matrix.indptr)
    assert_reads_as_anndata(tmp_path / name)


def test_frames_sparse_members_and_a_dense_graph(write):
    frame = pd.DataFrame(PCA, index=map(str, range(N)), columns=list("abcdefgh"))
    frame["flag"], frame["count"] = PCA[:, 0] > 0, pd.array(range(N), "Int64")
    obsm = {"X_pca": frame, "X_counts": sparse.csr_matrix(X)}
    assert_reads_as_anndata(write(GRAPH.toarray(), obsm=obsm, raw={"X": X + 1}))


def test_a_frame_of_text_is_refused_by_column_and_hinders_nothing(write):
    path = write(obsm={"notes": pd.DataFrame({"donor": ["a"] * N}, map(str, range(N)))})
    assert read_vectors(path).key == "X"
    with pytest.raises(InputError, match="column 'donor' of obsm/notes holds 'a'"):
        read_vectors(path, "notes")


@pytest.mark.parametrize("text", [object, "S"])
def test_settings_may_be_arrays_of_one_element(write, text):
    path = write(params={"n_pcs": np.array([3]), "n_neighbors": np.array([6.0])})
    with h5py.File(path, "a") as file:
        settings = {"metric": np.array(["cosine"], text), "use_rep": np.array(["X_pca"], text)}
        file["uns/neighbors/params"].update(settings)
        file["obsp/distances"].attrs["encoding-type"] = np.array(["csr_matrix"], text)
    graph = read_graph(path)
    assert (graph.metric, graph.leading_columns, graph.recorded_k) == ("cosine", 3, 5)
    assert graph.notes == (
        "The file says that the graph was made from the first 3 columns of obsm/X_pca.",
    )
    np.testing.assert_array_equal(graph.vectors, PCA[:, :3])


def test_a_graph_under_another_key_brings_its_own_settings(write):
    path = write(obsp={"z_distances": GRAPH, "z_connectivities": GRAPH + GRAPH.T})
    with h5py.File(path, "a") as file:
        file["uns/z/params/n_neighbors"] = 6
    assert edge_lists(read_graph(path)) == GRAPH.indices.reshape(N, 5).tolist()
    assert [read_graph(path, key=key).recorded_k for key in (None, "z_connectivities")] == [5, 5]


WITH_SELF = KNeighborsTransformer(n_neighbors=5).fit_transform(PCA)
EVERY_PAIR = kneighbors_graph(PCA, N - 1, mode="distance")


@pytest.mark.parametrize(
    ("graph", "params", "k"),
    [
        (GRAPH, {"n_neighbors": 6}, 5),  # scanpy's exact search
        (WITH_SELF, {"n_neighbors": 5}, 5),  # a transformer, such as PyNNDescent's
        (WITH_SELF, {"n_neighbors": 6}, 5),  # rapids-singlecell
        (sparse.csr_matrix(sparse.triu(GRAPH, 25)), {"n_neighbors": 6}, 5),  # a subset
        (GRAPH, {"metric": "euclidean"}, None),
        (GRAPH, {"n_neighbors": 6, "knn": False}, None),
        (EVERY_PAIR.toarray(), {"n_neighbors": 6, "method": "gauss"}, None),
    ],
)
def test_the_recorded_k_never_counts_the_row_itself(write, graph, params, k):
    assert read_graph(write(graph, params)).recorded_k == k


@pytest.mark.parametrize("name", ["obsm", "obsm/X_pca"])
def test_x_never_stands_in_for_linked_components_that_are_gone(write, file_of, name):
    path, other = write(), file_of("pca.h5", hdf5_bytes(**{"obsm/X_pca": PCA}))
    with h5py.File(path, "a") as file:
        del file[name]
    write_links(path, **{name: ("pca.h5", name)})
    assert read_vectors(path).files == (path, other)
    other.unlink()
    for key in (None, "X_pca"):
        with pytest.raises(InputError, match=r"pca\.h5, which does not exist"):
            read_vectors(path, key)
