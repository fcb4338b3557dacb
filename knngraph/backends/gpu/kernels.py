"""Specialises, loads and launches the kernels in `cuda/`."""

import functools
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import cupy
import numpy as np

from knngraph.backends.gpu.availability import architecture_for
from knngraph.backends.gpu.compiler import Macros, compile_cubin
from knngraph.data.arrays import Array
from knngraph.data.metrics import Metric

DOUBLE: Macros = {"REAL": "double", "ALIGNED": 0, "SMALLEST_RADIUS": "0x1p-900"}
_COMPILERS = ThreadPoolExecutor(4, "knngraph-nvrtc")


@dataclass(frozen=True)
class Hardware:
    name: str
    multiprocessors: int
    shared_per_block: int
    shared_per_multiprocessor: int
    architecture: str

    @property
    def decoded_bytes(self) -> int:
        """The bytes in a decoded value. 8-bit floats are used only on Hopper."""
        return 1 if self.architecture == "sm_90a" else 2


@functools.cache
def _hardware_of(device: int) -> Hardware:
    facts = cupy.cuda.runtime.getDeviceProperties(device)
    architecture = architecture_for(10 * facts["major"] + facts["minor"])
    assert architecture, "gpu_obstacle() rules this out"
    return Hardware(
        name=facts["name"].decode(),
        multiprocessors=facts["multiProcessorCount"],
        shared_per_block=facts["sharedMemPerBlockOptin"],
        shared_per_multiprocessor=facts["sharedMemPerMultiprocessor"],
        architecture=architecture,
    )


def hardware() -> Hardware:
    return _hardware_of(cupy.cuda.runtime.getDevice())


def vector_macros(*matrices: Array) -> Macros:
    """The macros for a kernel that reads these matrices, which must share a type."""
    if matrices[0].dtype == np.float64:
        return DOUBLE
    aligned = all(m.shape[1] % 4 == 0 == m.data.ptr % 16 for m in matrices)
    return {"REAL": "float", "ALIGNED": int(aligned), "SMALLEST_RADIUS": "0x1p-100f"}


def id_macros(ids: Array) -> Macros:
    return {"ID": {4: "int", 8: "i64"}[ids.itemsize]}


def metric_macros(metric: Metric) -> Macros:
    return {"INNER": int(metric.inner), "UNIT_ROWS": int(metric.unit_rows)}


class Kernel:
    def __init__(self, function: Any) -> None:
        self._function = function
        self._shared_limit = 0

    def launch(self, blocks: int, threads: int, *args: Any, shared: int = 0) -> None:
        if shared > self._shared_limit:
            attribute = cupy.cuda.driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            cupy.cuda.driver.funcSetAttribute(self._function.ptr, attribute, shared)
            self._shared_limit = shared
        if blocks:
            self._function((blocks,), (threads,), args, shared_mem=shared)

    def per_thread(self, count: int, *args: Any) -> None:
        self.launch(-(-count // 128), 128, *args)

    def per_warp(self, count: int, *args: Any, shared: int = 0) -> None:
        """Run `count` warps, each with `shared` bytes of its own."""
        warps = 4 if shared <= 8192 else 1
        self.launch(-(-count // warps), 32 * warps, *args, shared=shared * warps)


def kernel(file: str, name: str, **macros: int | str) -> Kernel:
    device = cupy.cuda.runtime.getDevice()
    return _kernel(device, _hardware_of(device).architecture, file, name, *macros.items())


def start_compiling(file: str, **macros: int | str) -> Future[bytes]:
    return _cubin(hardware().architecture, file, frozenset(macros.items()))


@functools.cache
def _cubin(architecture: str, file: str, macros: frozenset[tuple[str, int | str]]) -> Future[bytes]:
    return _COMPILERS.submit(compile_cubin, file, architecture, dict(macros))


@functools.cache
def _kernel(
    device: int, architecture: str, file: str, name: str, *macros: tuple[str, int | str]
) -> Kernel:
    return _function(_module(device, _cubin(architecture, file, frozenset(macros))), name)


@functools.cache
def _function(module: Any, name: str) -> Kernel:
    """One `Kernel` for each CUDA function, even if its macros were given in another order. A
    `Kernel` remembers the function's shared-memory limit, and two of them could disagree."""
    return Kernel(module.get_function(name))


@functools.cache
def _module(device: int, cubin: Future[bytes]) -> Any:
    cupy.cuda.runtime.setDevice(device)  # This also gives a new thread its CUDA context.
    module = cupy.cuda.Module()
    module.load(cubin.result())
    return module


def running_total(counts: Array, unit: int = 1) -> Array:
    """The exclusive prefix sum of ceil(counts / unit), followed by the total, as int64.

    `counts` is int32. For example, [3, 0, 5] with a unit of 2 gives [0, 2, 2, 5].
    """
    starts = cupy.empty(len(counts) + 1, np.int64)
    kernel("totals.cu", "running_total").launch(1, 1024, counts, len(counts), unit, starts)
    return starts


def struct(*fields: Array | int | None) -> Array:
    """Packs a C struct of 8-byte fields as a kernel's argument. An array becomes its address."""
    words = [each.data.ptr if isinstance(each, cupy.ndarray) else each or 0 for each in fields]
    return np.array(words, np.int64).view(np.dtype((np.void, 8 * len(words))))
