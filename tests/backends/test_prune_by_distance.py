import numpy as np
import pytest

from backend_cases import call, distinct_ids, padded
from knngraph.engine.hierarchy.pruning import Pruner


def case(d, columns):
    """Small whole numbers, whose squared distances are exact on any device and often tie."""
    rng = np.random.default_rng(d)
    x, rows = rng.integers(5, size=(300, d)).astype("f4"), rng.permutation(300)[:70].astype("i4")
    candidates = rng.integers(-1, 300, (70, columns)).astype("i4")
    candidates[0], candidates[1, 0] = -1, rows[1]
    return x, rows, candidates


def unoccluded(squares, row, ids, slack, most):
    kept = []
    for each in sorted(ids, key=lambda each: (squares[row, each], each)):
        if len(kept) < most and not (slack * squares[kept, each] < squares[row, each]).any():
            kept.append(each)
    return kept


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("d", "columns", "degree"), [(3, 1, 4), (7, 48, 24), (40, 96, 3), (64, 64, 40)]
)
def test_the_rule(backend, d, columns, degree, sparse):
    x, rows, candidates = case(d, columns)
    candidates[2, 0] = len(x)
    ids, least = call(backend, "prune_by_distance", x, rows, candidates, degree, 1.25, sparse)
    squares = ((x[:, None] - x).astype("f8") ** 2).sum(axis=2)
    for i, row in enumerate(rows):
        valid = list(distinct_ids(candidates[i], row, len(x)))
        most = len(unoccluded(squares, row, valid, 1, degree)) if sparse else degree
        assert ids[i].tolist() == padded(unoccluded(squares, row, valid, 1.25, most), degree)
        assert least[i] == squares[row, valid].min(initial=np.inf)


def test_vectors_that_do_not_fit_give_the_same_edges(backend, monkeypatch):
    x, rows, candidates = case(7, 20)
    whole = Pruner(backend, x).prune(rows, candidates, 8, 1.1, True)
    monkeypatch.setattr(backend, "free_memory", lambda: x.nbytes // 2)
    loaded, prune = [], backend.prune_by_distance
    monkeypatch.setattr(
        backend, "prune_by_distance", lambda x, *rest: loaded.append(len(x)) or prune(x, *rest)
    )
    in_parts = Pruner(backend, x).prune(rows, candidates, 8, 1.1, True)
    assert max(loaded) <= len(x) // 4
    for ours, theirs in zip(in_parts, whole, strict=True):
        np.testing.assert_array_equal(ours, theirs)
