"""Whole jobs on the path that cards other than Hopper take, forced on whichever card is here."""

import pytest

import knngraph
import sets
from backend_cases import pretend_card
from beam import strong_components
from truth import assert_recall, assert_valid, assert_valid_answers, query_recalls

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True, params=[99, 163])
def card(request, monkeypatch):
    pretend_card(monkeypatch, request.param, own_instructions=False)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner-product"])
@pytest.mark.parametrize("algo", ["ivf-pq", "ivf-flat", "exact"])
@pytest.mark.parametrize("d", [40, 500])
def test_a_knn_graph(d, algo, metric):
    x = sets.manifold(6000, d)
    graph = knngraph.build(x, 15, kind="knn", algo=algo, metric=metric, device="gpu")
    assert graph.summary["algo"] == algo
    assert_valid(graph, x)
    assert_recall(graph, x, 1 if algo == "exact" else 0.95, samples=200)


def test_a_search_graph_in_parts(tmp_path):
    x = sets.manifold(6000, 40)
    graph = knngraph.build(x, 32, device="gpu", work_dir=tmp_path, memory_limit="200MiB")
    assert_valid(graph, x)
    assert strong_components(graph.neighbors) == 1


def test_queries():
    queries, base = sets.manifold(2000, 40, seed=2), sets.manifold(6000, 40)
    result = knngraph.query(queries, base, device="gpu")
    assert_valid_answers(result, queries, base, "euclidean")
    assert query_recalls(result, queries, base, "euclidean").mean() >= 0.95
