import os
import pickle
from unittest import mock

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import neighbors
from sklearn.cluster import DBSCAN
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from knngraph import InputError, KNeighborsTransformer
from knngraph.jobs import exact_index
from knngraph.parts import plan
from sample_files import points
from truth import on_host


@parametrize_with_checks([KNeighborsTransformer(device="cpu")])
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("mode", "k"), [("distance", 7), ("connectivity", 7), ("connectivity", 1)])
def test_it_agrees_with_scikit_learns_class(device, mode, k, metric):
    x, new = np.split(points(300), [250])
    ours = KNeighborsTransformer(k, mode=mode, metric=metric, device=device)
    theirs = neighbors.KNeighborsTransformer(n_neighbors=k, mode=mode, metric=metric)
    for method, rows in [("fit_transform", x), ("transform", new)]:
        found, expected = getattr(ours, method)(rows), getattr(theirs, method)(rows)
        assert found.shape == expected.shape
        np.testing.assert_array_equal(found.indices, expected.indices)
        np.testing.assert_allclose(found.data, expected.data, rtol=1e-4, atol=1e-6)


def test_new_rows_get_their_true_neighbours_among_many_fitted_ones(device):
    x, new = np.split(make_blobs(20_300, 16, centers=30, random_state=0)[0], [20_000])
    found = KNeighborsTransformer(9, device=device).fit(x).transform(new)
    expected = neighbors.KNeighborsTransformer(n_neighbors=9).fit(x).transform(new)
    assert abs(found - expected).max() < 1e-4


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("k", [None, 1, 12])
@pytest.mark.parametrize("has_queries", [True, False])
def test_kneighbors_agrees_with_scikit_learn(device, metric, k, has_queries):
    x, new = np.split(points(300), [250])
    ours = KNeighborsTransformer(7, metric=metric, device=device).fit(x)
    theirs = neighbors.KNeighborsTransformer(n_neighbors=7, metric=metric).fit(x)
    queries = new if has_queries else None
    (distances, ids), expected = ours.kneighbors(queries, k), theirs.kneighbors(queries, k)
    np.testing.assert_array_equal(ids, expected[1])
    np.testing.assert_allclose(distances, expected[0], rtol=1e-4, atol=1e-6)
    np.testing.assert_array_equal(ours.kneighbors(queries, k, return_distance=False), ids)
    for mode in ("connectivity", "distance"):
        found, wanted = (each.kneighbors_graph(queries, k, mode) for each in (ours, theirs))
        assert abs(found - wanted).max() < 1e-4


def test_kneighbors_refuses_more_neighbours_than_rows():
    fitted = KNeighborsTransformer().fit(points(40))
    assert fitted.kneighbors(points(3), 40)[1].shape == (3, 40)
    for queries, k in ((points(3), 41), (None, 40), (None, 0)):
        with pytest.raises(InputError, match="n_neighbors"):
            fitted.kneighbors(queries, k)


def test_the_fitted_rows_are_indexed_once(device, xp, monkeypatch):
    fitted = KNeighborsTransformer(device=device).fit(xp.asarray(points(3000)))
    monkeypatch.setattr(exact_index, "start", mock.Mock(side_effect=AssertionError))
    monkeypatch.setattr(exact_index, "BATCH_BYTES", 2000)
    ids = fitted.kneighbors(xp.asarray(points(3000)[:50]), 1, return_distance=False)
    assert isinstance(ids, xp.ndarray)
    assert on_host(ids).ravel().tolist() == list(range(50))


UNLIKE_THE_FITTED_ROWS = {
    "float64": ("euclidean", lambda x: x.astype("f8") + 1e-9),
    "tiny": ("euclidean", lambda x: x * np.float32(1e-20)),
    "huge": ("euclidean", lambda x: x * np.float32(1e20)),
    "zero rows": ("cosine", lambda x: x * (np.arange(len(x)) % 2)[:, None].astype("f4")),
}


@pytest.mark.parametrize("name", UNLIKE_THE_FITTED_ROWS)
def test_queries_that_need_another_conversion_than_the_fitted_rows(device, name):
    (metric, change), x = UNLIKE_THE_FITTED_ROWS[name], points(300).astype("f4")
    ours = KNeighborsTransformer(metric=metric, device=device).fit(x)
    for queries in (x[:20], change(x[:20]), x[20:40]):
        true = np.sort(cdist(queries, x, metric), axis=1)[:, :5]
        found = ours.kneighbors(queries)[0]
        np.testing.assert_allclose(
            found, np.nan_to_num(true, nan=1), rtol=1e-5, atol=1e-6 * (metric == "cosine")
        )


def test_a_larger_k_than_was_fitted_finds_enough_copies(device):
    x = np.repeat(points(10), 50, axis=0)
    distances, ids = KNeighborsTransformer(3, device=device).fit(x).kneighbors(x[:1], 40)
    assert (distances == 0).all()
    assert ids[0].tolist() == list(range(40))


