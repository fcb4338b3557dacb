import numpy as np
import pytest

from backend_cases import call, distinct_ids, padded


@pytest.mark.parametrize(
    ("n", "columns", "degree"),
    [(3, 1, 1), (12, 40, 16), (90, 5, 8), (90, 130, 64), (900, 2100, 700)],
)
@pytest.mark.racecheck
def test_the_first_usable_ids_in_order(backend, n, columns, degree):
    rng = np.random.default_rng(0)
    table = rng.integers(-2, n + 2, (45, columns), "i4")
    table[0], table[1, 0], table[2, 0] = -1, 2**31 - 1, -(2**31)
    rows = rng.integers(0, n, len(table), "i4")
    expected = [padded(distinct_ids(*pair, n), degree) for pair in zip(table, rows, strict=True)]
    result = call(backend, "first_distinct", table, rows, n, degree)
    np.testing.assert_array_equal(result, np.array(expected, "i4"), strict=True)
