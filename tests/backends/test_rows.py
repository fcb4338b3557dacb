import numpy as np
import pytest

from backend_cases import call, moved
from knngraph.data.arrays import to_host

tables = pytest.mark.parametrize(
    ("shape", "dtype"), [((), "?"), ((), "i8"), ((3,), "u1"), ((5,), "f4"), ((32,), "i4")]
)
either_width = pytest.mark.parametrize("index", ["i4", "i8"])


def random_table(rows, shape, dtype, seed):
    return (
        np.random.default_rng(seed)
        .integers(0, 2 if dtype == "?" else 200, (rows, *shape), "u1")
        .astype(dtype)
    )


@tables
@either_width
def test_take_is_indexing(backend, shape, dtype, index):
    table = random_table(300, shape, dtype, 0)
    rows = np.random.default_rng(1).integers(-1, 300, (250, 3)).astype(index)
    for some in rows, rows[:0, 0], np.array([-1, 299, 0], index):
        np.testing.assert_array_equal(call(backend, "take", table, some), table[some], strict=True)


@tables
@either_width
def test_put_changes_only_its_rows(backend, shape, dtype, index):
    expected, values = random_table(301, shape, dtype, 0), random_table(200, shape, dtype, 1)
    rows = np.random.default_rng(2).permutation(300)[:200].astype(index)
    table = moved(backend, expected.copy())
    backend.put(table[1:], moved(backend, rows), moved(backend, values))  # a view, off alignment
    expected[1:][rows] = values
    np.testing.assert_array_equal(to_host(table), expected)
