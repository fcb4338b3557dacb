import numpy as np
import pytest

import truth
from audit_cases import gaussian
from knngraph.checks.scorer import Scorer
from knngraph.checks.survey import survey
from knngraph.checks.truth import true_neighbors
from knngraph.progress import Progress

N, K = 5000, 15
G = gaussian(N, 24)
ODD = np.arange(N)[:, None] % 2
SPIKES = np.random.default_rng(1).uniform(-1e6, 1e6, G.shape) * (gaussian(N, 24, 2) > 2.6)
HARD = {
    "spikes": (G + SPIKES).astype("f4"),
    "squares overflow": 1e20 * G,
    "squares underflow": 1e-30 * G,
    "float16": (255 * np.abs(G) / 5).astype("f2"),
    "offset": G.astype("f8") + 1e9,
    "two clouds": G + 1e9 * ODD,
    "many clouds": G + 1e9 * np.repeat(gaussian(100, 24, 1), 50, 0).astype("f8"),
    "tight clusters": np.repeat(8 * G[:5], 1000, 0) + 0.001 * G,
    "twins": np.tile(G[: N // 2], (2, 1)),
    "copies": np.repeat(G[:25], 200, 0),
    "all equal": np.ones_like(G),
    "zero rows": G * ODD.astype("f4"),
    "unequal lengths": G * np.exp(3 * gaussian(N, 1, 1)),
    "a fill value": np.where(gaussian(N, 24, 3) > 3, np.float32(9.97e36), G),
    "one sorted column": np.sort(G[:, :1], axis=0),
    "booleans": G > 1,
    "int8, Fortran order": np.asfortranarray((40 * G).clip(-128, 127).astype("i1")),
    "big-endian": G.astype(">f4"),
}


def best_scores(scorer, rows, k, deleted=None):
    return scorer.scores(rows, true_neighbors(scorer, rows, k, deleted, Progress()))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner-product"])
@pytest.mark.parametrize("name", HARD)
def test_truth_is_that_of_direct_differences(name, metric):
    x, rows = HARD[name], np.arange(0, N, 83)
    points = truth.comparable(x, metric)
    if metric == "cosine":  # 1 - cosine would cancel within a narrow cone
        expected = truth.all_distances(points[rows], points, "euclidean") ** 2 / 2
        expected[~points[rows].any(axis=1)[:, None] | ~points.any(axis=1)] = 1
    else:
        expected = truth.all_distances(points[rows], points, metric)
    expected[np.arange(len(rows)), rows] = np.inf
    scorer = Scorer(metric, survey(x))
    found = scorer.base.distances(best_scores(scorer, rows, K))
    # Rounding a row to length 1 moves it by 1e-16, which shows between rows 1e-9 apart.
    slack = {"rtol": 1e-5, "atol": 1e-28} if metric == "cosine" else {"rtol": 1e-8}
    np.testing.assert_allclose(found, np.sort(expected)[:, :K], **slack)


@pytest.mark.parametrize("name", ["spikes", "offset", "two clouds", "copies", "all equal"])
def test_hard_data_needs_few_direct_differences(name):
    class Counting(Scorer):
        pairs = 0

        def scores(self, rows, ids):
            self.pairs += ids.size
            return super().scores(rows, ids)

    scorer, rows = Counting("euclidean", survey(HARD[name])), np.arange(0, N, 25)
    true_neighbors(scorer, rows, K, None, Progress())
    assert scorer.pairs < 10 * K * len(rows)


def test_deleted_rows_are_no_neighbours():
    x, deleted = np.arange(10.0)[:, None], np.arange(10) % 2 == 1
    best = best_scores(Scorer("euclidean", survey(x)), np.array([0, 4]), 3, deleted)
    assert best.tolist() == [[4, 16, 36], [4, 4, 16]]
