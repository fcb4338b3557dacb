import numpy as np
import pytest

from backend_cases import HOSTILE_IDS, call, clustered, distinct_ids, padded, true_scores


def knn_graph(n, width):
    x, _ = clustered([n], 3)
    return np.argsort(true_scores(x, x, False))[:, 1 : width + 1].copy()


def check_prune(backend, graph, degree):
    n = len(graph)
    edges = [distinct_ids(row, own, n) for own, row in enumerate(graph)]
    expected = []
    for own in edges:
        ids = list(own)
        detours = [sum(far in edges[via] for via in ids[:at]) for at, far in enumerate(ids)]
        expected.append(padded([ids[at] for at in np.argsort(detours, kind="stable")], degree))
    order = np.random.default_rng(0).permutation(n).astype("i4")
    pruned = call(backend, "prune", graph, degree, order)
    np.testing.assert_array_equal(pruned, np.array(expected, "i4"), strict=True)


@pytest.mark.parametrize(
    ("n", "width", "degree"),
    [(2, 1, 1), (150, 16, 8), (150, 37, 37), (200, 128, 64), (310, 300, 9)],
)
def test_edges_with_the_fewest_detours_stay(backend, n, width, degree):
    check_prune(backend, knn_graph(n, width).astype("i4"), degree)


@pytest.mark.parametrize("dtype", ["i4", "i8"])
@pytest.mark.racecheck
def test_bad_ids_self_edges_and_repeats_do_not_count(backend, dtype):
    graph, rng = knn_graph(150, 37).astype(dtype), np.random.default_rng(1)
    hostile = [150, *(HOSTILE_IDS if dtype == "i8" else [-1, 2**31 - 1, -(2**31)])]
    graph[::2, 9], graph[::3, 2], graph[::5, 0] = graph[::2, 4], graph[::3, 20], range(0, 150, 5)
    spoiled = rng.random(graph.shape) < 0.15
    spoiled[7], spoiled[8, 3:] = True, True
    graph[spoiled] = rng.choice(np.array(hostile, dtype), spoiled.sum())
    check_prune(backend, graph, 16)


def test_some_rows_alone_get_what_they_would_among_all(backend):
    graph, order = knn_graph(150, 16).astype("i4"), np.arange(150, dtype="i4")
    some = order[:40:-3].copy()
    among_all, alone = (call(backend, "prune", graph, 8, rows) for rows in (order, some))
    np.testing.assert_array_equal(alone[some], among_all[some])
