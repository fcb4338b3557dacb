import json

import h5py
from click.testing import CliRunner

import bench
import figures
import report
import sets
from peers import Peer


def run(command, *arguments):
    result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def broken(x, shape, effort):
    raise RuntimeError("out of order")


def test_a_file_is_benchmarked_past_a_failing_peer_and_redrawn(tmp_path, monkeypatch, device):
    with h5py.File(tmp_path / "mine.hdf5", "w") as file:
        file["train"], file["test"] = sets.manifold(2500, 16), sets.manifold(50, 16, seed=2)
        file.attrs["distance"] = "angular"
    monkeypatch.setattr(bench, "PEERS", {"broken": Peer("numpy", device, ("knn",), broken)})
    monkeypatch.setattr(bench.Meter, "product_tflops", lambda _: 1.0)
    out = tmp_path / "results.json"
    table = run(bench.main, tmp_path / "mine.hdf5", "--device", device, "--repeats=1", "--out", out)

    records = {(r["job"], r["contender"]): r for r in json.loads(out.read_text())}
    assert records.pop(("mine", "broken"))["error"] == "RuntimeError: out of order"
    assert len(records) == 4
    assert all(r["recall"] > 0.94 and r["summary"]["metric"] == "cosine" for r in records.values())
    assert run(report.main, out, "--out", tmp_path / "again") == table
    assert (tmp_path / "again.png").read_bytes() == out.with_suffix(".png").read_bytes()


def test_the_figures_print_a_table(device):
    table = run(figures.main, "extreme", "--device", device, "--rows=2500", "--seeds=1")
    assert "| passed |" in table
