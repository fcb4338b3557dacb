"""Real schedulers and workers, each in a process of its own, on loopback."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from click.testing import CliRunner

import knngraph
from knngraph.cli.main import main
from knngraph.parts import cluster
from truth import assert_recall, assert_same, assert_valid

distributed = pytest.importorskip("distributed")


@pytest.fixture
def scheduler():
    with distributed.LocalCluster(
        n_workers=0,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    ) as local:
        yield local


@pytest.fixture
def add_workers(scheduler, start, wait_for):
    def add(count):
        flags = "--no-nanny --no-dashboard --nthreads 1 --memory-limit 0 --host 127.0.0.1"
        line = ["dask", "worker", scheduler.scheduler_address, *flags.split()]
        line += ["--dashboard-address", "127.0.0.1:0"]
        workers = [start(*line, stderr=subprocess.DEVNULL) for _ in range(count)]
        wait_for(lambda: len(scheduler.scheduler.workers) == count)
        return workers

    return add


def refusal(*line):
    began = time.monotonic()
    result = CliRunner().invoke(main, ["build", *map(str, line)], catch_exceptions=False)
    assert result.exit_code == 2
    assert time.monotonic() - began < 15
    return result.stderr


def test_two_workers_finish_though_one_is_killed(
    scheduler, add_workers, data, tmp_path, start, wait_for
):
    workers, work, graph = add_workers(2), tmp_path / "work", tmp_path / "graph.h5"
    flags = "-k", 16, "--device", "cpu", "--work-dir", work, "--json"
    address = scheduler.scheduler_address
    build = start(
        "knngraph",
        "build",
        data,
        "-o",
        graph,
        *flags,
        "--scheduler",
        address,
        stdout=subprocess.PIPE,
    )
    wait_for(lambda: any(work.glob("*-search-*.part")))
    workers[0].kill()
    assert not any(work.glob("*-merge-*"))
    summary = json.loads(build.communicate(timeout=100)[0])

    x, built = np.load(data), knngraph.load(graph)
    assert summary == built.summary
    assert summary["hardware"].startswith("2 x ")
    assert summary["knn_recall"]["low"] >= 0.95
    assert_valid(built, x)
    assert_same(built, knngraph.build(x, 16, device="cpu", work_dir=work))
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["graph.h5", "work"]


def test_a_build_that_loses_every_worker_says_so_and_goes_on_with_new_ones(
    scheduler, add_workers, data, tmp_path, start, wait_for
):
    (worker,), work = add_workers(1), tmp_path / "work"
    flags = "-k", 8, "--kind", "knn", "--device", "cpu", "--work-dir", work, "--quiet"
    line = "build", data, "-o", tmp_path / "graph.h5", "--scheduler", scheduler.scheduler_address
    build = start("knngraph", *line, *flags, stderr=subprocess.PIPE)
    wait_for(lambda: any(work.glob("*-survey-*.part")))
    worker.kill()
    assert b"lost all its workers" in build.stderr.readline()
    add_workers(1)
    assert build.wait(100) == 0
    assert_valid(knngraph.load(tmp_path / "graph.h5"), np.load(data))


def test_ctrl_c_stops_a_local_cluster_with_one_message(data, tmp_path, start, wait_for):
    line = "build", data, "-o", tmp_path / "graph.h5", "--device", "cpu", "--scheduler", "local"
    build = start(
        "knngraph", *line, "--quiet", stderr=subprocess.PIPE, start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )  # fmt: skip
    wait_for(lambda: any(tmp_path.glob(".knngraph-*/*-assign-1.part")))
    os.killpg(build.pid, signal.SIGINT)
    assert build.communicate(timeout=60)[1] == b"Error: interrupted. No partial output was left.\n"
    assert not any(tmp_path.iterdir())


def test_a_local_cluster_listens_on_loopback_alone(device, data, monkeypatch):
    def working_on(self, *arguments):
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        for each in (each for process in processes for each in process.net_connections()):
            if each.status == psutil.CONN_LISTEN:
                hosts.add(each.laddr.ip)
        return original(self, *arguments)

    x, hosts, original = np.load(data), set(), cluster.Cluster.working_on
    monkeypatch.setattr(cluster.Cluster, "working_on", working_on)
    graph = knngraph.build(x, 16, kind="knn", device=device, scheduler="local")
    assert_valid(graph, x)
    assert_recall(graph, x)
    assert hosts == {"127.0.0.1"}


SCRIPT = """
import os, numba, numpy, knngraph
numba.get_num_threads()  # Importing umap or scanpy does the same: it fixes numba's threads.
if __name__ == "__main__":
    before = dict(os.environ)
    x = numpy.random.default_rng(0).random((3000, 8), "f4")
    print(knngraph.build(x, 8, device="cpu", scheduler="local").summary["hardware"])
    assert dict(os.environ) == before
"""


def test_a_local_cluster_in_a_script_that_has_started_numba(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    environment = {name: value for name, value in os.environ.items() if "THREADS" not in name}
    command = [sys.executable, tmp_path / "script.py"]
    printed = subprocess.check_output(command, env=environment | {"NUMBA_NUM_THREADS": "4"})
    assert re.fullmatch(rb"2 x .*, 2 threads\s+", printed)


def test_workers_let_go_of_the_parts_before_they_are_deleted(
    scheduler, add_workers, data, mapped_at_deletion
):
    add_workers(1)
    knngraph.build(data, 8, device="cpu", scheduler=scheduler.scheduler_address)
    assert len(mapped_at_deletion) > 10
    assert not any(mapped_at_deletion.values())


def test_a_path_that_a_worker_cannot_see(scheduler, add_workers, data, tmp_path):
    add_workers(1)
    line = (
        "-o",
        tmp_path / "graph.h5",
        "--device",
        "cpu",
        "--scheduler",
        scheduler.scheduler_address,
    )
    # In every process, /proc/self is another folder.
    with data.open("rb") as file:
        private = f"/proc/self/fd/{os.dup2(file.fileno(), 777)}"
        try:
            assert f"cannot read {private}" in refusal(private, *line)
        finally:
            os.close(777)
    assert not any(tmp_path.iterdir())


def test_a_scheduler_that_is_not_there_or_has_no_workers(scheduler, data, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "PATIENCE", 1)
    line = data, "-o", tmp_path / "graph.h5", "--scheduler"
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        assert f"no Dask scheduler answers at {address}" in refusal(*line, address)
    assert "no Dask scheduler answers" in refusal(*line, "127.0.0.1:port")
    assert "has no workers" in refusal(*line, scheduler.scheduler_address)
