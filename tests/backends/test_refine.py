import numpy as np
import pytest

from backend_cases import (
    HOSTILE_IDS,
    MAGNITUDES,
    call,
    clustered,
    distinct_ids,
    padded,
    true_scores,
)
from knngraph.data.metrics import EUCLIDEAN, METRICS

N = 90


def random_candidates(columns, n=N):
    return np.random.default_rng(4).integers(0, n, (30, columns), "i4")


def check_refine(backend, x, candidates, k, metric="euclidean", skip_own=True):
    rows = np.arange(len(candidates), dtype="i4")[::-1].copy()
    queries = x if skip_own else x[::-1].copy()
    ids, distances, late = call(
        backend, "refine", queries, rows, x, candidates, k, METRICS[metric], skip_own
    )
    assert (ids.dtype, distances.dtype) == (np.int32, np.float32)
    truth = true_scores(queries[rows], x, metric == "inner-product")
    truth = truth**2 / 2 if metric == "cosine" else truth
    atol = 2e-6 * np.abs(truth).max() if metric == "inner-product" else 0
    for i, row in enumerate(rows):
        columns = distinct_ids(candidates[i], row if skip_own else -1, len(x))
        kept = ids[i, : len(columns)].tolist()
        assert ids[i].tolist() == padded(kept, k)
        assert len(set(kept) & set(columns)) == len(kept)
        expected = padded(np.sort(truth[i, list(columns)]), k, np.inf)
        np.testing.assert_allclose(distances[i], expected, 2e-6, atol)
        np.testing.assert_allclose(distances[i, : len(kept)], truth[i, kept], 2e-6, atol)
        pairs = list(zip(distances[i], kept, strict=False))
        assert pairs == sorted(pairs)
        assert late[i] == sum(4 * columns[j] >= 3 * candidates.shape[1] for j in kept)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner-product"])
@pytest.mark.parametrize("d", [3, 128, 1000])
def test_the_nearest_distinct_candidates(backend, d, metric):
    x, _ = clustered([N], d)
    x = x / np.linalg.norm(x, axis=1, keepdims=True) if metric == "cosine" else x
    check_refine(backend, x, random_candidates(50), 16, metric)


@pytest.mark.parametrize("magnitude", MAGNITUDES)
def test_any_magnitude(backend, magnitude):
    x, _ = clustered([N], 40, **MAGNITUDES[magnitude])
    check_refine(backend, x, random_candidates(50), 16)


@pytest.mark.parametrize("skip_own", [False, True])
@pytest.mark.parametrize(("columns", "k"), [(1, 1), (5, 8), (33, 33), (1500, 1024)])
def test_few_and_many_candidates(backend, columns, k, skip_own):
    x, _ = clustered([2000], 3)
    candidates = random_candidates(columns, len(x))[:6]
    candidates[:3, 0] = [5, 4, 3]
    check_refine(backend, x, candidates, k, skip_own=skip_own)


@pytest.mark.parametrize("dtype", ["i4", "i8"])
@pytest.mark.racecheck
def test_ids_out_of_range_are_ignored(backend, dtype):
    x, _ = clustered([N], 40)
    hostile = [N, *(HOSTILE_IDS if dtype == "i8" else [-1, 2**31 - 1, -(2**31)])]
    candidates = random_candidates(24).astype(dtype)
    candidates[:, 1 : 3 * len(hostile) : 3] = hostile
    candidates[0] = np.resize(hostile, 24)
    check_refine(backend, x, candidates, 20)


@pytest.mark.racecheck
def test_ties_go_to_the_smaller_id(backend):
    x = np.sign(clustered([N], 3)[0] - 0.5)
    candidates = np.tile(np.arange(N, dtype="i4")[::-1], (N, 1))
    rows = np.arange(N, dtype="i4")
    ids, _, _ = call(backend, "refine", x, rows, x, candidates, 30, EUCLIDEAN, False)
    np.testing.assert_array_equal(ids, np.argsort(true_scores(x, x, False), kind="stable")[:, :30])


def test_distances_beyond_float32(backend):
    x = np.zeros((5, 3))
    x[2:, 1] = 1e-60, 1e-200, 1e100
    rows, candidates = np.zeros(1, "i4"), np.array([[4, 3, 2, 1, -1]], "i4")
    ids, distances, _ = call(backend, "refine", x, rows, x, candidates, 5, EUCLIDEAN, True)
    assert ids.tolist() == [[1, 2, 3, 4, -1]]
    assert distances.tolist() == [[0, 2.0**-126, 2.0**-126, np.inf, np.inf]]
