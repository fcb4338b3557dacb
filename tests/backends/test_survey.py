import numpy as np
import pytest

from backend_cases import call


@pytest.mark.parametrize(("dtype", "scale"), [("f4", 1e37), ("f4", 1e-41), ("f8", 1e300)])
@pytest.mark.parametrize("d", [3, 200])
def test_peaks_are_largest_magnitudes(backend, d, dtype, scale):
    x = (np.random.default_rng(0).standard_normal((70, d)) * scale).astype(dtype)
    x[9] = 0
    expected = np.abs(x).max(1).astype("f8")
    x[1, 0], x[2, -1], x[3, 1], x[4, 2] = np.nan, np.inf, -np.inf, -np.nan
    expected[1:5] = np.inf
    peaks, _ = call(backend, "survey", x)
    np.testing.assert_array_equal(peaks, expected, strict=True)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("d", [3, 40])
def test_hashes_match_exactly_where_rows_do(backend, d, dtype):
    rng = np.random.default_rng(0)
    x = np.zeros((2000, d), dtype)
    x[:, rng.permutation(d)[:6]] = rng.choice([-1, -0.0, 0, 1], (len(x), min(d, 6)))
    x[0, -1] = np.nextafter(x[0, -1], 2)
    _, hashes = call(backend, "survey", x)
    groups = np.unique(x + 0, axis=0, return_inverse=True)[1].ravel()
    assert hashes.dtype == np.uint64
    assert len(set(zip(groups, hashes, strict=True))) == len(set(groups)) == len(set(hashes))
