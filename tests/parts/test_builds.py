"""A build in parts keeps every promise of an ordinary one."""

import logging
import re
import shutil

import h5py
import numpy as np
import pytest

import knngraph
import sets
from beam import SearchTest, strong_components
from hard_data import CASES, normal
from knngraph.formats.table import read_vectors
from knngraph.parts import route, steps
from knngraph.parts.resources import parse_size
from truth import assert_recall, assert_same, assert_valid, row_recalls

pytestmark = pytest.mark.filterwarnings("error::knngraph.RecallWarning", "error::RuntimeWarning")
QUICK = {
    "clouds apart in float64", "twins", "one row repeated", "zero rows, cosine", "heavy tails",
    "unequal lengths, inner product", "fill value 1e30", "squares underflow", "bits",
}  # fmt: skip


@pytest.fixture
def x():
    return sets.manifold(4000, 16)


@pytest.mark.parametrize("kind", ["knn", "search"])
@pytest.mark.parametrize(
    "name",
    [name if name in QUICK else pytest.param(name, marks=pytest.mark.large) for name in CASES],
)
def test_hard_data(in_parts, name, kind):
    case = CASES[name]
    x = case.data(3000 if name in QUICK else 10_000)
    graph = in_parts(x, case.k, kind=kind, metric=case.metric, algo="ivf-pq", memory_limit="200MiB")
    assert_valid(graph, x)
    if kind == "knn":
        assert_recall(graph, x)
    else:
        assert strong_components(graph.neighbors) == 1


@pytest.mark.parametrize("algo", ["ivf-pq", "ivf-flat", "exact"])
def test_the_summary_is_an_ordinary_one_and_true(in_parts, device, algo):
    x = sets.extreme(4000)[:, :24].copy()
    graph, whole = in_parts(x, 16, algo=algo), knngraph.build(x, 16, kind="knn", device=device)
    summary, recalls = graph.summary, row_recalls(graph, x, np.arange(len(x)))
    assert summary.keys() == whole.summary.keys()
    assert summary["algo"] == algo
    assert (
        summary["knn_recall"]["low"] - 0.003
        <= recalls.mean()
        <= summary["knn_recall"]["high"] + 0.003
    )
    assert summary["outlying_rows"] > 0
    assert summary["outlying_recall"]["low"] >= 0.95
    assert recalls[np.abs(x).max(axis=1) > 1000].mean() >= 0.95
    assert graph.fingerprint == whole.fingerprint


@pytest.mark.parametrize("name", ["blobs", "small-clusters", "zero-rows"])
def test_a_search_crosses_the_parts(in_parts, name):
    x, queries, _ = sets.load(name, np, 7000)
    graph = in_parts(x, 32, kind="search", memory_limit="200MiB")
    search = SearchTest(x, queries[:300], "euclidean")
    assert search.recalls(graph.neighbors, 64, graph.entry_point).mean() >= 0.98


