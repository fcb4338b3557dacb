"""Free memory under the limits of containers and batch systems, on made-up cgroup files."""

import logging

import psutil
import pytest

import knngraph
import sets
from knngraph.backends.cpu import memory
from truth import assert_valid

MIB = 1 << 20


@pytest.fixture
def system(tmp_path, monkeypatch):
    def create(groups, mounts, files):
        lines = (
            f"1 2 0:3 {root} {tmp_path / at} rw shared:4 - {kind} cgroup rw"
            for root, at, kind in mounts
        )
        for name, text in ({"cgroup": groups, "mountinfo": "\n".join(lines)} | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(memory, "PROCESS", tmp_path)
    return create


def version_2(folder, most, high="max"):
    stat = f"anon {30 * MIB}\nactive_file {15 * MIB}\ninactive_file {5 * MIB}"
    files = {"max": most, "high": high, "current": 50 * MIB, "stat": stat}
    return {f"{folder}/memory.{name}": text for name, text in files.items()}


def version_1(folder, most):
    stat = f"inactive_file 0\ntotal_active_file {15 * MIB}\ntotal_inactive_file {5 * MIB}"
    files = {"limit_in_bytes": most, "usage_in_bytes": 50 * MIB, "stat": stat}
    return {f"{folder}/memory.{name}": text for name, text in files.items()}


LIMITED_TO_100_MIB = {
    "a container": ("0::/", [("/", "fs", "cgroup2")], version_2("fs", 100 * MIB)),
    "a soft limit": ("0::/", [("/", "fs", "cgroup2")], version_2("fs", "max", 100 * MIB)),
    "a SLURM job above its step": (
        "0::/slurm/job/step",
        [("/", "fs", "cgroup2")],
        version_2("fs/slurm/job", 100 * MIB) | version_2("fs/slurm/job/step", "max"),
    ),
    "a container, version 1": (
        "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n0::/",
        [
            ("/docker/a", "fs/cpu", "cgroup"),
            ("/docker/a", "fs/memory", "cgroup"),
            ("/", "fs/unified", "cgroup2"),
        ],
        version_1("fs/memory", 100 * MIB),
    ),
    "a SLURM job, version 1": (
        "4:memory:/slurm/job/step",
        [("/", "fs", "cgroup")],
        version_1("fs/slurm/job", 100 * MIB) | version_1("fs/slurm/job/step", 2**63 - 4096),
    ),
}


@pytest.mark.parametrize("name", LIMITED_TO_100_MIB)
def test_the_room_is_the_limit_less_what_cannot_be_dropped(system, name):
    system(*LIMITED_TO_100_MIB[name])
    assert memory.available_memory() == 70 * MIB


def test_without_a_limit_the_machine_decides(system):
    system("0::/user", [("/", "fs", "cgroup2")], version_2("fs/user", "max"))
    assert memory.available_memory() == pytest.approx(psutil.virtual_memory().available, rel=0.2)


def test_a_build_goes_in_parts_under_a_tight_limit(system, caplog):
    system(*LIMITED_TO_100_MIB["a container"])
    caplog.set_level(logging.INFO, "knngraph")
    x = sets.manifold(5000, 16)
    assert_valid(knngraph.build(x, 8, device="cpu"), x)
    assert "35MiB of CPU memory" in caplog.text
