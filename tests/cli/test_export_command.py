from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from sklearn.neighbors import KNeighborsTransformer, NearestNeighbors

from knngraph.data.fingerprint import fingerprint
from knngraph.graph import Graph
from sample_files import (
    bin_bytes,
    cagra_bytes,
    diskann_bytes,
    hnswlib_bytes,
    true_neighbors,
    vecs_bytes,
)

X = np.random.default_rng(0).random((200, 3), dtype="f4")
IDS, DISTANCES = true_neighbors(X, 9)
KNN = Graph(IDS, DISTANCES, "knn", "euclidean", None, fingerprint(X), {})
SEARCH = replace(KNN, kind="search", entry_point=5)


@pytest.fixture(autouse=True)
def files(run):
    np.save("x.npy", X)
    np.save("other.npy", X[::-1])
    np.save("ids.npy", IDS)
    KNN.save("knn.h5")
    SEARCH.save("search.h5")
    replace(KNN, metric="inner-product").save("dot.h5")
    Path("vamana").write_bytes(diskann_bytes([IDS[0, :3], *IDS[1:]], 0))


def test_plain_arrays(run):
    run("export search.h5 -o g.IVECS")
    run("export knn.h5 -o g.bin --to ibin -k 4")
    run("export search.h5 -o g.npz")
    assert Path("g.IVECS").read_bytes() == vecs_bytes(IDS)
    assert Path("g.bin").read_bytes() == bin_bytes(IDS[:, :4])
    saved = np.load("g.npz")
    np.testing.assert_array_equal(saved["neighbors"], IDS)
    np.testing.assert_array_equal(saved["distances"], DISTANCES)
    assert (saved["kind"], saved["metric"], saved["entry_point"]) == ("search", "euclidean", 5)


def test_csr_is_what_scikit_learn_makes(run):
    run("export knn.h5 -o g.npz --to csr -k 6")
    ours, theirs = sparse.load_npz("g.npz"), KNeighborsTransformer(n_neighbors=6).fit_transform(X)
    np.testing.assert_array_equal(ours.indices, theirs.indices)
    np.testing.assert_allclose(ours.data, theirs.data, rtol=1e-5)


def test_a_foreign_graph_loses_its_self_column_and_its_squares(run):
    distances, ids = NearestNeighbors(n_neighbors=10).fit(X).kneighbors(X)
    np.savez("faiss.npz", I=ids, D=distances**2)
    run("export faiss.npz --data x.npy -o g.npz")
    np.testing.assert_array_equal(np.load("g.npz")["neighbors"], IDS)
    np.testing.assert_allclose(np.load("g.npz")["distances"], DISTANCES, rtol=1e-6)


def test_k_keeps_the_nearest_of_a_matrix_sorted_by_column(run):
    sparse.save_npz("sparse.npz", KNN.to_csr().sorted_indices())
    run("export sparse.npz --data x.npy -o g.ibin -k 3")
    assert Path("g.ibin").read_bytes() == bin_bytes(IDS[:, :3])


def test_a_cagra_index_needs_no_data_to_become_an_hnswlib_index(run):
    index = pytest.importorskip("hnswlib").Index("l2", X.shape[1])
    Path("cagra.bin").write_bytes(cagra_bytes(true_neighbors(X, 32)[0], X))
    run("export cagra.bin -o g.hnswlib")
    index.load_index("g.hnswlib")
    assert (index.knn_query(X, 1)[0][:, 0] == np.arange(len(X))).mean() > 0.98


def test_an_index_of_bytes_is_exported_with_their_values(run):
    faiss, x = pytest.importorskip("faiss"), (255 * np.c_[X, X[::-1, :1]]).astype("u1")
    Path("bytes.hnswlib").write_bytes(hnswlib_bytes(true_neighbors(x, 16)[0], x))
    assert "4 uint8 values" in run("export bytes.hnswlib -o g.faiss").stderr
    np.testing.assert_array_equal(faiss.read_index("g.faiss").reconstruct_n(), x)


def test_frozen_points_are_not_exported(run):
    Path("frozen").write_bytes(diskann_bytes([*IDS, IDS[0]], start=len(X), frozen=1))
    run("export frozen --data x.npy -o g.ibin")
    assert Path("g.ibin").read_bytes() == bin_bytes(IDS)
    run("export frozen --data x.npy -o g.hnswlib")
    run("audit g.hnswlib --data x.npy --min-recall 0.95")


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("search.h5 --to csr", "--kind knn"),
        ("search.h5 --to h5ad", "--kind knn"),
        ("search.h5 --to npz -k 3", "--kind knn"),
        ("search.h5 --to csr --kind knn", "build --kind knn"),
        ("knn.h5 --to hnswlib --data x.npy", "--kind search"),
        ("dot.h5 --to csr", "never negative"),
        ("knn.h5 --to npz --metric cosine", "Leave out --metric"),
        ("knn.h5 --to npz -k 10", "9 or less"),
        ("knn.h5", "Pass --to"),
        ("knn.h5 --to h5ad --data x.npy", ".h5ad file as --data"),
        ("search.h5 --to faiss", "Pass them as --data"),
        ("ids.npy --to csr", "Pass the vectors as --data"),
        ("search.h5 --to hnswlib --data other.npy", "fingerprint"),
        ("vamana --to ivecs", "knngraph repair"),
        ("knn.h5 --to npz --data out", "also an input"),
    ],
)
def test_a_refusal_names_the_remedy_and_keeps_the_old_output(run, line, remedy):
    Path("out").write_text("old")
    before = sorted(Path().iterdir())
    assert remedy in run(f"export {line} -o out", status=2).stderr
    assert (Path("out").read_text(), sorted(Path().iterdir())) == ("old", before)


@pytest.mark.parametrize("graph", ["bad.h5", "bad.npy"])
@pytest.mark.parametrize("bad_id", [-1, len(X), 7, IDS[7, 0]])
def test_a_graph_with_faults_is_never_exported(run, graph, bad_id):
    ids = IDS.copy()
    ids[7, 8] = bad_id
    replace(SEARCH, neighbors=ids).save("bad.h5")
    np.save("bad.npy", ids)
    assert (
        "repair" in run(f"export {graph} --kind search --data x.npy -o g.hnswlib", status=1).stderr
    )
    assert not Path("g.hnswlib").exists()


def test_the_vectors_beside_a_diskann_graph_are_an_input(run):
    Path("vamana.data").write_bytes(bin_bytes(X))
    for line in ("repair vamana -o", "export vamana --to npz -o", "audit vamana --html"):
        assert "also an input" in run(f"{line} vamana.data", status=2).stderr
    assert Path("vamana.data").read_bytes() == bin_bytes(X)