@pytest.mark.parametrize(("clouds", "degree", "seed"), [(4, 15, 0), (2, 32, 1), (2, 32, 4)])
def test_a_search_leaves_a_cloud_that_fills_several_parts(in_parts, clouds, degree, seed):
    rng = np.random.default_rng(0)
    x = normal(rng, 8000, 8) + np.repeat(1000 * normal(rng, clouds, 8), 8000 // clouds, axis=0)
    graph = in_parts(x, degree, kind="search", seed=seed, memory_limit="200MiB")
    search = SearchTest(x, x[::27] + np.float32(0.01), "euclidean")
    assert search.recalls(graph.neighbors, 64, graph.entry_point).mean() >= 0.98


def test_a_notice_says_why_another_algorithm_ran(in_parts, x, caplog):
    caplog.set_level(logging.INFO, "knngraph")
    assert in_parts(x[:1500], 8, algo="ivf-pq").summary["algo"] == "exact"
    assert "1,500 rows are too few to train on" in caplog.text


@pytest.mark.parametrize("kind", ["knn", "search"])
@pytest.mark.parametrize("n", [2, 3, 65])
def test_tiny_data(in_parts, n, kind):
    x = normal(np.random.default_rng(0), n, 3)
    assert_valid(in_parts(x, None, kind=kind), x)


@pytest.mark.parametrize("kind", ["knn", "search"])
def test_equal_rows(in_parts, kind):
    x = np.ones((5000, 4), "f2")
    assert_valid(in_parts(x, 8, kind=kind), x)


def test_the_layout_of_the_data_does_not_matter(in_parts, xp, tmp_path):
    x = np.random.default_rng(0).integers(0, 100, (3000, 6))
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file.create_dataset("train", data=x, dtype="f4", compression="gzip")
    lazy, plain = read_vectors(tmp_path / "data.h5").values, in_parts(x.astype("f4"), 8)
    for other in (x, np.asfortranarray(x, ">f4"), x.astype("u1"), lazy, xp.asarray(x, "f2")):
        graph = in_parts(other, 8)
        assert_same(graph, plain)
    assert isinstance(graph.neighbors, xp.ndarray)


def test_integers_beyond_float64(in_parts):
    x = np.random.default_rng(0).integers(0, 100, (3000, 6))
    graph = in_parts(x + 2**60, 8)
    assert knngraph.audit(graph, x + 2**60).passed
    assert_valid(graph, x)
    assert_recall(graph, x)


def test_integers_that_no_shift_brings_into_float64_are_refused(in_parts, device):
    x = np.random.default_rng(0).integers(0, 1000, (3000, 4)) + 2**60
    graph = in_parts(x, 5)
    x[1234] = 0
    for attempt in (
        lambda: in_parts(x, 5),
        lambda: knngraph.build(x, 5, kind="knn", device=device),
        lambda: knngraph.audit(graph.neighbors, x, kind="knn"),
    ):
        with pytest.raises(knngraph.InputError, match=r"more than 2\^53"):
            attempt()


@pytest.mark.parametrize("kind", ["knn", "search"])
def test_a_build_that_does_not_fit_goes_in_parts_by_itself(
    in_parts, device, x, kind, monkeypatch, caplog
):
    caplog.set_level(logging.INFO, "knngraph")
    monkeypatch.setattr(route, "SURELY_FREE", 0)
    knngraph.build(x, 8, kind=kind, device=device)
    assert "parts" not in caplog.text
    monkeypatch.setattr(route, "fits_whole", lambda *_: False)
    graph = knngraph.build(x, 8, kind=kind, device=device)
    assert re.search("building in 4 parts .* memory and no disk", caplog.text)
    assert_same(graph, in_parts(x, 8, kind=kind, memory_limit=None))


def test_a_flag_that_keeps_the_recall_low_is_obeyed(in_parts, x):
    with pytest.warns(knngraph.RecallWarning):
        graph = in_parts(x, 100, n_lists=200, n_probes=1, memory_limit="200MiB")
    assert_valid(graph, x)
    assert graph.summary["short_rows"] > 0


def test_values_that_are_not_finite_are_counted_over_all_parts(in_parts, x, tmp_path):
    x[2345, 7] = x[3999, 0] = np.nan
    with pytest.raises(knngraph.InputError, match=r"2 values .* row 2345, column 7"):
        in_parts(x, 8)
    assert not any((tmp_path / "parts").iterdir())


def test_distances_that_do_not_fit_are_refused(in_parts, x):
    x[3000] = 1e30
    with pytest.raises(knngraph.InputError, match="too large to fit float32"):
        in_parts(x, 8, metric="inner-product")


def test_a_faulty_part_fails_the_audit(in_parts, x, monkeypatch):
    def faulty(site, part):
        piece = search(site, part)
        piece["ids"][0, 1] = piece["ids"][0, 0]
        return piece

    search = steps.STEPS["search"]
    monkeypatch.setitem(steps.STEPS, "search", faulty)
    with pytest.raises(knngraph.AuditError, match="repeated_id"):
        in_parts(x, 8)


def test_a_limit_that_cannot_work_is_refused_with_one_that_does(in_parts, x):
    with pytest.raises(knngraph.InputError, match="too small") as refusal:
        in_parts(x, 128, memory_limit="1MB")
    enough = re.search(r"at least (\S+)\.$", str(refusal.value))[1]
    assert_valid(in_parts(x, 128, memory_limit=enough), x)


def test_a_disk_that_cannot_work_is_refused(in_parts, x, monkeypatch, tmp_path):
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000))
    with pytest.raises(knngraph.MachineError, match=r"needs \S+KiB of disk"):
        in_parts(x, 8)
    assert not any((tmp_path / "parts").iterdir())


@pytest.mark.parametrize(
    ("text", "size"),
    [("8GiB", 8 << 30), ("1.5 gb", 1_500_000_000), ("2M", 2 << 20), ("100B", 100), (4096, 4096)],
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "lots", "-1GiB", "8GiBs", "nan", True])
def test_a_size_that_is_none_is_refused(text):
    with pytest.raises(knngraph.InputError, match="such as 8GiB"):
        parse_size(text)
