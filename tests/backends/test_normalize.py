import numpy as np
import pytest

from backend_cases import moved
from knngraph.data.arrays import to_host


@pytest.mark.parametrize(
    ("source", "target", "scale"),
    [
        ("f4", "f4", 1e37),
        ("f4", "f4", 1e-41),
        ("f4", "f8", 1),
        ("f8", "f4", 1e300),
        ("f8", "f8", 1e-310),
    ],
)
@pytest.mark.parametrize(("d", "spare"), [(3, 1), (200, 0)])
def test_rows_get_length_one_at_any_magnitude(backend, d, spare, source, target, scale):
    x = (np.random.default_rng(0).standard_normal((70, d)) * scale).astype(source)
    x[5] = 0
    peaks = np.abs(x).max(1).astype("f8")
    out = backend.xp.full((len(x), d + spare), 7, target)
    backend.normalize(moved(backend, x), out)
    out = to_host(out)
    scaled = np.delete(x, 5, 0) / np.delete(peaks, 5)[:, None]
    expected = np.insert(scaled / np.linalg.norm(scaled, axis=1, keepdims=True), 5, 0, 0)
    np.testing.assert_allclose(out[:, :d], expected, rtol=1e-7 if target == "f4" else 1e-13)
    assert (out[:, d:] == 7).all()
