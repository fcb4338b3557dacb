"""Selection. What the scores are is tested with each kind of packed."""

import numpy as np
import pytest

from backend_cases import (
    all_scores,
    call,
    clustered,
    make_packed,
    owners,
    padded,
    true_scores,
)

either_layout = pytest.mark.parametrize("kind", ["pack", "view"])
either_score = pytest.mark.parametrize("inner", [False, True])


def random_probes(count, lists, columns):
    rng = np.random.default_rng(3)
    probes = np.argsort(rng.random((count, len(lists))))[:, :columns].astype("i4")
    probes[:, 1:][rng.random((count, columns - 1)) < 0.2] = -1
    return probes


def check_selection(backend, queries, packed, lists, probes, keep, inner):
    """A scan must give the best of the very scores that it gives when it keeps everything."""
    table = all_scores(backend, queries, packed, lists, inner)
    rows = (np.arange(len(probes), dtype="i4") * 7 + 1) % len(queries)
    ids, scores = call(backend, "scan", queries, rows, packed, probes, keep, inner)
    assert (ids.dtype, scores.dtype) == (np.int32, np.float32)
    for i, row in enumerate(rows):
        positions = np.flatnonzero(np.isin(owners(lists), probes[i]))
        best = positions[np.argsort(table[row, positions], kind="stable")][:keep]
        assert ids[i].tolist() == padded(lists.rows[best], keep)
        assert scores[i].tolist() == padded(table[row, best], keep, np.inf)


@either_layout
@either_score
@pytest.mark.parametrize(
    ("d", "keep"), [(3, 1), pytest.param(40, 7, marks=pytest.mark.racecheck), (128, 64), (40, 300)]
)
def test_the_best_of_the_probed_lists(backend, kind, inner, d, keep):
    x, lists = clustered([0, 1, 5, 0, 31, 32, 33, 64, 129, 530, 0, 2, 3, 90, 17, 0], d)
    packed = make_packed(backend, kind, x, lists)
    check_selection(backend, x[:30], packed, lists, random_probes(70, lists, 14), keep, inner)


@pytest.mark.parametrize(("count", "keep"), [(3, 1), (3, 7), (600, 1), (600, 7)])
def test_few_queries_against_one_long_list_by_direct_differences(backend, count, keep):
    """On a GPU, several blocks then share the list."""
    x, lists = clustered([4000], 20)
    packed = make_packed(backend, "view", x, lists)
    check_selection(backend, x[:30], packed, lists, np.zeros((count, 1), "i4"), keep, False)


@either_layout
@pytest.mark.racecheck
def test_short_rows_end_in_minus_one_and_infinity(backend, kind):
    x, lists = clustered([0, 3, 0, 20], 40)
    probes = np.array([[0, 2], [0, -1], [1, -1], [2, 1], [3, 1]], "i4")
    check_selection(backend, x[:5], make_packed(backend, kind, x, lists), lists, probes, 22, False)


@either_layout
@pytest.mark.parametrize("keep", [1, 32, 1100])
def test_long_lists_in_which_every_row_beats_those_before_it(backend, kind, keep):
    x, lists = clustered([2300, 700], 40)
    queries = lists.centres[:1] + x[:4] / 100
    distances = true_scores(queries[:1], x[lists.rows], False)[0]
    lists.rows[:] = lists.rows[np.lexsort((-distances, owners(lists)))]
    probes = np.array([[1, 0], [0, 1], [0, -1], [1, 0]], "i4")
    packed = make_packed(backend, kind, x, lists)
    check_selection(backend, queries, packed, lists, probes, keep, False)


@either_layout
@either_score
@pytest.mark.parametrize("keep", [1, 40])
def test_ties_go_to_the_earlier_position(backend, kind, inner, keep):
    x, lists = clustered([300, 600, 200], 3)
    x, lists.centres[:] = np.sign(x), 0
    packed = make_packed(backend, kind, x, lists)
    check_selection(backend, x[:12], packed, lists, random_probes(24, lists, 3), keep, inner)


@either_layout
@pytest.mark.parametrize(
    ("dtype", "scale", "offset"), [("f4", 1, 0), ("f8", 1, 1e9), ("f8", 1e20, 0)]
)
def test_queries_so_far_away_that_float32_scores_tie(backend, kind, dtype, scale, offset):
    x, lists = clustered([300, 100], 40, dtype, scale, offset)
    queries = x[:12] + (scale * np.logspace(0, 11, 12)[:, None]).astype(dtype)
    packed = make_packed(backend, kind, x, lists)
    check_selection(backend, queries, packed, lists, random_probes(12, lists, 2), 10, False)


@either_layout
def test_the_nearest_row_of_many_small_lists(backend, kind):
    x, lists = clustered(np.random.default_rng(0).integers(2, 12, 300).tolist(), 40)
    probes = owners(lists).astype("i4")[:, None]
    packed = make_packed(backend, kind, x, lists)
    ids, scores = call(backend, "scan", x, lists.rows, packed, probes, 1, False)
    np.testing.assert_array_equal(ids[:, 0], lists.rows)
    assert (scores == 0).all()


def test_a_row_does_not_depend_on_the_others(backend):
    x, lists = clustered([100, 260, 0, 45], 200)
    packed, probes = make_packed(backend, "pack", x, lists), random_probes(len(x), lists, 3)
    rows = np.arange(len(x), dtype="i4")
    together = call(backend, "scan", x, rows, packed, probes, 20, False)
    for some in (rows[:0], rows[7:8], rows[::-3].copy()):
        apart = call(backend, "scan", x, some, packed, probes[some], 20, False)
        for whole, part in zip(together, apart, strict=True):
            np.testing.assert_array_equal(whole[some], part)


@either_layout
def test_the_only_list_is_scanned_once_however_many_probes_are_empty(backend, kind):
    x, lists = clustered([200], 40)
    probes = np.array([[0, -1, -1]] * 5, "i4")
    check_selection(backend, x[:5], make_packed(backend, kind, x, lists), lists, probes, 9, False)


@either_layout
@either_score
@pytest.mark.parametrize(("keep", "columns"), [(1, 1), (20, 1), (20, 4)])
def test_rows_over_their_ceiling_are_left_out(backend, kind, inner, keep, columns):
    x, lists = clustered([900, 0, 700, 150], 40)
    packed, probes = make_packed(backend, kind, x, lists), random_probes(60, lists, columns)
    rows = np.arange(60, dtype="i4")
    ids, scores = call(backend, "scan", x, rows, packed, probes, keep, inner)
    ceilings = scores[rows, rows % keep]  # so a row that is just at its ceiling stays
    ceilings[::3], ceilings[1::9] = np.inf, scores[1::9, 0] - 1
    found = call(backend, "scan", x, rows, packed, probes, keep, inner, ceilings)
    kept = scores <= ceilings[:, None]
    np.testing.assert_array_equal(found[0], np.where(kept, ids, -1))
    np.testing.assert_array_equal(found[1], np.where(kept, scores, np.inf))
