"""What a build may use: memory, a folder for its parts, and a cluster."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from knngraph.errors import InputError

PREFIXES = "KMGT"


class Files(NamedTuple):
    """Where a command's data and graph lie. Workers get these paths, so they are absolute."""

    data: Path
    key: str | None
    output: Path


@dataclass(frozen=True)
class Resources:
    memory_limit: int | None = None
    work_dir: Path | None = None
    scheduler: str | None = None

    @classmethod
    def of(
        cls, memory_limit: int | str | None, work_dir: str | os.PathLike[str] | None,
        scheduler: str | None,
    ) -> "Resources":  # fmt: skip
        if not isinstance(work_dir, str | os.PathLike | None) or work_dir == "":
            raise InputError(f"--work-dir must be a path, not {work_dir!r}.")
        if not isinstance(scheduler, str | None) or scheduler == "":
            raise InputError(f"--scheduler must be an address or 'local', not {scheduler!r}.")
        limit = None if memory_limit is None else parse_size(memory_limit)
        return cls(limit, None if work_dir is None else Path(work_dir).absolute(), scheduler)

    def limit_given(self, free: int) -> int:
        return free if self.memory_limit is None else min(self.memory_limit, free)


def parse_size(size: int | str) -> int:
    """KB, MB, GB and TB count in thousands; KiB or a bare K, and so on, in 1024s."""
    match = re.fullmatch(rf"(\d+\.?\d*|\.\d+) *(?:([{PREFIXES}])(I?B|I?)|B?)", str(size).upper())
    if not match:
        raise InputError(f"--memory-limit must be a size such as 8GiB or 500MB, not {size!r}.")
    number, prefix, unit = match.groups()
    power = PREFIXES.index(prefix) + 1 if prefix else 0
    return int(float(number) * (1000 if unit == "B" else 1024) ** power)


def format_size(size: int) -> str:
    """Rounded up, so that an amount which is named as needed is enough."""
    power = min(max(1, (size.bit_length() - 1) // 10), len(PREFIXES))
    return f"{-(-size * 10 // 1024**power) / 10:g}{PREFIXES[power - 1]}iB"


@contextmanager
def limited(device: str, size: int | None) -> Iterator[None]:
    """Let CuPy's pool hand out only `size` more bytes. The CPU has no such switch."""
    if device == "cpu" or size is None:
        yield
        return
    import cupy

    pool = cupy.get_default_memory_pool()
    before = pool.get_limit()
    pool.free_all_blocks()
    pool.set_limit(size=min(pool.total_bytes() + size, before or 2**62))
    try:
        yield
    finally:
        pool.set_limit(size=before)
