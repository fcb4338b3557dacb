"""Times the stages of a build."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from knngraph.backends.protocol import Backend
from knngraph.progress import Progress


class Clock:
    def __init__(self, backend: Backend, progress: Progress) -> None:
        self.progress = progress
        self.seconds: dict[str, float] = defaultdict(float)
        self.running = False
        self._backend = backend

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        self.progress.stage(name)
        with self.part(name):
            yield

    @contextmanager
    def part(self, name: str) -> Iterator[None]:
        """Time some work without announcing it. Work inside other timed work belongs to that."""
        if self.running:
            yield
            return
        self.running, start = True, time.perf_counter()
        yield
        self._backend.synchronize()
        self.seconds[name] += time.perf_counter() - start
        self.running = False
