"""Ties excuse what one rounding of the inputs explains, and nothing more."""

import numpy as np
import pytest

from audit_cases import exact, failed, gaussian, random_ids
from hard_data import CASES
from knngraph import audit, build

N = 600
SCALES = np.random.default_rng(0).uniform(0.5, 2, (N, 1))


def recall(ids, x, metric="euclidean"):
    return audit(ids, x, metric=metric).knn_recall["mean"]


def assert_our_exact_graph_scores_1(x, k, metric):
    graph = build(x, k, kind="knn", metric=metric, algo="exact", device="cpu")
    report = audit(graph, x, min_recall=1)
    assert (failed(report), report.knn_recall["mean"]) == ({}, 1)


@pytest.mark.parametrize("name", CASES)
def test_our_exact_graphs_of_hard_data(name):
    x = CASES[name].data(400)
    assert_our_exact_graph_scores_1(x, min(CASES[name].k, 100), CASES[name].metric)


def rescaled_copies(d):
    return np.repeat(gaussian(N // 20, d), 20, 0) * SCALES.astype("f4")


COPIES = {
    "float32": rescaled_copies(32),
    "three dimensions": rescaled_copies(3),
    "float32 values kept as float64": rescaled_copies(32).astype("f8"),
    "float64": np.repeat(gaussian(N // 20, 32), 20, 0) * SCALES,
    "integers": np.repeat((9 * gaussian(N // 20, 8)).astype(int), 20, 0)
    * (40 * SCALES).astype(int),
    "a few roundings apart": rescaled_copies(32) * (1 + np.float32(1e-6) * gaussian(N, 32)),
}


@pytest.mark.parametrize("k", [3, 25])
@pytest.mark.parametrize("name", COPIES)
def test_our_exact_graphs_of_rescaled_copies(name, k):
    assert_our_exact_graph_scores_1(COPIES[name], k, "cosine")


@pytest.mark.parametrize("with_self", [False, True])
@pytest.mark.parametrize("d", [2, 3, 32])
def test_any_choice_among_rescaled_copies_is_right(d, with_self):
    first = np.arange(N)[:, None] // 20 * 20
    ids = first + (np.arange(3) if with_self else (np.arange(N)[:, None] + [1, 2, 3]) % 20)
    assert audit(ids, rescaled_copies(d), metric="cosine", min_recall=1).passed


@pytest.mark.parametrize(
    ("x", "metric"),
    [
        (gaussian(N, 8).astype("f8") + 1e5, "euclidean"),
        (np.indices((8, 8, 8)).reshape(3, -1).T * 0.1 + 100, "euclidean"),
        (gaussian(N, 8).astype("f8") + 1e5, "cosine"),
        (np.c_[gaussian(N, 2), 1e4 * SCALES, 1e4 * SCALES], "inner-product"),
    ],
)
def test_the_graph_of_the_data_before_it_was_rounded_is_right(x, metric):
    unit = x / np.linalg.norm(x, axis=1, keepdims=True)
    ids = exact(unit, 10)[0] if metric == "cosine" else exact(x, 10, metric)[0]
    assert recall(ids, x.astype("f4"), metric) == 1


def test_rounding_can_swap_products_that_cancel():
    base = np.array([[1e4, -1e4 + 2**-10], [1e4, -1e4], [1e4, -1e4 - 2**-7]])
    for dtype, expected in (("f4", [1, 1, 0]), ("f8", [1, 0, 0])):
        arrays = {"data": np.ones((1, 2), dtype), "against": base.astype(dtype)}
        reports = [audit([[id_]], **arrays, metric="inner-product") for id_ in range(3)]
        assert [report.knn_recall["mean"] for report in reports] == expected


def with_a_column_of(value):
    x = gaussian(N, 8)
    x[:, 3] = value
    return x


@pytest.mark.parametrize(
    ("x", "metric"),
    [
        (gaussian(N, 32) + 1e4, "euclidean"),
        (gaussian(N, 32).astype("f8") + 1e9, "euclidean"),
        ((gaussian(N, 32) + 1e6).astype("f8"), "euclidean"),
        ((gaussian(N, 32) + 100).astype("f2"), "euclidean"),
        ((100 * gaussian(N, 32)).astype(int) + 10**9, "euclidean"),
        (with_a_column_of(1e30), "euclidean"),
        (with_a_column_of(1e9), "cosine"),
        (gaussian(N, 32) + 1e3, "cosine"),
        (rescaled_copies(32).astype("f2"), "cosine"),
    ],
)
def test_the_next_nearest_rows_are_wrong_where_rounding_cannot_explain_them(x, metric):
    wide = x.astype("f8")
    points = wide / np.linalg.norm(wide, axis=1, keepdims=True) if metric == "cosine" else wide
    assert recall(exact(points, 20)[0][:, 10:], x, metric) < 0.05


def test_no_metric_is_inferred_because_every_row_ties_under_it():
    report = audit(random_ids(N, 10), gaussian(N, 8).astype("f8") + 1e9)
    assert (report.metric, failed(report)) == ("euclidean", {"low_recall": 1})
