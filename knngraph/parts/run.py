"""Sets up the device, the plan, the folder and the workers for a job, and cleans up after it."""

import functools
import gc
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from knngraph.backends.choice import choose_backend, machine_failures
from knngraph.data.arrays import Array, device_of, is_lazy, is_streamed, namespace, to_host
from knngraph.data.dataset import Dataset
from knngraph.data.fingerprint import quick_fingerprint
from knngraph.data.watch import FileWatch
from knngraph.errors import InputError, MachineError
from knngraph.parts.clock import Clock
from knngraph.parts.cluster import connect
from knngraph.parts.local import Local
from knngraph.parts.plan import Needs, Plan, make_plan
from knngraph.parts.resources import Resources, format_size
from knngraph.parts.runner import Executor, Runner
from knngraph.parts.store import Folder
from knngraph.parts.workdir import require_disk, work_folder
from knngraph.parts.workspace import Input, Task, Workspace
from knngraph.progress import Progress
from knngraph.settings import Device, Settings
from knngraph.version import VERSION

EstimateNeeds = Callable[[Settings, dict[str, Array], Device], Needs]


@contextmanager
def open_run(
    workspace_type: type[Workspace], estimate: EstimateNeeds, datasets: dict[str, Dataset],
    settings: Settings, resources: Resources, progress: Progress, output: Path | None = None,
) -> Iterator[Runner]:  # fmt: skip
    """Yields the `Runner` of a job. `output` is the file that the job will write, if any."""
    if output and resources.work_dir and resources.work_dir.is_relative_to(output):
        raise InputError(
            f"the output {output} would contain --work-dir. Choose another path for one of them."
        )
    values = {name: dataset.values for name, dataset in datasets.items()}
    watch = FileWatch(path for dataset in datasets.values() for path in dataset.files)
    with machine_failures(), _disk_failures(), device_of(*values.values()), ExitStack() as stack:
        cluster = None
        if resources.scheduler:
            cluster = stack.enter_context(connect(resources.scheduler, settings.device))
            device, free = cluster.device, cluster.free
        else:
            backend = choose_backend(settings.device, progress)
            device, free = backend.name, backend.free_memory()
        works_on_gpu = device == "gpu" and not cluster
        values = {name: _readable(array, works_on_gpu) for name, array in values.items()}

        settings, needs = replace(settings, device=device), estimate(settings, values, device)
        rows, to_files = max(map(len, values.values())), bool(cluster or resources.work_dir)
        plan = make_plan(needs, rows, device, free, resources.memory_limit, to_files)
        inputs = {name: _describe(each, plan, bool(cluster)) for name, each in datasets.items()}
        task, folder = Task(settings, plan, inputs), None
        if not plan.resident:
            identity = _identity(task, resources)
            folder = stack.enter_context(work_folder(resources.work_dir, output, identity))
            plan = _resumed_plan(folder, plan, progress)
            task = Task(settings, plan, inputs, (folder.path, folder.token))
        if not plan.whole:
            _check_disk_and_announce(task, needs, folder, output, progress)

        def open_here(task: Task) -> Local:
            return Local(stack.enter_context(_closing(workspace_type(task, values, progress))))

        executor: Executor
        if cluster and folder:
            shared = [folder.path, *([output.resolve().parent] if output else [])]
            executor = stack.enter_context(cluster.working_on(workspace_type, task, shared))
            # Arrays in this process reach the workers, and come back, through the folder.
            on_cpu = replace(task, plan=replace(plan, device="cpu"))
            here = functools.cache(lambda: open_here(on_cpu))
            runner = Runner(task, executor, here, Clock(), progress, watch)
        else:
            limit = None if plan.whole and resources.memory_limit is None else plan.limit
            stack.enter_context(backend.borrow(limit, needs.scratch))
            executor = local = open_here(task)
            runner = Runner(task, executor, lambda: local, local.workspace.clock, progress, watch)
        try:
            yield runner
        except Exception as error:
            # An input that changes during a job can cause any error. So look for a change first,
            # and report that instead of the misleading error.
            watch.check()
            if not (
                cluster or isinstance(error, InputError | MachineError | MemoryError | OSError)
            ):
                runner.check_inputs()
            raise


@contextmanager
def _closing(workspace: Workspace) -> Iterator[Workspace]:
    """Closes the workspace, and drops every reference to its arrays, even those in a traceback.

    Some arrays are mapped files, and Windows cannot delete a file while it is mapped.
    """
    try:
        yield workspace
    except BaseException as error:
        cause: BaseException | None = error
        while cause is not None:
            traceback.clear_frames(cause.__traceback__)
            cause = cause.__context__
        workspace.close()
        gc.collect()
        raise
    workspace.close()


@contextmanager
def _disk_failures() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MachineError(f"{error}. Check the disk and its free space.") from error


def _readable(array: Array, works_on_gpu: bool) -> Array:
    """An array on a GPU stays there only if this process works on that very GPU."""
    xp = namespace(array)
    stays = xp is np or (works_on_gpu and array.device == xp.cuda.Device())
    return array if stays else to_host(array)


def _describe(dataset: Dataset, plan: Plan, on_cluster: bool) -> Input:
    values = dataset.values
    is_copied = not plan.whole and (is_lazy(values) or (on_cluster and not dataset.path))
    # If a Parquet row group is longer than a part, the workers do not read the input themselves.
    # Each would have to decode the group from its start to reach its own chunk.
    is_long = is_streamed(values) and max(s.rows for s in values.segments) > plan.part_rows
    fingerprint = None if plan.resident else quick_fingerprint(values)
    return Input(
        values.shape, values.dtype, fingerprint, dataset.path,
        dataset.shards.files if dataset.shards else (), dataset.selection, is_copied,
        is_read_by_workers=bool(dataset.path) and not is_long,
    )  # fmt: skip


def _identity(task: Task, resources: Resources) -> object:
    """What must be unchanged for a job to resume from the parts in a work folder."""
    inputs = {
        name: (each.fingerprint, each.dtype.str, each.is_copied)
        for name, each in task.inputs.items()
    }
    return [VERSION, inputs, resources.memory_limit, asdict(task.settings)]


def _resumed_plan(folder: Folder, plan: Plan, progress: Progress) -> Plan:
    if folder.holds(("plan",)):
        progress.notice(f"resuming from the parts in {folder.path}")
        return Plan(**folder.load("plan"))
    folder.clear()  # Old parts cannot be used without the plan that set their bounds.
    folder.save(("plan",), asdict(plan))
    return plan


def _check_disk_and_announce(
    task: Task, needs: Needs, folder: Folder | None, output: Path | None, progress: Progress
) -> None:
    copies = (each for each in task.inputs.values() if each.is_copied)
    stored = needs.stored + sum(e.shape[0] * e.shape[1] * e.dtype.itemsize for e in copies)
    parts, plan = max(len(task.chunks_of(name)) for name in task.inputs), task.plan
    progress.notice(
        f"working in {parts:,} part{'s' * (parts > 1)} of up to {plan.part_rows:,} rows, with "
        f"{format_size(plan.limit)} of {plan.device.upper()} memory and "
        + (f"{format_size(stored)} of disk in {folder.path}" if folder else "no disk")
    )
    wanted = []
    if folder:
        wanted.append((folder.path, stored - sum(path.stat().st_size for path in folder.files())))
    if output:
        wanted.append((output.resolve().parent, needs.output))
    require_disk(wanted)
