import numpy as np
import pytest
from scipy import sparse
from sklearn import neighbors
from sklearn.cluster import DBSCAN
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from knngraph import InputError, KNeighborsTransformer
from sample_files import points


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
