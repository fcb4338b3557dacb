"""The command's anonymous memory, as the system measures it."""

import sys

import numpy as np
import pytest

import knngraph
import sets
from scaling import watched_build
from truth import assert_recall, assert_valid

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
MIB = 1 << 20


@pytest.fixture
def peak(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "2")

    def peak(x, kind, limit, k):
        data, graph = tmp_path / "data.npy", tmp_path / "graph.h5"
        np.save(data, x)
        flags = "-k", k, "--kind", kind, "--device", "cpu", "--memory-limit", limit, "--quiet"
        knngraph.build(
            np.load(data, "r")[:2500], k, kind=kind, device="cpu", memory_limit=limit
        )  # compiles
        used = watched_build(data, "-o", graph, *flags)[2]
        assert sorted(tmp_path.iterdir()) == [data, graph]
        assert_valid(knngraph.load(graph), x)
        if kind == "knn":
            assert_recall(knngraph.load(graph), x, samples=100)
        return used

    return peak


@pytest.mark.parametrize("kind", ["knn", "search"])
@pytest.mark.parametrize("limit", [8 * MIB, pytest.param(48 * MIB, marks=pytest.mark.large)])
def test_a_file_four_times_the_limit_builds_within_it(peak, kind, limit):
    x = sets.manifold(4 * limit // (4 * 256), 256)
    assert peak(x, kind, limit, 8) <= peak(x[:100], kind, limit, 8) + limit + 16 * MIB


@pytest.mark.large
@pytest.mark.parametrize("kind", ["knn", "search"])
def test_ten_times_the_rows_take_few_more_bytes_each(peak, kind):
    x = sets.manifold(1_000_000, 8)
    assert peak(x, kind, 16 * MIB, 8) - peak(x[:100_000], kind, 16 * MIB, 8) <= 32 * 900_000
