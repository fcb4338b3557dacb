"""Every command that writes a file guards its inputs, and refuses a misleading name."""

from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from knngraph.cli.main import main
from sample_files import hdf5_bytes, points, true_neighbors, write_links

X = points()
REAL = hdf5_bytes(x=X)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("real.h5", "real"):
        Path(name).write_bytes(REAL)
    write_links("view.h5", train=("real.h5", "x"), spare=("real", "x"))
    np.save("ids.npy", true_neighbors(X, 12)[0])


def refusal(line):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = CliRunner().invoke(main, line, catch_exceptions=False)
    assert result.exit_code == 2, result.output
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
    return result.stderr


@pytest.mark.parametrize(
    "line",
    [
        "build view.h5 -o real.h5",
        "repair ids.npy --data view.h5 -o real.h5",
        "export ids.npy --data view.h5 --to npz -o real",
        "audit ids.npy --data view.h5 --html real",
    ],
)
def test_a_file_behind_a_link_is_never_overwritten(line):
    assert "view.h5 reads from it" in refusal(line)


@pytest.mark.parametrize(
    ("line", "suffix"),
    [
        ("build view.h5 -o g.parquet", ".h5"),
        ("repair ids.npy --data view.h5 -o g.csv", ".h5"),
        ("export ids.npy --to ibin -o g.fbin", ".ibin"),
        ("export ids.npy --to npz -o g.safetensors", ".npz"),
        ("export ids.npy --data view.h5 --to hnswlib -o g.faiss", ".hnswlib"),
        ("gen-blobs x.mat", ".npy"),
    ],
)
def test_the_suffix_of_another_format_is_refused(line, suffix):
    assert f"End the name in {suffix}" in refusal(line)


def test_bin_suits_an_index():
    line = "export ids.npy --kind search --data view.h5 --to hnswlib -o index.bin"
    assert "Wrote index.bin" in CliRunner().invoke(main, line).stdout
