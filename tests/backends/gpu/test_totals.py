import numpy as np
import pytest

pytestmark = [pytest.mark.gpu, pytest.mark.racecheck]


@pytest.mark.parametrize("count", [0, 1, 8191, 8192, 20_000])
@pytest.mark.parametrize("unit", [1, 128])
def test_running_total(count, unit):
    import cupy

    from knngraph.backends.gpu.kernels import running_total

    counts = np.random.default_rng(0).integers(0, 2**31, count, "i4")
    expected = np.append(0, np.cumsum(-(-counts.astype("i8") // unit)))
    np.testing.assert_array_equal(running_total(cupy.asarray(counts), unit).get(), expected)
