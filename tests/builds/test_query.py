import numpy as np
import pytest

import knngraph
import sets
from hard_data import CASES, normal
from knngraph.engine import search_steps
from truth import assert_valid_answers, query_recalls

pytestmark = pytest.mark.filterwarnings("error::knngraph.RecallWarning", "error::RuntimeWarning")
BASE = sets.manifold(6000, 24)
LIKE = sets.manifold(1500, 24, seed=2)
random = np.random.default_rng(0)
QUERIES = {
    "like the base": LIKE,
    "another cloud": normal(random, 1500, 24),
    "far away": LIKE + np.float32(1000),
    "longer": LIKE * random.lognormal(2, 2, (1500, 1)).astype("f4"),
    "shorter, in float64": LIKE * 1e-3 * random.random((1500, 1)),
    "a tenth spiked": np.where(random.random((1500, 24)) < 0.004, np.float32(1e5), LIKE),
    "a few zero": LIKE * (np.arange(1500) % 100 > 0)[:, None],
    "a sixth zero": LIKE * (np.arange(1500) % 6 > 0)[:, None],
    "a third zero": LIKE * (np.arange(1500) % 3 > 0)[:, None],
    "integers": random.integers(-1, 2, (1500, 24), "i1"),
}


def check(result, queries, base, metric="euclidean", target=0.95):
    assert_valid_answers(result, queries, base, metric)
    true, printed = query_recalls(result, queries, base, metric).mean(), result.summary["recall"]
    assert true >= target
    assert printed["low"] >= target
    assert printed["low"] - 0.01 <= true <= printed["high"] + 0.01


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner-product"])
@pytest.mark.parametrize("name", QUERIES)
def test_the_recall_holds_on_the_queries_themselves(query, name, metric):
    result = query(QUERIES[name], BASE, metric=metric, algo="ivf-pq")
    assert result.neighbors.shape == (1500, 10)
    check(result, QUERIES[name], BASE, metric)


@pytest.mark.on_dask
@pytest.mark.parametrize("algo", ["auto", "ivf-pq", "ivf-flat", "exact"])
@pytest.mark.parametrize("k", [1, 40])
def test_each_algorithm(query, algo, k):
    # With too few queries for a second verification, a near miss would turn the search exact.
    queries = sets.manifold(3000, 24, seed=2)
    result = query(queries, BASE, k, algo=algo)
    check(result, queries, BASE, target=1 if algo == "exact" else 0.95)
    assert result.summary["algo"] == algo.replace("auto", "ivf-pq")
    assert (result.summary["scanned_pairs"] < len(queries) * len(BASE) / 2) == (algo != "exact")


@pytest.mark.parametrize("name", CASES)
def test_hard_data(query, full_size, name):
    case = CASES[name]
    x = case.data(None if full_size else 3600)[:, : None if full_size else 256]
    x = np.random.default_rng(0).permutation(x)
    queries, base = x[:1250], x[1250:]
    check(query(queries, base, case.k, metric=case.metric), queries, base, case.metric)


@pytest.mark.on_dask
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_frequent_queries_are_answered_exactly_and_cost_the_others_nothing(query, metric):
    usual = sets.manifold(3000, 24, seed=2)
    frequent = np.vstack([np.zeros((1, 24), "f4"), BASE[:1], usual.mean(axis=0)])
    queries = np.vstack([usual, frequent.repeat(1000, axis=0)])
    order = np.random.default_rng(0).permutation(len(queries))

    result = query(queries[order], BASE, metric=metric)

    check(result, queries[order], BASE, metric)
    recalls = query_recalls(result, queries[order], BASE, metric)
    assert recalls[order >= len(usual)].min() == 1
    assert recalls[order < len(usual)].mean() >= 0.95
    alone = query(usual, BASE, metric=metric)
    assert result.summary["scanned_pairs"] < 1.5 * alone.summary["scanned_pairs"]


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner-product"])
@pytest.mark.parametrize("distinct", [1, 3])
def test_queries_that_are_all_frequent(query, metric, distinct):
    queries = np.tile(LIKE[:distinct], (1500, 1))
    result = query(queries, BASE, metric=metric)
    check(result, queries, BASE, metric, target=1)
    assert (result.neighbors[distinct:] == result.neighbors[:-distinct]).all()
    assert (result.summary["algo"], result.summary["exact_rows"]) == ("exact", len(queries))


def test_too_few_queries_beside_the_frequent_ones_are_announced(query, notices):
    queries = np.vstack([LIKE[:500], np.zeros((2000, 24), "f4")])
    check(query(queries, BASE, algo="ivf-pq"), queries, BASE, target=1)
    assert "too few to calibrate on, because so many are equal" in notices.text


