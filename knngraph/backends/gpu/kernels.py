"""Finds, specialises, compiles and launches the kernels in `cuda/`."""

import functools
import re
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import cupy
import numpy as np

from knngraph.data.arrays import Array
from knngraph.errors import MachineError
from knngraph.settings import MetricName

Macros = dict[str, int | str]
DOUBLE: Macros = {"REAL": "double", "ALIGNED": 0, "SMALLEST_RADIUS": "0x1p-900"}
_COMPILERS = ThreadPoolExecutor(4, "knngraph-nvrtc")


@dataclass(frozen=True)
class Hardware:
    name: str
    multiprocessors: int
    shared_per_block: int
    shared_per_multiprocessor: int
    has_wgmma: bool

    @property
    def decoded_bytes(self) -> int:
        return 1 if self.has_wgmma else 2


@functools.cache
def _hardware_of(device: int) -> Hardware:
    facts = cupy.cuda.runtime.getDeviceProperties(device)
    return Hardware(
        name=facts["name"].decode(),
        multiprocessors=facts["multiProcessorCount"],
        shared_per_block=facts["sharedMemPerBlockOptin"],
        shared_per_multiprocessor=facts["sharedMemPerMultiprocessor"],
        has_wgmma=(facts["major"], facts["minor"]) == (9, 0),
    )


def hardware() -> Hardware:
    return _hardware_of(cupy.cuda.runtime.getDevice())


def source(file: str) -> str:
    """A kernel file with our headers pasted in, because CuPy's cache would miss edits to them."""
    path = files("knngraph") / "cuda" / file
    if not path.is_file():
        raise MachineError(
            f"this installation lacks the kernel {file}: it was built from a clone without "
            "symbolic links. Clone with core.symlinks=true and install again."
        )
    lines = [f'#line 1 "{file}"']
    for number, line in enumerate(path.read_text("utf-8").splitlines(), start=1):
        header = re.fullmatch(r'#include "(.+)"', line)
        lines.append(f'{source(header[1])}\n#line {number + 1} "{file}"' if header else line)
    return "\n".join(lines)


def options(macros: Macros) -> tuple[str, ...]:
    return ("-std=c++17", *(f"-D{name}={value}" for name, value in macros.items()))


def vector_macros(*matrices: Array) -> Macros:
    """The specialisation for kernels that read these matrices, which share a type and a width."""
    if matrices[0].dtype == np.float64:
        return DOUBLE
    aligned = matrices[0].shape[1] % 4 == 0 and all(m.data.ptr % 16 == 0 for m in matrices)
    return {"REAL": "float", "ALIGNED": int(aligned), "SMALLEST_RADIUS": "0x1p-100f"}


def id_macros(ids: Array) -> Macros:
    return {"ID": {"int32": "int", "int64": "i64"}[ids.dtype.name]}


def metric_macros(metric: MetricName) -> Macros:
    return {"METRIC": metric.upper().replace("-", "_")}


class Kernel:
    def __init__(self, function: Any) -> None:
        self._function = function
        self._shared_limit = 0

    def launch(self, blocks: int, threads: int, *args: Any, shared: int = 0) -> None:
        if shared > self._shared_limit:
            self._function.max_dynamic_shared_size_bytes = self._shared_limit = shared
        if blocks:
            self._function((blocks,), (threads,), args, shared_mem=shared)

    def per_thread(self, count: int, *args: Any) -> None:
        self.launch(-(-count // 128), 128, *args)

    def per_warp(self, count: int, *args: Any, shared: int = 0) -> None:
        """Run `count` warps, each with `shared` bytes of its own."""
        warps = 4 if shared <= 8192 else 1
        self.launch(-(-count // warps), 32 * warps, *args, shared=shared * warps)


def kernel(file: str, name: str, **macros: int | str) -> Kernel:
    return _kernel(start_compiling(file, **macros), name)


def start_compiling(file: str, **macros: int | str) -> Future[Any]:
    device = cupy.cuda.runtime.getDevice()
    return _module(device, _hardware_of(device).has_wgmma, file, frozenset(macros.items()))


@functools.cache
def _kernel(module: Future[Any], name: str) -> Kernel:
    return Kernel(module.result().get_function(name))


@functools.cache
def _module(
    device: int, has_wgmma: bool, file: str, macros: frozenset[tuple[str, int | str]]
) -> Future[Any]:
    # NVRTC obeys the first architecture that it is given, and CuPy names its own last.
    target = ("-arch=sm_90a",) if has_wgmma else ()
    module = cupy.RawModule(code=source(file), options=target + options(dict(sorted(macros))))

    def compiled() -> Any:
        cupy.cuda.runtime.setDevice(device)
        module.compile()
        return module

    return _COMPILERS.submit(compiled)


def running_total(counts: Array, unit: int = 1) -> Array:
    """Where each of `counts` (int32) starts, and their total, as int64, in whole `unit`s."""
    starts = cupy.empty(len(counts) + 1, np.int64)
    kernel("totals.cu", "running_total").launch(1, 1024, counts, len(counts), unit, starts)
    return starts
