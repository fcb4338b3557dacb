"""Graphs that an audit must see through."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from audit_cases import clusters, edited, exact, failed, finding, gaussian, names, random_ids
from knngraph import Graph, audit
from knngraph.data.fingerprint import fingerprint

N, K = 600, 10
X = gaussian(N, 8)
IDS, DISTANCES = exact(X, K)
OURS = Graph(IDS, DISTANCES, "knn", "euclidean", None, fingerprint(X), {})
LIBRARIES = {-1: "faiss", N: "cKDTree", 2**32 - 1: "CAGRA", 2**63 - 1: "cuVS", -(2**63): "cuVS"}


@pytest.mark.parametrize("graph", [OURS, IDS, (IDS, DISTANCES), (DISTANCES, IDS.astype(">u2"))])
def test_a_sound_graph_passes(graph):
    assert audit(graph).passed
    report = audit(graph, X, min_recall=1)
    assert report.passed
    assert report.knn_recall == {"mean": 1, "low": 1, "high": 1}


@pytest.mark.parametrize(
    ("filler", "dtype"),
    [
        (filler, dtype)
        for filler in LIBRARIES
        for dtype in ("i2", "u2", "i4", "u4", "i8", "u8", ">i8")
        if np.iinfo(dtype).min <= filler <= np.iinfo(dtype).max
    ],
)
def test_fillers_are_named_with_their_rows_and_library(filler, dtype):
    report = audit(edited(IDS, np.s_[[7, 300], -2:], filler, dtype), X)
    assert failed(report) == {"out_of_range": 4}
    fault = finding(report, "out_of_range")
    assert fault["rows"] == [7, 300]
    assert f"Id {filler} " in fault["message"]
    assert LIBRARIES[filler] in fault["message"]
    assert "1-based" not in fault["message"]
    assert fault["consequence"]
    assert fault["remedy"]


def test_a_padded_column():
    report = audit((edited(IDS, np.s_[:, -1], -1), edited(DISTANCES, np.s_[:, -1], np.inf)), X)
    assert failed(report) == {"out_of_range": N}
    assert "1 padded column" in finding(report, "out_of_range")["message"]


def test_one_based_ids():
    assert "1-based" in finding(audit(IDS + 1), "out_of_range")["message"]
    lonely_last_row = edited(X, -1, 50)
    assert "one_based" in names(audit(exact(lonely_last_row, K)[0] + 1), "observation")


def test_padding_with_n_is_not_taken_for_one_based_ids():
    ids = exact(edited(X, 0, 50), K)[0]
    message = finding(audit(edited(ids, np.s_[5, -1], N)), "out_of_range")["message"]
    assert "cKDTree" in message
    assert "1-based" not in message


@pytest.mark.parametrize(
    ("x", "metric"),
    [
        (X, "euclidean"),
        (np.tile(X[:300], (2, 1)), "euclidean"),
        (np.repeat(X[:6], 100, 0), "euclidean"),
        (np.ones((3000, 2)), "euclidean"),
        (X * np.exp(gaussian(N, 1, 1)), "inner-product"),
    ],
    ids=["plain", "twins", "more copies than columns", "all equal", "inner product"],
)
def test_self_wherever_it_belongs_is_a_convention(x, metric):
    report = audit(exact(x, K, metric, with_self=True, seed=1), x, metric=metric)
    assert report.passed
    assert "self_included" in names(report, "convention")
    assert report.knn_recall["mean"] == 1


def test_self_in_every_row_needs_no_data_to_be_a_convention():
    ids = exact(np.tile(X[:300], (2, 1)), K, with_self=True)[0]
    assert (ids[:, 0] != np.arange(N)).any()
    assert audit(ids).passed


def test_our_own_graphs_never_hold_self():
    ids, distances = exact(X, K, with_self=True)
    assert failed(audit(replace(OURS, neighbors=ids, distances=distances))) == {"self_edge": N}


@pytest.mark.parametrize("data", [None, X])
def test_self_in_a_few_rows_and_a_repeat(data):
    ids = edited(edited(IDS, ([3, 9], [0, 4]), [3, 9]), (20, 8), IDS[20, 1])
    report = audit(ids, data)
    assert failed(report) == {"self_edge": 2, "repeated_id": 1}
    assert finding(report, "self_edge")["rows"] == [3, 9]
    assert finding(report, "repeated_id")["rows"] == [20]


@pytest.mark.parametrize("data", [None, X])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("filler", [np.finfo("f4").max, -np.finfo("f4").max, np.inf, np.nan])
def test_a_filler_distance_on_a_valid_id(filler, dtype, data):
    report = audit((IDS, edited(DISTANCES, (11, -1), filler, dtype)), data)
    assert failed(report) == {"bad_distance": 1}
    assert finding(report, "bad_distance")["rows"] == [11]


def test_one_wrong_distance_is_held_to_our_promise_only_in_our_graphs():
    slightly, badly = (edited(DISTANCES, (599, -1), DISTANCES[599, -1] * f) for f in (1.0002, 1.01))
    assert audit((IDS, slightly), X).passed
    assert failed(audit(replace(OURS, distances=slightly), X)) == {"bad_distance": 1}
    assert finding(audit((IDS, badly), X), "bad_distance")["rows"] == [599]


def test_an_offset_does_not_excuse_a_wrong_distance():
    x = X.astype("f8") + 1e6
    assert audit((IDS, DISTANCES), x).passed
    assert failed(audit((IDS, edited(DISTANCES, (9, -1), 9)), x)) == {"bad_distance": 1}


def test_a_negative_distance_in_our_graph_shows_without_data():
    graph = replace(OURS, distances=edited(DISTANCES, (4, 0), -1))
    assert failed(audit(graph)) == {"bad_distance": 1}


def test_unsorted_rows():
    at, swapped = np.s_[42, [2, 3]], np.s_[42, [3, 2]]
    graph = edited(IDS, at, IDS[swapped]), edited(DISTANCES, at, DISTANCES[swapped])
    assert finding(audit(graph), "unsorted")["rows"] == [42]
    assert failed(audit((IDS[:, ::-1], DISTANCES[:, ::-1]), X)).keys() == {"unsorted"}


@pytest.mark.parametrize(
    ("metric", "write", "name"),
    [
        ("euclidean", np.square, "squared Euclidean"),
        ("euclidean", np.negative, "negated Euclidean"),
        ("cosine", lambda d: 1 - d, "cosine similarities"),
        ("cosine", lambda d: 2 * d, "squared Euclidean distances between rows scaled"),
        ("cosine", lambda d: np.sqrt(2 * d), "are Euclidean distances between rows scaled"),
        ("inner-product", np.negative, "dot products"),
        ("inner-product", lambda d: 1 + d, "1 minus the dot product"),
    ],
)
def test_other_values_are_named_and_then_checked_as_such(metric, write, name):
    ids, distances = exact(X, K, metric)
    assert audit((ids, write(distances))).passed
    report = audit((ids, write(distances)), X)
    assert (report.passed, report.metric, report.knn_recall["mean"]) == (True, metric, 1)
    assert name in finding(report, "values", "convention")["message"]
    wrong = write(edited(distances, (5, -1), distances[5, -1] + 0.2))
    assert failed(audit((ids, wrong), X)) == {"bad_distance": 1}


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner-product"])
def test_the_metric_of_bare_ids_is_inferred_unless_given(metric):
    x = X * np.exp(gaussian(N, 1, 1))
    ids = exact(x, K, metric)[0]
    report = audit(ids, x)
    assert (report.metric, report.knn_recall["mean"]) == (metric, 1)
    assert audit(ids, x, metric="euclidean", min_recall=0.9).passed == (metric == "euclidean")


def test_random_ids_and_shuffled_data():
    assert audit(random_ids(N, K)).passed
    assert failed(audit(random_ids(N, K), X)) == {"low_recall": 1}
    shuffled = np.random.default_rng(0).permutation(X)
    assert failed(audit((IDS, DISTANCES), shuffled)).keys() == {"low_recall", "bad_distance"}
    assert failed(audit(OURS, shuffled)).keys() == {"low_recall", "bad_distance", "wrong_data"}


@pytest.mark.parametrize("data", [X[:-1], np.vstack([X, X])])
def test_data_with_other_rows(data):
    report = audit(IDS, data, min_recall=0.9)
    assert failed(report) == {"wrong_data": 1}
    assert f"the data has {len(data):,}" in finding(report, "wrong_data")["message"]


@pytest.mark.parametrize("x", [np.ones((500, 4)), np.indices((8, 8, 8)).reshape(3, -1).T * 0.1])
def test_other_choices_among_ties_have_recall_1(x):
    ids, distances = exact(x, K, seed=3)
    report = audit((ids, distances), x, min_recall=1)
    assert report.passed
    assert "self_included" not in names(report, "convention")
    ours = replace(OURS, neighbors=ids, distances=distances)
    assert failed(audit(ours)).keys() == {"unsorted"}


def test_components_are_a_fault_only_in_a_search_graph():
    x = edited(clusters(4), 10, clusters(4)[10] + 5)
    ids, distances = exact(x, 20)
    graph = Graph(ids, distances, "knn", "euclidean", None, fingerprint(x), {})
    report = audit(graph, x)
    assert report.passed
    assert report.statistics["components"] == 4
    assert 10 in finding(report, "no_incoming_edge", "observation")["rows"]
    report = audit(replace(graph, kind="search", entry_point=0), x)
    assert failed(report).keys() == {"unreachable", "low_recall"}
    assert report.faults["unreachable"] > 450
    assert report.search_recall["mean"] == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize(("stranded", "passes"), [(6, True), (7, False)])
def test_a_foreign_search_graph_may_strand_one_row_in_a_hundred(stranded, passes):
    ids = (np.arange(N)[:, None] + np.arange(1, 9)) % (N - stranded)
    report = audit(ids, kind="search")
    assert (report.passed, report.statistics["unreachable"]) == (passes, stranded)
    ours = Graph(np.sort(ids), np.zeros(ids.shape), "search", "euclidean", 0, "", {})
    assert failed(audit(ours)) == {"unreachable": stranded}


@pytest.mark.parametrize("entry_point", [-1, N])
def test_an_entry_point_out_of_range(entry_point):
    assert failed(audit(replace(OURS, kind="search", entry_point=entry_point), X)) == {
        "unreachable": N
    }


def test_sparse_rows_of_unequal_length_in_any_order():
    held = np.arange(K) < 3 + np.arange(N)[:, None] % 7
    matrix = sparse.coo_array((DISTANCES[held], (np.nonzero(held)[0], IDS[held])), (N, N))
    report = audit(matrix, X, min_recall=1)
    assert report.passed
    assert "3 to 9" in finding(report, "unequal_rows", "convention")["message"]


def test_observations_agree_with_a_direct_count():
    x = edited(edited(gaussian(N, 64), np.s_[:5], 0), np.s_[10:13], gaussian(1, 64, 5))
    x[2, 0], ids = -0.0, exact(x, K)[0]
    in_degree = np.bincount(ids.ravel(), minlength=N)
    matrix = np.zeros((N, N), bool)
    matrix[np.arange(N)[:, None], ids] = True
    report = audit(ids, x)
    assert report.statistics == report.statistics | {
        "max_in_degree": in_degree.max(),
        "no_incoming_edge": (in_degree == 0).sum(),
        "hubs": (in_degree > 5 * K).sum(),
        "mutual_share": (matrix & matrix.T).sum() / matrix.sum(),
        "duplicate_rows": 4 + 2,
        "zero_rows": 5,
    }
    assert finding(report, "hubs", "observation")["rows"][0] == in_degree.argmax()
