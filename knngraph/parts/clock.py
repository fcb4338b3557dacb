"""Times the stages of a job."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from knngraph.backends.protocol import Instant


class Clock:
    def __init__(self, now: Callable[[], Instant] = time.perf_counter) -> None:
        """With a backend's `now`, work on a GPU is timed in the stage that queued it."""
        self._now, self._is_running = now, False
        self._timings: list[tuple[str, Instant, Instant]] = []

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        """Adds the block's time to `stage`. A nested block counts only towards the outer stage."""
        if self._is_running:
            yield
            return
        self._is_running, start = True, self._now()
        try:
            yield
        finally:
            self._is_running = False
        self._timings.append((stage, start, self._now()))

    def seconds(self) -> dict[str, float]:
        totals: dict[str, float] = {}
        for stage, start, end in self._timings:
            totals[stage] = totals.get(stage, 0) + (end - start)
        return totals
