import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

import sets
from hard_data import CASES
from truth import assert_valid, row_recalls


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_exact_search_agrees_with_scikit_learn_up_to_ties(build, metric):
    x = sets.manifold(5000, 48)
    brute = NearestNeighbors(algorithm="brute", metric=metric).fit(x.astype("f8"))
    distances, ids = brute.kneighbors(n_neighbors=21)
    graph = build(x, 20, algo="exact", metric=metric)
    np.testing.assert_allclose(graph.distances, distances[:, :20], rtol=1e-5, atol=1e-6)
    untied = (np.diff(distances) > 1e-5 * distances[:, 1:]).all(axis=1)
    assert untied.mean() > 0.9
    np.testing.assert_array_equal(graph.neighbors[untied], ids[untied, :20])
    assert graph.summary["exact_rows"] == len(x)


@pytest.mark.parametrize("name", CASES)
def test_exact_search_misses_nothing_on_hard_data(build, full_size, name):
    case = CASES[name]
    x = case.data(None if full_size else 1200)
    graph = build(x, case.k, algo="exact", metric=case.metric)
    assert_valid(graph, x)
    assert row_recalls(graph, x, range(0, len(x), len(x) // 200)).min() == 1
