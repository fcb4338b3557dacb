import itertools
import math

import numpy as np
import pytest

from knngraph.checks.structure import ROW_CHECKS, count_faults


@pytest.fixture
def put(device):
    return np.asarray if device == "cpu" else pytest.importorskip("cupy").asarray


def ring(n, degree):
    ids = (np.arange(n)[:, None] + np.arange(1, degree + 1)) % n
    return ids.astype("i4"), np.tile(np.arange(degree, dtype="f4"), (n, 1))


def count_by_hand(ids, distances, entry_point):
    n, faults = len(ids), dict.fromkeys(ROW_CHECKS, 0)
    for own, (row, lengths) in enumerate(zip(ids.tolist(), distances.tolist(), strict=True)):
        valid = [id_ for id_ in row if 0 <= id_ < n]
        faults["out_of_range"] += len(row) - len(valid)
        faults["self_edge"] += row.count(own)
        faults["repeated_id"] += len(valid) - len(set(valid))
        faults["bad_distance"] += sum(not math.isfinite(length) for length in lengths)
        faults["unsorted"] += sum(
            a > b for a, b in itertools.pairwise(zip(lengths, row, strict=True))
        )
    seen = [entry_point]
    for row in seen:
        seen += {id_ for id_ in ids[row].tolist() if 0 <= id_ < n and id_ not in seen}
    return faults | {"unreachable": n - len(seen)}


def test_a_valid_graph_has_no_faults_however_long_its_paths(put):
    ids, distances = ring(3000, 3)
    assert count_faults(put(ids), put(distances), None) == dict.fromkeys(ROW_CHECKS, 0)
    assert count_faults(put(ids), put(distances), 7)["unreachable"] == 0


@pytest.mark.parametrize("dtype", ["i4", "i8"])
@pytest.mark.parametrize("degree", [1, 2, 5, 33, 130])
def test_counts_agree_with_a_count_by_hand(put, degree, dtype):
    rng, n = np.random.default_rng(degree), 300
    ids = rng.integers(-3, n + 3, (n, degree)).astype(dtype)
    ids[::17, 0], ids[5::17, -1] = np.iinfo(dtype).min, np.iinfo(dtype).max
    distances = rng.choice([0, 1, 2, 3, np.inf, np.nan], (n, degree)).astype("f4")
    assert count_faults(put(ids), put(distances), 1) == count_by_hand(ids, distances, 1)


def test_faults_are_found_in_every_block_of_a_strided_graph(put):
    ids, distances = ring(40_000, 40)
    ids[39_999, 3], ids[20_000, 0], distances[0, 31] = 39_999, -1, np.inf
    faults = count_faults(put(ids)[:, :32], put(distances)[:, :32], 0)
    assert {check for check, count in faults.items() if count == 1} == {
        "self_edge",
        "out_of_range",
        "bad_distance",
    }
    assert sum(faults.values()) == 3


@pytest.mark.parametrize("entry_point", [-1, 50])
def test_an_entry_point_out_of_range_reaches_nothing(put, entry_point):
    ids, distances = ring(50, 2)
    assert count_faults(put(ids), put(distances), entry_point)["unreachable"] == 50
