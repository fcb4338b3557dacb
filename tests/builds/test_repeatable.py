import numba
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import knngraph
import sets
from hard_data import CASES
from knngraph.engine import space
from truth import assert_same


@pytest.fixture(scope="module", params=["spikes", "bits", "one row repeated"])
def x(request):
    return sets.extreme(4000) if request.param == "spikes" else CASES[request.param].data(4000)


@pytest.fixture(params=[("knn", "ivf-pq"), ("knn", "exact"), ("search", "ivf-flat")], ids="-".join)
def flags(request):
    kind, algo = request.param
    return {"degree": 16, "kind": kind, "algo": algo, "seed": 3}


def test_the_batch_size_changes_nothing(device, monkeypatch, x, flags):
    roomy = knngraph.build(x, device=device, **flags)
    monkeypatch.setitem(space.BATCH_BYTES, device, 1 << 20)
    if device == "gpu":
        monkeypatch.setattr("knngraph.backends.gpu.backend.MOST_SCRATCH", 2 << 20)
    assert_same(knngraph.build(x, device=device, **flags), roomy)


def test_the_number_of_threads_changes_nothing(x, flags):
    threads = numba.get_num_threads()
    if threads == 1:
        pytest.skip("needs two cores")
    parallel = knngraph.build(x, device="cpu", **flags)
    numba.set_num_threads(1)
    try:
        with threadpool_limits(1):
            assert_same(knngraph.build(x, device="cpu", **flags), parallel)
    finally:
        numba.set_num_threads(threads)


@pytest.mark.on_dask
def test_only_the_seed_changes_the_graph(build, full_size):
    x = sets.manifold(200_000 if full_size else 4000, 32)
    first, again, other = (build(x, 16, kind="search", seed=seed) for seed in (0, 0, 1))
    assert_same(first, again)
    assert not np.array_equal(first.neighbors, other.neighbors)
