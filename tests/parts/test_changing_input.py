"""An input that is rewritten while a job reads it must never give a result."""

import os
import subprocess
import sys

import h5py
import numpy as np
import pytest
from click.testing import CliRunner

import knngraph
import sets
from knngraph.cli.main import main
from knngraph.engine.state import State
from truth import assert_valid

CHANGES = {
    "all rows": lambda x: np.copyto(x, x[::-1].copy()),
    "one value": lambda x: x.__setitem__((1234, 5), 7),
    "not finite": lambda x: x.__setitem__(slice(None, None, 3), np.nan),
}


@pytest.fixture
def before_step(monkeypatch):
    """Does something once, just before the first step of the given name."""

    def arrange(name, action):
        def perform(self, step, key, given):
            if step.__name__ == name and pending:
                pending.pop()()
            return original(self, step, key, given)

        pending, original = [action], State.perform
        monkeypatch.setattr(State, "perform", perform)

    return arrange


@pytest.mark.parametrize("flags", ["", "--work-dir parts"])
@pytest.mark.parametrize("step", ["train", "search", "verify"])
@pytest.mark.parametrize("command", ["build x.npy", "query q.npy --against x.npy"])
def test_a_file(tmp_path, monkeypatch, before_step, device, command, step, flags):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", sets.manifold(4000, 16))
    np.save("q.npy", sets.manifold(1500, 16, seed=2))
    os.utime("x.npy", (0, 0))
    before_step(step, lambda: CHANGES["all rows"](np.load("x.npy", "r+")))
    result = CliRunner().invoke(main, f"{command} -o out.h5 -k 8 --device {device} {flags}")
    assert result.exit_code == 2
    assert "x.npy changed while it was being used" in result.stderr
    assert "--n-probes" not in result.stderr
    assert sorted(path.name for path in tmp_path.rglob("*.*")) == ["q.npy", "x.npy"]


@pytest.mark.filterwarnings("error::knngraph.RecallWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("step", ["assign", "encode", "search", "merge"])
def test_an_array_in_a_build_in_parts(in_parts, tmp_path, before_step, change, step):
    x = sets.manifold(5000, 16)
    before_step(step, lambda: CHANGES[change](x))
    with pytest.raises(knngraph.InputError, match="changed while it was being used"):
        in_parts(x, 8, kind="search")
    assert not any((tmp_path / "parts").iterdir())


def test_a_file_that_the_caller_has_just_written_is_not_taken_for_a_changing_one(tmp_path):
    x = sets.manifold(4000, 16)
    with h5py.File(tmp_path / "x.h5", "w", rdcc_nbytes=100_000) as file:
        written = file.create_dataset("x", data=x, chunks=(100, 16), compression="gzip")
        mapped = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", x.dtype, x.shape)
        mapped[:] = x
        for source in (written, mapped, np.load(tmp_path / "x.npy", "r"), mapped[:]):
            assert_valid(knngraph.build(source, 8, kind="knn"), x)


CUT_SHORT = """
import os, sys
from knngraph.cli.main import main
from knngraph.engine.state import State

def perform(self, step, key, given, original=State.perform):
    if step.__name__ == sys.argv[1]:
        os.truncate("x.npy", 0)
    return original(self, step, key, given)

State.perform = perform
main("build x.npy -o out.h5 -k 8 --device cpu --work-dir parts".split())
"""


@pytest.mark.parametrize("step", ["train", "search"])
def test_a_file_that_is_cut_short_gets_a_message_and_no_bus_error(tmp_path, step):
    np.save(tmp_path / "x.npy", sets.manifold(4000, 16))
    command = [sys.executable, "-c", CUT_SHORT, step]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 2
    assert result.stderr.count("changed while it was being used") == 1
    assert not (tmp_path / "out.h5").exists()
