"""Runs the steps on a Dask cluster. Only names and small facts travel: arrays go through files."""

import importlib
import logging
import os
import secrets
import signal
import socket
import tempfile
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from knngraph.backends.choice import choose_backend, gpu_obstacle, machine_failures
from knngraph.data.fingerprint import fingerprint
from knngraph.errors import InputError, MachineError
from knngraph.formats.table import read_vectors
from knngraph.graph import Graph
from knngraph.parts import output
from knngraph.parts.resources import Files, limited
from knngraph.parts.signals import handled
from knngraph.parts.site import Job, Site
from knngraph.parts.steps import perform
from knngraph.parts.store import Piece
from knngraph.progress import Progress
from knngraph.settings import Device
from knngraph.version import VERSION

PATIENCE = 5  # seconds
LOOPBACK = "127.0.0.1"
NO_WORKERS = "the cluster has lost all its workers. The build goes on when you start some."


class Order(NamedTuple):
    """What every task of one run carries."""

    run: str
    job: Job
    files: Files | None


@contextmanager
def connect(address: str, device: Device) -> Iterator["Cluster"]:
    try:
        distributed = importlib.import_module("distributed")
    except ImportError as error:
        raise InputError("--scheduler needs Dask: pip install 'knngraph[dask]'") from error
    with ExitStack() as stack:
        local = stack.enter_context(_local(distributed, device)) if address == "local" else None
        try:
            if not local:  # a client that is given a malformed address hangs when it closes
                distributed.comm.get_address_host_port(address)
            client = distributed.Client(local or address, timeout=PATIENCE, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"no Dask scheduler answers at {address} ({error}). Check the address, or use "
                "--scheduler local."
            ) from error
        stack.callback(client.close)
        try:
            client.wait_for_workers(1, PATIENCE)
        except TimeoutError as error:
            raise InputError(f"the scheduler at {address} has no workers. Start some.") from error
        try:
            yield Cluster(client, device)
        except distributed.KilledWorker as error:
            raise MachineError(
                "one part has killed several workers, perhaps for lack of memory. Start them with "
                "Dask's own `--memory-limit 0`, or build afresh with a lower --memory-limit."
            ) from error
        except (CancelledError, distributed.comm.CommClosedError) as error:
            raise MachineError(
                f"the cluster at {address} was lost. With --work-dir, the same command resumes."
            ) from error
        finally:
            with suppress(OSError, RuntimeError):  # a lost cluster has nothing to release
                client.run(_leave, on_error="ignore")


