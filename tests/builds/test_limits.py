import numpy as np
import pytest

import knngraph
from hard_data import normal
from truth import assert_recall, assert_valid


@pytest.mark.parametrize(
    ("shape", "flags", "limit"),
    [
        ((2**31, 4), {}, "2,147,483,647"),
        ((100, 16_385), {}, "16,384"),
        ((5000, 4), {"degree": 1025}, "1,024"),
        ((5000, 4), {"kind": "search", "intermediate_degree": 1025}, "1,024"),
        ((10, 8), {"degree": 10}, "largest k that works is 9"),
        ((5000, 4), {"kind": "search", "degree": 7}, "at least 8"),
    ],
)
def test_what_is_past_a_limit_is_refused_before_any_allocation(build, shape, flags, limit):
    with pytest.raises(knngraph.InputError, match=limit):
        build(np.broadcast_to(np.float32(1), shape), **flags)


def test_the_most_dimensions(build):
    x = normal(np.random.default_rng(0), 150, 16_384)
    graph = build(x, 5)
    assert_valid(graph, x)
    assert_recall(graph, x)


@pytest.mark.parametrize(
    "flags", [{"degree": 1024}, {"kind": "search", "degree": 32, "intermediate_degree": 1024}]
)
def test_the_most_neighbours(build, flags):
    x = normal(np.random.default_rng(0), 2500, 6)
    assert_valid(build(x, **flags), x)


@pytest.mark.gpu
def test_running_out_of_gpu_memory_is_a_machine_error():
    pool = pytest.importorskip("cupy").get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(pool.total_bytes() + (4 << 20))
    try:
        with pytest.raises(knngraph.MachineError, match="memory"):
            knngraph.build(normal(np.random.default_rng(0), 200_000, 64), device="gpu")
    finally:
        pool.set_limit(0)
