"""Clocks and memory gauges for the device that a benchmark runs on."""

import gc
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import TypeVar

import click
import numpy as np
import psutil

from knngraph.backends.choice import choose_backend
from knngraph.errors import InputError
from knngraph.progress import Progress
from knngraph.settings import Device

Result = TypeVar("Result")


class Meter:
    def __init__(self, device: Device) -> None:
        try:
            backend = choose_backend(device, Progress())
        except InputError as error:
            raise click.UsageError(str(error)) from error
        self.xp, self.hardware = backend.xp, backend.describe()
        self.device: Device = "cpu" if self.xp is np else "gpu"

    def timed(self, work: Callable[[], Result]) -> tuple[Result, float]:
        self._synchronize()
        start = time.perf_counter()
        result = work()
        self._synchronize()
        return result, time.perf_counter() - start

    def release_unused(self) -> None:
        gc.collect()
        if self.device == "gpu":
            self.xp.get_default_memory_pool().free_all_blocks()

    def watched(self, work: Callable[[], Result]) -> tuple[Result, int]:
        """The result of `work`, and the peak growth of the memory in use, in bytes.

        The figure comes from the operating system or the GPU's driver. So it covers every
        allocator, including the memory that an allocator holds in reserve.
        """
        self.release_unused()
        before, done = self._bytes_in_use(), Event()

        def watch() -> int:
            peak = before
            while not done.wait(0.005):
                peak = max(peak, self._bytes_in_use())
            return max(peak, self._bytes_in_use())

        with ThreadPoolExecutor(1) as watcher:
            peak = watcher.submit(watch)
            try:
                result = work()
            finally:
                done.set()
        return result, peak.result() - before

    def product_tflops(self) -> float:
        """The rate of a large matrix product: fp16 on the GPU, fp32 on the CPU."""
        side, dtype = (8192, np.float16) if self.device == "gpu" else (3072, np.float32)
        matrix = self.xp.random.default_rng(0).standard_normal((side, side), dtype=np.float32)
        matrix = matrix.astype(dtype)
        seconds = statistics.median(self.timed(lambda: matrix @ matrix)[1] for _ in range(9))
        return 2 * side**3 / seconds / 1e12

    def _synchronize(self) -> None:
        if self.device == "gpu":
            self.xp.cuda.Device().synchronize()

    def _bytes_in_use(self) -> int:
        if self.device == "cpu":
            return int(psutil.Process().memory_info().rss)
        free, total = self.xp.cuda.runtime.memGetInfo()
        return int(total - free)


device_option = click.option("--device", type=click.Choice(["auto", "gpu", "cpu"]), default="auto")