def _local(distributed: Any, device: Device) -> Any:
    """One worker for each GPU, or else two that share the cores."""
    if device != "cpu" and gpu_obstacle() is None:
        import cupy

        count = cupy.cuda.runtime.getDeviceCount()
        visible = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(count)))
        environments = [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in visible.split(",")[:count]]
    else:
        import numba

        environments = 2 * [{"NUMBA_NUM_THREADS": str(max(1, numba.get_num_threads() // 2))}]
    place = {"host": LOOPBACK, "dashboard": False, "dashboard_address": f"{LOOPBACK}:0"}
    # Dask would count the pages of mapped files against a worker's own limit.
    worker = place | {"nthreads": 1, "memory_limit": 0, "silence_logs": logging.CRITICAL}
    try:
        # The workers inherit this deafness to Ctrl-C, and so leave it to the client to stop them.
        with handled(signal.SIGINT, signal.SIG_IGN), handled(signal.SIGTERM, signal.SIG_DFL):
            return distributed.SpecCluster(
                {
                    number: {"cls": distributed.Nanny, "options": worker | {"env": environment}}
                    for number, environment in enumerate(environments)
                },
                {"cls": distributed.Scheduler, "options": place},
                silence_logs=logging.CRITICAL,
            )
    except RuntimeError as error:
        raise MachineError(
            f"the local workers did not start ({error}). In a script, build under "
            '`if __name__ == "__main__":`.'
        ) from error


class Cluster:
    def __init__(self, client: Any, device: Device) -> None:
        self._client = client
        try:
            workers = list(client.run(_describe, device).values())
        except ImportError as error:
            raise InputError(
                f"a worker cannot run knngraph ({error}). Install it there."
            ) from error
        if others := {worker["version"] for worker in workers} - {VERSION}:
            raise InputError(
                f"a worker has knngraph {others.pop()}. Install {VERSION} on them all."
            )
        if len({worker["device"] for worker in workers}) > 1:
            raise InputError("only some of the workers have a GPU. Use --device cpu.")
        self.device: Device = workers[0]["device"]
        sharing = Counter(worker["place"] for worker in workers)
        self.free = min(worker["free"] // sharing[worker["place"]] for worker in workers)
        hardware = Counter(worker["hardware"] for worker in workers)
        self.hardware = "; ".join(f"{count} x {name}" for name, count in hardware.items())

    def start(self, job: Job, files: Files | None, mark: str, plan: Path) -> None:
        """Check that every worker sees the same data, and files that this process has just made."""
        self._order = Order(secrets.token_hex(8), job, files)
        beside = files.output.resolve().parent if files else plan.parent
        with tempfile.NamedTemporaryFile(prefix=".knngraph-", dir=beside) as probe:
            problems = self._client.run(_look, files, mark, [plan, Path(probe.name)])
        for worker, problem in problems.items():
            if problem:
                raise InputError(
                    f"the worker {worker} {problem}. Put the data, the output and --work-dir on "
                    "a file system that every worker has at the same path."
                )

    def run(self, step: str, parts: Iterable[int]) -> Iterator[Piece]:
        futures = [self._submit(f"{step}-{part}", _perform, step, part) for part in parts]
        return map(self._result, futures)

    def write(self, graph: Graph, path: Path) -> float:
        return float(self._result(self._submit("write", output.write, graph, path)))

    def _result(self, future: Any) -> Any:
        """Waits for as long as it takes, since a cluster may replace its workers."""
        while not future.done():
            with suppress(TimeoutError):
                return future.result(PATIENCE)
            if not self._client.nthreads():
                warnings.warn(NO_WORKERS, stacklevel=1)
        return future.result()

    def _submit(self, name: str, work: Callable[..., Any], *args: Any) -> Any:
        key = f"{name}-{self._order.run}"
        return self._client.submit(_at_site, self._order, work, *args, key=key)


# The rest runs on the workers. Each keeps its site from task to task, and runs one at a time.
_sites: dict[str, tuple[Site, ExitStack]] = {}
_turn = threading.RLock()


def _describe(device: Device) -> dict[str, Any]:
    backend = choose_backend(device, Progress())
    gpu = backend.xp.cuda.Device().pci_bus_id if backend.name == "gpu" else None
    return {
        "version": VERSION, "device": backend.name, "hardware": backend.describe(),
        "free": backend.free_memory(), "place": f"{socket.gethostname()} {gpu}",
    }  # fmt: skip


def _look(files: Files | None, mark: str, shared: list[Path]) -> str | None:
    if files and not os.access(files.data, os.R_OK):
        return f"cannot read {files.data}"
    if files and fingerprint(read_vectors(files.data, files.key).values) != mark:
        return f"sees other data at {files.data}"
    for path in shared:
        if not (os.path.exists(path) and os.access(path.parent, os.W_OK)):
            return f"cannot see or write to {path.parent}"
    return None


def _at_site(order: Order, work: Callable[..., Any], *args: Any) -> Any:
    with _turn, machine_failures():
        if order.run not in _sites:
            _leave()
            files, stack = order.files, ExitStack()
            values = read_vectors(files.data, files.key).values if files else None
            _sites[order.run] = Site(order.job, values, Progress()), stack
            stack.enter_context(limited(order.job.plan.device, order.job.plan.limit))
        return work(_sites[order.run][0], *args)


def _perform(site: Site, step: str, part: int) -> Piece:
    return perform(site, step, part, site.store.save)


def _leave() -> None:
    if _turn.acquire(blocking=False):  # a task that still runs keeps its site
        while _sites:
            _sites.popitem()[1][1].close()
        _turn.release()
