import numpy as np
import pytest

from backend_cases import call, padded
from knngraph.backends.protocol import Candidates


def as_found(rows, keep):
    ids = [padded([number for _, number in sorted(row)], keep) for row in rows]
    scores = [padded([score for score, _ in sorted(row)], keep, np.inf) for row in rows]
    return Candidates(np.array(ids, "i4"), np.array(scores, "f4"))


@pytest.mark.parametrize("keep", [1, 7, 130])
def test_the_best_of_both_with_ties_by_id_and_short_rows_last(backend, keep):
    rng, first, second = np.random.default_rng(0), [], []
    for _ in range(60):
        scores = rng.choice([-3e38, -1.5, 0, 2, 2.5, np.inf], 2 * keep)
        pairs = list(zip(scores, rng.permutation(2 * keep), strict=True))
        first.append(pairs[: rng.integers(keep + 1)])
        second.append(pairs[keep : keep + rng.integers(keep + 1)])
    merged = call(backend, "merge", as_found(first, keep), as_found(second, keep))
    expected = as_found([one + other for one, other in zip(first, second, strict=True)], keep)
    for ours, theirs in zip(merged, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)