def test_rows_that_do_not_fit_in_memory_are_searched_in_parts(device, monkeypatch, caplog):
    x, new = np.split(points(3000), [2900])
    expected = KNeighborsTransformer(device=device).fit(x).transform(new)
    monkeypatch.setattr(plan, "fits_whole", lambda *_: False)
    caplog.set_level("INFO", "knngraph")
    fitted = KNeighborsTransformer(device=device)
    assert fitted.fit_transform(x).shape == (2900, 2900)
    assert "parts" in caplog.text
    assert abs(fitted.transform(new) - expected).max() == 0


def test_it_pickles_and_follows_new_parameters(device, xp):
    x, new = np.split(points(300), [250])
    fitted = KNeighborsTransformer(device=device).fit(xp.asarray(x))
    saved = pickle.dumps(fitted)
    assert b"cupy" not in saved
    assert abs(pickle.loads(saved).transform(new) - fitted.transform(new)).max() == 0
    fresh = KNeighborsTransformer(9, metric="cosine", device=device).fit(x)
    fitted.set_params(n_neighbors=9, metric="cosine")
    assert abs(fitted.transform(new) - fresh.transform(new)).max() == 0


def test_dbscan_finds_the_blobs_in_a_pipeline():
    x, labels = make_blobs(600, 5, centers=3, cluster_std=0.3, random_state=0)
    ours, theirs = (
        make_pipeline(each(n_neighbors=15), DBSCAN(1.5, metric="precomputed")).fit_predict(x)
        for each in (KNeighborsTransformer, neighbors.KNeighborsTransformer)
    )
    np.testing.assert_array_equal(ours, theirs)
    assert adjusted_rand_score(labels, ours) > 0.95


def test_sparse_rows_give_the_graph_of_the_dense_ones():
    x = np.maximum(points(200), 0)
    graphs = [KNeighborsTransformer(9).fit_transform(rows) for rows in (x, sparse.csr_array(x))]
    assert abs(graphs[0] - graphs[1]).max() == 0


def test_scanpy_takes_it_as_its_transformer():
    scanpy = pytest.importorskip("scanpy")
    ours, theirs = scanpy.AnnData(points(300)), scanpy.AnnData(points(300))
    scanpy.pp.neighbors(ours, transformer=KNeighborsTransformer(15))
    scanpy.pp.neighbors(theirs, n_neighbors=15)
    assert abs(ours.obsp["connectivities"] - theirs.obsp["connectivities"]).max() < 1e-3


@pytest.mark.parametrize(
    "parameters",
    [{"n_neighbors": 0}, {"n_neighbors": 40}, {"mode": "weights"}, {"metric": "inner-product"}],
)
def test_unusable_parameters_are_refused_by_fit(parameters):
    with pytest.raises(InputError):
        KNeighborsTransformer(**parameters).fit(points(40))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_changing_the_array_after_fit_changes_no_answer(device, xp, metric):
    x, new = np.split(points(3000), [2900])
    expected = neighbors.NearestNeighbors(metric=metric).fit(x)
    given = xp.array(x)
    fitted = KNeighborsTransformer(metric=metric, device=device).fit(given)
    given[:] = given[::-1] - 3
    for each in (fitted, pickle.loads(pickle.dumps(fitted))):
        for queries in (new, None):
            ids = on_host(each.kneighbors(queries)[1])
            np.testing.assert_array_equal(ids, expected.kneighbors(queries)[1])


def test_a_file_too_large_to_copy_must_not_change(tmp_path, monkeypatch):
    x, path = points(300), tmp_path / "x.npy"
    np.save(path, x)
    os.utime(path, (0, 0))
    copied = KNeighborsTransformer().fit(path)
    monkeypatch.setattr(exact_index, "available_memory", lambda: x.nbytes)
    watched = KNeighborsTransformer().fit(path)
    assert abs(watched.transform(x) - copied.transform(x)).max() == 0
    np.save(path, x[::-1])
    assert copied.kneighbors(x, 1)[1].ravel().tolist() == list(range(300))
    with pytest.raises(InputError, match="changed while it was being used"):
        watched.transform(x)


def test_an_empty_batch_is_refused_in_plain_words():
    with pytest.raises(InputError, match="has 0 rows"):
        KNeighborsTransformer().fit(points(40)).transform(np.ma.array(points(40)[:0]))


@pytest.mark.parametrize("name", ["copies", "huge integers"])
def test_the_largest_n_neighbors_works_when_the_index_must_be_made_again(device, name):
    x, new = np.repeat(points(2), 1500, axis=0), points(5).astype("f8") + 1e-9
    origin = 0
    if name == "huge integers":
        x, new, origin = (100 * points(3000)).astype("i8"), (100 * points(5)).astype("i8"), 2**60
    found = KNeighborsTransformer(1024, device=device).fit(x + origin).transform(new + origin)
    expected = np.sort(cdist(new, x))[:, :1025]
    np.testing.assert_allclose(found.data.reshape(5, -1), expected, rtol=1e-5, atol=1e-12)


def test_a_larger_one_is_refused_by_its_own_name():
    x = points(3000)
    fitted = KNeighborsTransformer().fit(x)
    for call in (
        lambda: KNeighborsTransformer(1025).fit(x),
        lambda: fitted.kneighbors(None, 1025),
        lambda: fitted.kneighbors(x[:2], 2000),
    ):
        with pytest.raises(InputError, match=r"n_neighbors is .* Give 1,024 or fewer"):
            call()
