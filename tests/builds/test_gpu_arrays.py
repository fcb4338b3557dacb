import gc

import numpy as np
import pytest

import knngraph
import sets
from hard_data import CASES
from knngraph.backends.choice import choose_backend
from knngraph.progress import Progress
from truth import assert_same, assert_valid, on_host

pytestmark = pytest.mark.gpu


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


class OnlyDlpack:
    """Another library's GPU array: it offers DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("form", ["plain", "fortran", "dlpack"])
def test_a_gpu_array_gives_the_same_graph_in_cupy_arrays(cupy, form):
    x = sets.manifold(5000, 32)
    rows = cupy.asarray(x, order="F" if form == "fortran" else "C")
    graph = knngraph.build(OnlyDlpack(rows) if form == "dlpack" else rows, 16)
    from_host = knngraph.build(x, 16)
    assert type(graph.neighbors) is type(graph.distances) is cupy.ndarray
    assert type(from_host.neighbors) is type(from_host.distances) is np.ndarray
    assert graph.summary["device"] == from_host.summary["device"] == "gpu"
    assert_valid(graph, x)
    assert_same(graph, from_host)
    assert graph.fingerprint == from_host.fingerprint
    np.testing.assert_array_equal(rows.get(), x)


@pytest.mark.parametrize("name", ["near copies", "lattice"])
def test_both_backends_prune_and_reverse_to_the_same_graph(name):
    knn = knngraph.build(CASES[name].data(5000), 64, kind="knn", algo="exact").neighbors
    results = []
    for device in ("cpu", "gpu"):
        backend = choose_backend(device, Progress())
        order = backend.xp.arange(len(knn), dtype=np.int32)
        pruned = backend.prune(backend.xp.asarray(knn), 32, order)
        results.append((pruned.tolist(), backend.reverse(pruned).tolist()))
    assert results[0] == results[1]


def test_a_build_follows_the_current_stream(cupy):
    x = cupy.asarray(np.random.default_rng(0).standard_normal((20_000, 8), dtype="f4"))
    expected = knngraph.build(x, 16).neighbors.get()
    with cupy.cuda.Stream(non_blocking=True):
        assert (knngraph.build(x, 16).neighbors.get() == expected).all()


def test_answers_come_back_where_the_queries_were(cupy):
    base, queries = sets.manifold(5000, 32), sets.manifold(2000, 32, seed=2)
    expected = knngraph.query(queries, base)
    for own, other in ((cupy, np), (np, cupy), (cupy, cupy)):
        result = knngraph.query(own.asarray(queries), other.asarray(base))
        assert type(result.neighbors) is type(result.distances) is own.ndarray
        np.testing.assert_array_equal(on_host(result.neighbors), expected.neighbors)
    on_cpu = knngraph.query(cupy.asarray(queries), cupy.asarray(base), device="cpu")
    assert (on_cpu.summary["device"], type(on_cpu.neighbors)) == ("cpu", cupy.ndarray)


JOBS = {
    "knn": lambda x: knngraph.build(x, 16, kind="knn"),
    "search": lambda x: knngraph.build(x, 16),
    "from the host": lambda x: knngraph.build(x.get(), 16, kind="knn", metric="cosine"),
    "in parts": lambda x: knngraph.build(x.get(), 16, kind="knn", memory_limit="600MiB"),
    "query": lambda x: knngraph.query(x[::2].copy(), x),
    "transformer": lambda x: knngraph.KNeighborsTransformer().fit(x).transform(x[:100_000]),
}


@pytest.mark.parametrize("job", JOBS)
def test_a_job_gives_its_memory_back(cupy, job):
    x, pool = sets.manifold(1_500_000, 64, cupy), cupy.get_default_memory_pool()
    gc.collect()
    pool.free_all_blocks()
    before = pool.total_bytes()
    gc.disable()  # The memory must come back by itself, and not at some later collection.
    try:
        result = JOBS[job](x)
        assert pool.total_bytes() - before <= 1 << 30
    finally:
        gc.enable()
    assert result is not None
