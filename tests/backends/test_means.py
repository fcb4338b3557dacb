import numpy as np
import pytest

from backend_cases import MAGNITUDES, call, clustered, moved, owners, random_codebook, subspaces
from knngraph.data.arrays import to_host


@pytest.mark.parametrize("magnitude", MAGNITUDES)
@pytest.mark.parametrize("d", [3, 200])
def test_means_are_summed_in_float64_and_empty_lists_stay(backend, d, magnitude):
    x, lists = clustered([0, 1, 37, 0, 2100, *[2] * 140, 0], d, **MAGNITUDES[magnitude])
    before = lists.centres.copy()
    expected = before.astype("f8")
    for index in set(owners(lists)):
        expected[index] = x[lists.rows[owners(lists) == index]].mean(0, "f8")
    labels = np.append(owners(lists), [-1, -1]).astype("i4")
    shuffled = np.random.default_rng(0).permutation(len(labels))
    rows = np.append(lists.rows, lists.rows[:2])
    means = call(backend, "means", x, rows[shuffled], labels[shuffled], lists.centres)
    assert means.dtype == x.dtype
    tolerance = 1.2e-7 if x.dtype == "f4" else 1e-14
    np.testing.assert_allclose(means, expected, rtol=0, atol=tolerance * np.abs(x).max())
    np.testing.assert_array_equal(lists.centres, before)


@pytest.mark.parametrize(("d", "m"), [(3, 2), (40, 1), (200, 56)])
def test_codewords_move_to_the_means_of_their_rows(backend, d, m):
    rng = np.random.default_rng(0)
    x, codes = rng.standard_normal((333, d), dtype="f4"), rng.integers(0, 256, (333, m), "u1")
    expected = random_codebook(d, m)
    codebook = moved(backend, expected.copy())
    backend.centre_codewords(moved(backend, x), moved(backend, codes), codebook)
    for j, columns in enumerate(subspaces(d, m)):
        for code in np.unique(codes[:, j]):
            mean = x[codes[:, j] == code, columns].mean(axis=0, dtype="f8")
            expected[j, code, : len(mean)] = mean
    np.testing.assert_allclose(to_host(codebook), expected, atol=1e-6)
