"""A build in parts, from its plan to its audited graph."""

import os
import time
import zlib
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import cast

import numpy as np

from knngraph.backends.choice import choose_backend
from knngraph.checks.structure import count_faults
from knngraph.data.arrays import Array, namespace, to_device, to_host
from knngraph.data.fingerprint import fingerprint
from knngraph.errors import InputError, MachineError
from knngraph.formats.output import atomic_output
from knngraph.graph import Graph
from knngraph.jobs.pipeline import refuse_faults, summary_of
from knngraph.parts import output
from knngraph.parts.cluster import Cluster, connect
from knngraph.parts.plan import Plan, make_plan, stored_bytes
from knngraph.parts.resources import Files, Resources, format_size, limited
from knngraph.parts.schedule import run_steps
from knngraph.parts.site import Job, Site
from knngraph.parts.steps import Local
from knngraph.parts.store import Folder
from knngraph.parts.workdir import require_disk, work_folder
from knngraph.progress import Progress
from knngraph.settings import Device, Settings
from knngraph.version import VERSION

SHARE_OF_FREE = {"cpu": 0.5, "gpu": 0.97}
"""The rest is for the system's cache of the files, or for CUDA's own needs."""


def build_in_parts(
    values: Array, settings: Settings, resources: Resources, progress: Progress, files: Files | None
) -> Graph:
    xp = namespace(values)
    try:
        with ExitStack() as stack:
            graph = _build(values, settings, resources, progress, files, stack)
    except OSError as error:
        raise MachineError(f"{error}. Check the disk and its free space.") from error
    if files:
        return graph
    neighbors, distances = (to_device(array, xp) for array in (graph.neighbors, graph.distances))
    return replace(graph, neighbors=neighbors, distances=distances)


def _build(
    values: Array, settings: Settings, resources: Resources, progress: Progress,
    files: Files | None, stack: ExitStack,
) -> Graph:  # fmt: skip
    if files and resources.work_dir and resources.work_dir.is_relative_to(files.output):
        raise InputError(f"the output {files.output} cannot also hold --work-dir. Name another.")
    cluster = None
    if resources.scheduler:
        cluster = stack.enter_context(connect(resources.scheduler, settings.device))
        device, free = cluster.device, cluster.free
    else:
        backend = choose_backend(settings.device, progress)
        device, free = cast(Device, backend.name), backend.free_memory()
    if namespace(values) is not np and (cluster or device == "cpu"):
        values = to_host(values)
    settings, mark = replace(settings, device=device), fingerprint(values)
    given = resources.memory_limit is not None and resources.memory_limit <= free
    limit = resources.limit_given(free) if given else int(SHARE_OF_FREE[device] * free)
    plan = make_plan(values, settings, device, limit, given, bool(cluster or resources.work_dir))
    spooled = not hasattr(values, "flags") or bool(cluster and not files)

    folder, disk = None, 0
    if not plan.resident:
        identity = [
            VERSION,
            mark,
            values.dtype.str,
            spooled,
            resources.memory_limit,
            asdict(settings),
        ]
        folder = stack.enter_context(
            work_folder(resources.work_dir, files and files.output, identity)
        )
        plan, disk = _stored_plan(folder, plan, progress), stored_bytes(values, settings, spooled)
    job = Job(
        settings, plan, values.shape, spooled, (folder.path, folder.token) if folder else None
    )
    _announce(job, folder, disk, files, progress)

    runner: Local | Cluster
    if cluster and folder:
        cluster.start(job, files, mark, folder.file("plan"))
        runner = cluster
        # Arrays in this process reach the workers, and come back, through the folder.
        on_cpu = replace(
            job, settings=replace(settings, device="cpu"), plan=replace(plan, device="cpu")
        )
        here = None if files else Local(Site(on_cpu, values, Progress()))
    else:
        stack.enter_context(limited(device, plan.limit))
        runner = here = Local(Site(job, values, progress))
    entry_point, account, seconds = run_steps(job, (here or runner).run, runner.run, progress)

    progress.stage("audit")
    start, none = time.perf_counter(), np.empty((0, 0))
    summary = summary_of(device, runner.hardware, values.shape, settings, account, seconds)
    graph = Graph(none, none, settings.kind, settings.metric, entry_point, mark, summary)
    if files and folder:
        token = f"{zlib.crc32(os.fsencode(folder.file('plan'))):08x}-"
        with atomic_output(files.output, token) as draft:
            summary["seconds"]["audit"] = runner.write(graph, draft)
        return graph
    assert here is not None
    if plan.resident:
        graph = replace(
            graph, neighbors=here.site.result["ids"], distances=here.site.result["distances"]
        )
        refuse_faults(count_faults(graph.neighbors, graph.distances, entry_point))
    else:
        graph = output.gather(here.site, graph)
    summary["seconds"]["audit"] = time.perf_counter() - start
    if files:
        graph.save(files.output)
    return graph


def _stored_plan(folder: Folder, plan: Plan, progress: Progress) -> Plan:
    if folder.holds("plan", 0):
        progress.notice(f"resuming from the parts in {folder.path}")
        return Plan(**folder.load("plan"))
    folder.clear()  # parts are of no use without their plan
    folder.save("plan", 0, asdict(plan))
    return plan


def _announce(
    job: Job, folder: Folder | None, disk: int, files: Files | None, progress: Progress
) -> None:
    needs, parts = [], len(job.chunks())
    if folder:
        needs.append((folder.path, disk - sum(path.stat().st_size for path in folder.files())))
    if files:
        needs.append((files.output.resolve().parent, 8 * job.shape[0] * (job.settings.degree or 0)))
    progress.notice(
        f"building in {parts:,} part{'s' * (parts > 1)} of up to {job.plan.part_rows:,} rows, with "
        f"{format_size(job.plan.limit)} of {job.plan.device.upper()} memory and "
        + (f"{format_size(disk)} of disk in {folder.path}" if folder else "no disk")
    )
    require_disk(needs)