@pytest.mark.on_dask
def test_outlying_queries_meet_the_target_by_themselves(query):
    queries = np.vstack([LIKE, 100 * normal(np.random.default_rng(1), 60, 24)])
    result = query(queries, BASE)
    assert result.summary["outlying_rows"] == 60
    assert query_recalls(result, queries, BASE, "euclidean")[-60:].mean() >= 0.95


@pytest.mark.on_dask
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_query_that_is_in_the_base_finds_itself(query, metric, dtype):
    base = np.random.default_rng(0).standard_cauchy((6000, 8)).astype("f4")
    queries = np.vstack([base[::2], np.full((1, 8), 0.1)]).astype(dtype)
    result = query(queries, base, 3, metric=metric, algo="ivf-pq", recall=0.2)
    assert (result.distances[:-1, 0] == 0).all()
    assert (result.neighbors[:-1, 0] == np.arange(0, 6000, 2)).all()


def test_it_does_so_even_if_the_scan_misses_it(device, monkeypatch):
    def scan_without_the_best(self, *arguments):
        found = scan(self, *arguments)
        if self._work:
            found.ids[:, 0] = -1
        return found

    scan = search_steps.Search.scan
    monkeypatch.setattr(search_steps.Search, "scan", scan_without_the_best)
    result = knngraph.query(BASE[:2000], BASE, device=device, algo="ivf-flat")
    assert_valid_answers(result, BASE[:2000], BASE, "euclidean")
    assert (result.neighbors[:, 0] == np.arange(2000)).all()


@pytest.mark.on_dask
@pytest.mark.parametrize(
    ("queries", "rows", "k"), [(1, 1, 1), (1, 6000, 10), (1100, 6000, 10), (1500, 7, 7)]
)
def test_small_jobs_are_answered_exactly(query, queries, rows, k, notices):
    result = query(LIKE[:queries], BASE[:rows], k, algo="ivf-pq")
    check(result, LIKE[:queries], BASE[:rows], target=1)
    assert result.summary["algo"] == "exact"
    assert "too few" in notices.text


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner-product"])
def test_ties_among_copies_go_by_id(query, metric):
    base = np.tile(BASE[:50] / np.linalg.norm(BASE[:50], axis=1, keepdims=True), (100, 1))
    result = query(base[:50], base, 30, metric=metric)
    assert (result.neighbors == np.arange(50)[:, None] + 50 * np.arange(30)).all()


@pytest.mark.parametrize("dtype", ["i8", "f8"])
def test_integers_beyond_float64(query, dtype):
    random = np.random.default_rng(0)
    base, queries = random.integers(0, 3000, (3000, 6)), 256 * random.integers(0, 12, (100, 6))
    check(query((queries + 2**60).astype(dtype), base + 2**60), queries, base, target=1)


def test_only_the_seed_changes_the_answers(query):
    first, again, other = (query(LIKE, BASE, seed=seed).neighbors for seed in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def with_nan(x):
    x = x.copy()
    x[1300, 5] = np.nan
    return x


@pytest.mark.parametrize(
    ("queries", "base", "k", "cause"),
    [
        (LIKE[:, :20], BASE, 10, "queries have 20 dimensions and the base has 24"),
        (with_nan(LIKE), BASE, 10, "queries holds 1 value .* row 1300, column 5"),
        (LIKE, with_nan(BASE), 10, "base holds 1 value .* row 1300, column 5"),
        (LIKE, BASE[:9], 10, "base has only 9 rows"),
        (LIKE, BASE, 0, "k= must be"),
        (LIKE, BASE, 2.5, "k= must be"),
        (LIKE[:0], BASE, 10, "queries"),
        (LIKE[0], BASE, 10, "queries"),
        (LIKE, None, 10, "base"),
    ],
)
def test_unusable_input_is_refused_with_its_cause(query, queries, base, k, cause):
    with pytest.raises(knngraph.InputError, match=cause):
        query(queries, base, k)


def test_tables_whose_columns_are_in_different_orders_are_refused():
    base = pytest.importorskip("pandas").DataFrame(sets.manifold(50, 4), columns=list("abcd"))
    found = knngraph.query(base[:3], base, 1)
    assert found.neighbors.ravel().tolist() == [0, 1, 2]
    with pytest.raises(knngraph.InputError, match="different orders"):
        knngraph.query(base[list("dcba")][:3], base, 1)
    with pytest.raises(knngraph.InputError, match="different orders"):
        knngraph.audit(found, base[list("dcba")][:3], against=base)
