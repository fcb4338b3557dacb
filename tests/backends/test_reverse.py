import numpy as np
import pytest

from backend_cases import call, padded


@pytest.mark.parametrize(
    ("n", "width"),
    [(2, 1), pytest.param(300, 8, marks=pytest.mark.racecheck), (2500, 33), (200, 130)],
)
def test_incoming_edges_by_column_then_id_even_for_hubs(backend, n, width):
    rng = np.random.default_rng(0)
    popularity = rng.random((n, n))
    popularity[:, :2] /= 1000
    graph = np.argsort(popularity)[:, :width].astype("i4")
    graph[rng.random(graph.shape) < 0.1] = -1
    expected = [padded(np.nonzero(row == graph.T)[1], width) for row in range(n)]
    reverse = call(backend, "reverse", graph)
    np.testing.assert_array_equal(reverse, np.array(expected, "i4"), strict=True)
