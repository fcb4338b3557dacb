import numpy as np
import pytest

from knngraph.engine.hardness import _highest


@pytest.mark.parametrize("count", [1, 100, 900, 1000])
def test_the_highest_scores_come_first_and_ties_go_by_index(count):
    rng = np.random.default_rng(0)
    special = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-45, -1e-45, 3e38, -3e38, 1, -1]
    scores = np.append(rng.choice(special, 500), rng.standard_normal(500)).astype("f4")
    scores = rng.permutation(scores)
    plain = [-np.inf if np.isnan(score) else float(score) for score in scores]
    expected = sorted(range(len(plain)), key=lambda index: -plain[index])[:count]

    indices, values = _highest(scores, count)

    assert indices.tolist() == expected
    assert values.tolist() == [plain[index] for index in expected]
