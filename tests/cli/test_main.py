import errno
import subprocess
import sys
from pathlib import Path

import pytest

import knngraph
from knngraph.errors import AuditError, InputError, MachineError


@pytest.mark.parametrize(
    ("failure", "status", "message"),
    [
        (AuditError("faults"), 1, "faults"),
        (InputError("bad"), 2, "bad"),
        (InputError("a\x1b]0;title\x07\r\x9b"), 2, r"a\x1b]0;title\x07\r\x9b"),
        (MachineError("device lost"), 3, "device lost"),
        (MemoryError(), 3, "out of memory"),
        (OSError(errno.ENOSPC, "full"), 3, "No space left"),
        (KeyboardInterrupt(), 130, "interrupted"),
    ],
)
def test_a_failure_ends_in_one_line_and_no_partial_output(
    run, monkeypatch, failure, status, message
):
    def write_half(path, values):
        path.write_text("half")
        raise failure

    monkeypatch.setattr("knngraph.formats.npy.write_vectors", write_half)
    Path("x.npy").write_text("old")
    result = run("gen-blobs x.npy --samples 10", status)
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert message in result.stderr
    assert [each.read_text() for each in Path().iterdir()] == ["old"]


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "knngraph", *arguments]
    root = Path(knngraph.__file__).parents[1]
    log = subprocess.run(command, capture_output=True, text=True, check=True, cwd=root).stderr
    return {line.rpartition("|")[2].strip() for line in log.splitlines()}


def test_light_commands_import_nothing_heavy(tmp_path):
    assert imported_by("--help") & {"click", "numpy", "numba", "cupy"} == {"click"}
    blobs = imported_by("gen-blobs", tmp_path / "x.npy", "--samples", "10")
    assert blobs & {"sklearn", "numba", "cupy"} == {"sklearn"}
