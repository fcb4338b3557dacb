import numpy as np
import pytest

from backend_cases import MAGNITUDES, call, clustered, owners


@pytest.mark.parametrize("magnitude", MAGNITUDES)
@pytest.mark.parametrize("d", [3, 200])
def test_means_are_summed_in_float64_and_empty_lists_stay(backend, d, magnitude):
    x, lists = clustered([0, 1, 37, 0, 2100, *[2] * 140, 0], d, **MAGNITUDES[magnitude])
    before = lists.centres.copy()
    expected = before.astype("f8")
    for index in set(owners(lists)):
        expected[index] = x[lists.rows[owners(lists) == index]].mean(0, "f8")
    means = call(backend, "means", x, lists)
    assert means.dtype == x.dtype
    tolerance = 1.2e-7 if x.dtype == "f4" else 1e-14
    np.testing.assert_allclose(means, expected, rtol=0, atol=tolerance * np.abs(x).max())
    np.testing.assert_array_equal(lists.centres, before)
