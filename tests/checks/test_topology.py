import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, connected_components

from knngraph import Graph, audit
from knngraph.checks import examination


@pytest.mark.parametrize("too_large", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_components_and_reach_of_a_damaged_graph(seed, too_large, monkeypatch):
    if too_large:
        monkeypatch.setattr(examination, "find_components", lambda links: None)
    n = 400
    ids = np.random.default_rng(seed).integers(-n // 3, n + n // 3, (n, 3))
    ids[:, 2], ids[0] = ids[:, 1], [1, 2, 3]
    row, column = np.nonzero((ids >= 0) & (ids < n))
    matrix = sparse.coo_array((np.ones(len(row)), (row, ids[row, column])), (n, n)).tocsr()
    found = audit(Graph(ids, np.zeros(ids.shape), "search", "euclidean", 0, "", {})).statistics
    assert found["unreachable"] == n - len(breadth_first_order(matrix, 0)[0])
    if not too_large:
        assert found["components"] == connected_components(matrix, connection="weak")[0]
        assert found["strong_components"] == connected_components(matrix, connection="strong")[0]


def test_a_path_as_long_as_the_graph():
    ids = np.minimum(np.arange(1, 300_001), 299_999)[:, None]
    report = audit(Graph(ids, np.zeros(ids.shape), "search", "euclidean", 5, "", {}))
    assert report.faults["unreachable"] == 5
    assert report.statistics["strong_components"] == 300_000
