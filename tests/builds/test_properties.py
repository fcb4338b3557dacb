import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import knngraph
from beam import strong_components
from truth import assert_valid, row_recalls

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)


@st.composite
def matrices(draw):
    random = np.random.default_rng(draw(st.integers(0, 1000)))
    n = draw(st.integers(2, 80) | st.integers(1000, 4000))
    x = random.standard_normal((n, draw(st.integers(1, 40))))
    x[random.random(n) < draw(st.sampled_from([0, 0.1, 0.9]))] = 0
    x = x[random.integers(0, draw(st.integers(1, n)), n)] if draw(st.booleans()) else x
    dtype = draw(st.sampled_from(["f2", "f4", "f8", "i1", "i8", "?"]))
    if dtype in ("f4", "f8"):
        x = (x + draw(st.sampled_from([0, 1e3]))) * 10.0 ** draw(st.integers(-12, 12))
    return (4 * x).astype(dtype)


@st.composite
def builds(draw):
    x = draw(matrices())
    (n, d), kind = x.shape, draw(st.sampled_from(["knn", "search"]))
    least = min(8, n - 1) if kind == "search" else 1
    return x, {
        "kind": kind,
        "degree": draw(st.none() | st.integers(least, min(n - 1, 70))),
        "metric": draw(st.sampled_from(["euclidean", "cosine", "inner-product"])),
        "algo": draw(st.sampled_from(["ivf-pq", "ivf-flat", "auto", "exact"])),
        "recall": draw(st.sampled_from([0.5, 0.95, 1.0])),
        "seed": draw(st.integers(0, 2**64 - 1)),
        "n_lists": draw(st.none() | st.integers(1, min(n, 300))),
        "n_probes": draw(st.none() | st.integers(1, 400)),
        "pq_dim": draw(st.none() | st.integers(1, d)),
        "refine_ratio": draw(st.none() | st.floats(1, 8)),
    }


@pytest.mark.filterwarnings("ignore::knngraph.RecallWarning")
@seeded
@given(builds())
def test_any_data_and_flags_give_a_valid_graph(device, case):
    x, flags = case
    graph = knngraph.build(x, device=device, **flags)
    assert_valid(graph, x)
    assert graph.neighbors.shape[1] == (flags["degree"] or min(64, len(x) - 1))
    assert flags["kind"] == "knn" or strong_components(graph.neighbors) == 1


@seeded
@given(
    n=st.integers(2, 1500),
    d=st.integers(1, 20),
    levels=st.sampled_from([2, 10, 1000]),
    shift=st.integers(-(2**22), 2**22),
    power=st.integers(-90, 90),
)
def test_a_shift_and_a_power_of_two_keep_the_exact_graph(device, n, d, levels, shift, power):
    x = np.random.default_rng(n).integers(0, levels, (n, d)).astype("f4")
    moved = np.ldexp(x + shift, power)  # whole numbers below 2^24, so nothing is rounded
    before, after = (
        knngraph.build(rows, min(10, n - 1), kind="knn", algo="exact", device=device)
        for rows in (x, moved)
    )
    assert_valid(after, moved)
    assert (row_recalls(after, x, range(n)) == 1).all()
    np.testing.assert_allclose(np.ldexp(after.distances, -power), before.distances, rtol=1e-6)
