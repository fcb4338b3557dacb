from pathlib import Path

import h5py
import numpy as np
import pytest
from sklearn.datasets import make_blobs


def test_blobs_are_scikit_learns_in_both_formats(run):
    for name in ("x.npy", "x.HDF5"):
        run(f"gen-blobs {name} --samples 100 --features 7 --centers 3 --seed 4")
    expected = make_blobs(100, 7, centers=3, random_state=4)[0].astype("f4")
    np.testing.assert_array_equal(np.load("x.npy"), expected, strict=True)
    np.testing.assert_array_equal(h5py.File("x.HDF5")["train"][:], expected, strict=True)


@pytest.mark.parametrize("features", [1, 20])
def test_each_leading_row_gets_one_extreme_value(run, features):
    run(f"gen-blobs x.npy --samples 100 --features {features} --extreme-fraction 0.29")
    x = np.load("x.npy")
    changed = x != make_blobs(100, features, centers=50, random_state=0)[0].astype("f4")
    assert changed.sum(axis=1).tolist() == [1] * 29 + [0] * 71
    np.testing.assert_allclose(x[changed], np.random.default_rng(0).uniform(-1e6, 1e6, 29))


@pytest.mark.parametrize(
    "line",
    [
        "x.csv",
        "missing/x.npy",
        "x.npy --samples 0",
        "x.npy --samples 10000000000000000000",
        "x.npy --extreme-fraction nan",
        "x.npy --extreme-scale 1e39",
    ],
)
def test_bad_usage_writes_nothing(run, line):
    assert "Error" in run(f"gen-blobs {line}", status=2).stderr
    assert not list(Path().iterdir())
