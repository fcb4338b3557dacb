"""Times the stages of a job."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Clock:
    def __init__(self, synchronize: Callable[[], None] = lambda: None) -> None:
        """`synchronize` waits for the device, so that queued work counts in its own stage."""
        self.seconds: dict[str, float] = defaultdict(float)
        self.running = False
        self._synchronize = synchronize

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        """Work that is done inside other timed work counts towards the outer stage."""
        if self.running:
            yield
            return
        self.running, start = True, time.perf_counter()
        try:
            yield
        finally:
            self.running = False
        self._synchronize()
        self.seconds[stage] += time.perf_counter() - start
