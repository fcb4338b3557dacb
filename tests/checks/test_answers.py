"""The answers to queries against a base, as any library returns them."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial import cKDTree
from sklearn.neighbors import NearestNeighbors

import truth
from audit_cases import answers, edited, exact, failed, finding, gaussian, names
from knngraph import Graph, InputError, audit

N, Q, D, K = 1500, 120, 16, 10
BASE = gaussian(N, D) * np.exp(0.3 * gaussian(N, 1, 1))
QUERIES = 2 * gaussian(Q, D, 2) + 0.5
IDS, DISTANCES = answers(QUERIES, BASE, K)
METRICS = ["euclidean", "cosine", "inner-product"]


def check(result, queries=QUERIES, base=BASE, **flags):
    return audit(result, queries, against=base, **flags)


def assert_exact(report, metric="euclidean"):
    assert (failed(report), report.metric, report.knn_recall["mean"]) == ({}, metric, 1), report


def test_answers_have_no_self_edges_and_no_topology():
    report = check((IDS, DISTANCES))
    assert_exact(report)
    assert (report.rows, report.degree, report.base_rows) == (Q, K, N)
    assert not {"self_edge", "unreachable"} & report.faults.keys()
    assert not {"components", "in_degree", "no_incoming_edge"} & names(report, "observation")


def test_a_query_may_be_the_row_of_the_base_that_has_its_number():
    ids = answers(BASE[:Q], BASE, K)[0]
    assert_exact(check(ids, BASE[:Q]))
    report = check(exact(BASE, K)[0][:Q], BASE[:Q], metric="euclidean")
    assert report.knn_recall["mean"] == pytest.approx(1 - 1 / K)


@pytest.mark.parametrize("with_distances", [True, False])
@pytest.mark.parametrize("metric", METRICS)
def test_zero_queries_do_not_decide_the_metric(metric, with_distances):
    queries = np.vstack([np.zeros((40 * Q, D), "f4"), QUERIES])
    found = answers(queries, BASE, K, metric)
    assert_exact(check(found if with_distances else found[0], queries), metric)


@pytest.mark.parametrize(("queries", "rows", "k"), [(1, N, K), (1, 1, 1), (Q, 7, 7), (Q, Q, 2)])
@pytest.mark.parametrize("metric", METRICS)
def test_any_shape(queries, rows, k, metric):
    arrays = QUERIES[:queries], BASE[:rows]
    assert_exact(check(answers(*arrays, k, metric), *arrays, metric=metric), metric)


@pytest.mark.parametrize(
    ("queries", "base"),
    [
        (QUERIES + 1e3, BASE),
        (QUERIES.astype("f8") + 1e9, BASE.astype("f8") + 1e9),
        (QUERIES.astype("f2"), (30 * BASE).astype("i1")),
        (1e20 * QUERIES, 1e20 * BASE),
    ],
    ids=["another cloud", "offset", "other types", "squares overflow"],
)
def test_hard_queries(queries, base):
    ids, distances = answers(queries, base, 2 * K)
    assert_exact(check((ids[:, :K], distances[:, :K]), queries, base))
    assert failed(check(ids[:, K:], queries, base, metric="euclidean")) == {"low_recall": 1}


def test_integers_beyond_float64_share_one_origin():
    queries, base = ((100 * x).astype(int) for x in (QUERIES, BASE))
    assert_exact(check(answers(queries, base, K), queries + 2**60, base + 2**60))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_scikit_learn(metric):
    model = NearestNeighbors(n_neighbors=K, metric=metric).fit(BASE)
    for result in (
        model.kneighbors(QUERIES),
        model.kneighbors(QUERIES, return_distance=False),
        model.kneighbors_graph(QUERIES),
        model.kneighbors_graph(QUERIES, mode="distance"),
    ):
        assert_exact(check(result), metric)


def test_a_query_may_find_nothing_within_a_radius_but_not_among_its_k_nearest():
    model = NearestNeighbors(n_neighbors=K).fit(BASE)
    report = check(model.radius_neighbors_graph(QUERIES, 6, mode="distance"))
    assert_exact(report)
    assert "empty_row" in names(report, "observation")
    emptied = model.kneighbors_graph(QUERIES).multiply(np.arange(Q)[:, None] >= 5).tocsr()
    emptied.eliminate_zeros()
    assert failed(check(emptied)) == {"empty_row": 5}


def test_scipy_leaves_out_an_axis():
    tree = cKDTree(BASE)
    assert_exact(check(tree.query(QUERIES)))
    assert_exact(check(tree.query(QUERIES[0], K), QUERIES[:1]))


def test_faiss():
    faiss = pytest.importorskip("faiss")
    assert_exact(check(faiss.knn(QUERIES, BASE, K)))
    assert_exact(check(faiss.knn(QUERIES, BASE, K, faiss.METRIC_INNER_PRODUCT)), "inner-product")
    near_copies = BASE + 1e-3 * gaussian(N, D, 3)
    assert_exact(check(faiss.knn(near_copies, BASE, 1), near_copies))

    index = faiss.index_factory(D, "IVF30,Flat")
    index.train(BASE)
    index.add(BASE)
    distances, ids = index.search(QUERIES, 40)
    report = check((distances, ids), min_recall=0.9)
    assert failed(report) == {"out_of_range": (ids == -1).sum(), "low_recall": 1}
    assert "repair" not in str(report)
    found = (ids[:, :, None] == answers(QUERIES, BASE, 40)[0][:, None]).any(axis=2)
    assert report.knn_recall["mean"] == pytest.approx(found.mean())


@pytest.mark.parametrize(
    ("space", "metric"), list(zip(["l2", "cosine", "ip"], METRICS, strict=True))
)
def test_hnswlib(space, metric):
    index = pytest.importorskip("hnswlib").Index(space, D)
    index.init_index(N, M=8, ef_construction=40)
    index.add_items(BASE, num_threads=1)
    ids, distances = index.knn_query(QUERIES, K)
    report = check((ids, distances))
    true = truth.all_distances(*(truth.comparable(x, metric) for x in (QUERIES, BASE)), metric)
    assert (report.passed, report.metric) == (True, metric)
    assert report.knn_recall["mean"] == pytest.approx(
        truth.hit_shares(true, ids.astype(int)).mean()
    )


@pytest.mark.parametrize(
    ("result", "faults"),
    [
        (edited(IDS, (5, 9), N), {"out_of_range": 1}),
        (edited(IDS, (5, 9), IDS[5, 0]), {"repeated_id": 1}),
        ((IDS, edited(DISTANCES, (5, 9), 1.1 * DISTANCES[5, 9])), {"bad_distance": 1}),
        ((IDS[:, ::-1], DISTANCES[:, ::-1]), {"unsorted": Q * (K - 1)}),
        (IDS[::-1], {"low_recall": 1}),
        (IDS[1:], {"wrong_data": 1}),
        (IDS.T, {"wrong_shape": 1}),
    ],
)
def test_faults(result, faults):
    assert failed(check(result)) == faults


def test_hints():
    ids = answers(QUERIES, edited(BASE, -1, 99), K)[0]
    assert "one_based" in names(check(ids + 1, base=edited(BASE, -1, 99)), "observation")
    assert "swapped" in finding(check(IDS, BASE, QUERIES), "wrong_data")["message"]
    matrix = NearestNeighbors().fit(BASE).kneighbors_graph(QUERIES)
    assert "among 1,500 rows" in finding(check(matrix, base=BASE[:-1]), "wrong_data")["message"]


def test_a_result_object():
    assert_exact(check(SimpleNamespace(neighbors=IDS, distances=DISTANCES)))


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"data": None}, "data="),
        ({"against": BASE[:, 1:]}, "dimensions"),
        ({"against": BASE[:0]}, "no rows"),
        ({"against": edited(BASE, (7, 2), np.nan)}, "the base holds nan at row 7"),
        ({"against": None, "against_key": "train"}, "against="),
        ({"kind": "search"}, "kind="),
        ({"graph": Graph(IDS, DISTANCES, "knn", "euclidean", None, "", {})}, "Leave out against="),
    ],
)
def test_refusals(arguments, complaint):
    with pytest.raises(InputError, match=complaint):
        audit(**{"graph": IDS, "data": QUERIES, "against": BASE} | arguments)
