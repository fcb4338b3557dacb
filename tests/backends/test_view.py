import numpy as np
import pytest

from backend_cases import MAGNITUDES, all_scores, clustered, make_packed, true_scores


@pytest.mark.parametrize("magnitude", MAGNITUDES)
@pytest.mark.parametrize("d", [3, 200])
def test_distances_are_precise_wherever_the_centres_are(backend, d, magnitude):
    x, lists = clustered([0, 2, 33, 0, 140], d, **MAGNITUDES[magnitude])
    lists.centres[:] = 1e14
    scores = all_scores(backend, x[:20], make_packed(backend, "view", x, lists), lists, False)
    np.testing.assert_allclose(scores, true_scores(x[:20], x[lists.rows], False), rtol=2e-6)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_inner_products(backend, dtype):
    x, lists = clustered([2, 0, 140], 200, dtype)
    scores = all_scores(backend, x[:20], make_packed(backend, "view", x, lists), lists, True)
    truth = true_scores(x[:20], x[lists.rows], True)
    np.testing.assert_allclose(scores, truth, atol=2e-6 * np.abs(truth).max())
