from pathlib import Path

import numpy as np
import pytest

import sets
from beam import SearchTest, strong_components
from hard_data import CASES, clusters
from truth import assert_valid

FASHION = Path("/usr/share/datasets/fashion-mnist")
needs_fashion = pytest.mark.skipif(not FASHION.exists(), reason="needs dataset-fashion-mnist")
SETS = ["extreme", "blobs", "small-clusters", "zero-rows", "near-copies"]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("name", [*SETS, pytest.param("fashion", marks=needs_fashion)])
def test_a_search_from_the_entry_point_finds_the_neighbours(build, full_size, name, metric):
    small = 2500 if name == "fashion" else 7000  # blobs of over 128 rows share no neighbours
    x, queries, _ = sets.load(name, np, None if full_size else small, FASHION)
    graph = build(x, 64, kind="search", metric=metric)
    assert_valid(graph, x)
    assert strong_components(graph.neighbors) == 1
    search = SearchTest(x, queries if full_size else queries[:500], metric)
    assert search.recalls(graph.neighbors, 64, graph.entry_point).mean() >= 0.98


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner-product"])
@pytest.mark.parametrize("degree", [8, 32])
def test_separated_clusters_are_strongly_connected(build, algo, metric, degree):
    x = clusters(np.random.default_rng(0), 3000, 10, 16, spacing=100, spread=1)
    graph = build(x, degree, kind="search", metric=metric, algo=algo)
    assert_valid(graph, x)
    assert strong_components(graph.neighbors) == 1


@pytest.mark.parametrize("name", ["groups of copies", "one row repeated"])
def test_a_search_can_leave_a_group_of_copies(build, name):
    x = CASES[name].data(8000)
    graph = build(x, 64, kind="search")
    assert_valid(graph, x)
    assert strong_components(graph.neighbors) == 1
    search = SearchTest(x, x[::40] + 0.01, "euclidean")
    _, group, sizes = np.unique(x[:, 0], return_inverse=True, return_counts=True)
    copies = np.flatnonzero(sizes[group] > 100)
    for start in (graph.entry_point, copies[0], copies[len(copies) // 2 + 77], copies[-1]):
        assert search.recalls(graph.neighbors, 64, start).mean() >= 0.98


def test_a_search_reaches_the_satellites_that_fill_values_make(build):
    random = np.random.default_rng(0)
    x = clusters(random, 12_000, 30, 24, spacing=5, spread=1)
    x[random.random(x.shape) < 0.02] = -9999
    graph = build(x, 64, kind="search")
    search = SearchTest(x, x[::24] + 0.01, "euclidean")
    assert search.recalls(graph.neighbors, 64, graph.entry_point).mean() >= 0.97
