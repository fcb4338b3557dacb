import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import knngraph
import sets


@pytest.fixture
def in_parts(device, tmp_path):
    """`knngraph.build` through files, in the least memory that the device takes."""

    def build(x, k, **options):
        limit = "8MiB" if device == "cpu" else "160MiB"
        defaults = {"kind": "knn", "memory_limit": limit, "work_dir": tmp_path / "parts"}
        return knngraph.build(x, k, device=device, **defaults | options)

    return build


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "data.npy"
    np.save(path, sets.manifold(12_000, 24))
    return path


@pytest.fixture
def start():
    """Starts `python -m ...` in a process that does not outlive the test."""
    processes = []

    def start(*arguments, **options):
        command = [sys.executable, "-m", *map(str, arguments)]
        processes.append(subprocess.Popen(command, **options))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def wait_for():
    def wait(condition, seconds=100):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.002)

    return wait


@pytest.fixture
def mapped_at_deletion(monkeypatch):
    """For each part that is deleted, whether a process still had it mapped, as Windows forbids."""
    if sys.platform != "linux":
        pytest.skip("reads /proc")
    mapped, unlink = {}, os.unlink

    def watching(path, **options):
        if (name := Path(path).name).endswith(".part"):
            processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
            mapped[name] = any(name in Path(f"/proc/{p.pid}/maps").read_text() for p in processes)
        unlink(path, **options)

    monkeypatch.setattr(os, "unlink", watching)
    return mapped
