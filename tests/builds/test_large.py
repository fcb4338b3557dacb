"""Timed and huge builds."""

import functools
import timeit

import numpy as np
import pytest

import knngraph
import sets
from hard_data import CASES, normal
from scoring import knn_truth

pytestmark = pytest.mark.large


@pytest.fixture
def build(device):
    return functools.partial(knngraph.build, device=device, kind="knn")


def seconds(build, x, **flags):
    return min(timeit.repeat(lambda: build(x, 15, **flags), number=1, repeat=3))


def test_without_structure_auto_costs_little_more_than_exact_search(build, xp):
    x = xp.asarray(CASES["no structure"].data())
    assert seconds(build, x) <= 1.5 * seconds(build, x, algo="exact")


def test_equal_rows_take_no_longer_than_ordinary_ones(build, xp, algo):
    ordinary = xp.asarray(sets.manifold(200_000, 64))
    assert seconds(build, xp.ones_like(ordinary), algo=algo) <= seconds(build, ordinary, algo=algo)


def test_near_copies_do_not_make_the_work_quadratic(build, xp):
    near, ordinary = xp.asarray(sets.near_copies(200_000)), xp.asarray(sets.manifold(200_000, 64))
    assert seconds(build, near) <= 5 * seconds(build, ordinary)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("n", "d", "degree", "kind"),
    [(4_300_000, 1024, 16, "search"), (8_500_000, 4, 512, "knn"), (17_000_000, 4, 64, "search")],
    ids=["values past 2^32", "edges past 2^32", "candidates past 2^31"],
)
def test_offsets_do_not_wrap(n, d, degree, kind):
    cupy = pytest.importorskip("cupy")
    cupy.get_default_memory_pool().free_all_blocks()
    if cupy.cuda.Device().mem_info[0] < 70e9:
        pytest.skip("needs 70 GB of GPU memory")
    x = sets.manifold(n, d, cupy) if d > 4 else cupy.asarray(normal(np.random.default_rng(0), n, d))
    graph = knngraph.build(x, degree, kind=kind)
    last = cupy.arange(n - 300, n)
    ids, stored, entry_point = graph.neighbors[last], graph.distances[last], graph.entry_point
    del graph
    cupy.get_default_memory_pool().free_all_blocks()
    assert ((ids >= 0) & (ids < n) & (ids != last[:, None])).all()
    true = cupy.sqrt(((x[ids].astype("f8") - x[last][:, None]) ** 2).sum(axis=2))
    cupy.testing.assert_allclose(stored, true, rtol=1e-4)
    # Pruning keeps a search graph's nearest edge, but not all the rest.
    k = degree if entry_point is None else 1
    assert knn_truth(x, k, "euclidean", last).recalls(ids).mean() >= 0.93
