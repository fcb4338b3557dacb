"""The description of a job (`Task`), and what each process that works on it holds (`Workspace`).

A job runs as a series of *steps*. Each step returns a *record*, which is a dict of arrays and plain
values, and later steps read the records of earlier ones.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from knngraph.backends.choice import choose_backend
from knngraph.data.arrays import Array, is_lazy, is_usable, namespace, spans, to_device
from knngraph.data.fingerprint import fingerprint_of_sample, sampled_rows
from knngraph.data.selection import Selection
from knngraph.data.table import Table
from knngraph.parts.clock import Clock
from knngraph.parts.plan import Plan
from knngraph.parts.store import Folder, Key, Memory, Record
from knngraph.progress import Progress
from knngraph.settings import Settings

Step = Callable[..., Record]
"""A function that takes a workspace and a key, such as a part's number, and returns a record. The
record is stored under the function's name and that key. It must depend only on the inputs and on
earlier records."""

SURVEY = "survey"
"""The name of the first step, which reads all the inputs. It is the only step that a resumed job
repeats. If an input has to be copied, this step's records hold the copy under the name "raw"."""


@dataclass(frozen=True)
class Input:
    shape: tuple[int, int]
    dtype: np.dtype[np.generic]
    fingerprint: str | None
    """The input's `quick_fingerprint`, by which a worker or a resumed job recognises it. It is None
    if the job keeps no files. A graph stores `Workspace.fingerprint` instead."""
    path: Path | None
    files: tuple[Path, ...]
    selection: Selection
    """Together with `files`, this lets a worker open the same vectors."""
    is_copied: bool
    """Whether the survey copies the rows. It does if the workers cannot reach the input, or if the
    input is slow to read out of order."""
    is_read_by_workers: bool
    """Whether workers survey the input. If not, the process that started the job does."""


@dataclass(frozen=True)
class Task:
    settings: Settings
    plan: Plan
    inputs: dict[str, Input]
    folder: tuple[Path, str] | None = None
    """The path and the token of the `Folder` of records, or None if the records stay in memory."""

    def chunks(self, rows: int) -> list[slice]:
        return list(spans(rows, self.plan.part_rows))

    def chunks_of(self, name: str) -> list[slice]:
        return self.chunks(self.inputs[name].shape[0])


class Workspace:
    """The backend, the inputs and the records of earlier steps, as one process sees them."""

    def __init__(self, task: Task, values: dict[str, Array], progress: Progress) -> None:
        """`values` may lack the inputs that the survey has copied."""
        self.task, self.settings, self.plan = task, task.settings, task.plan
        self.progress, self._values = progress, dict(values)
        self.store = Folder(*task.folder) if task.folder else Memory()
        self.backend = choose_backend(self.plan.device, progress, self.plan.memory)
        self.xp, self.clock = self.backend.xp, Clock(self.backend.now)
        self._fingerprinted_rows: dict[str, Array] = {}
        for name, array in values.items():
            if self.plan.whole:
                self._values[name] = to_device(array, self.xp)
            elif self.plan.resident and self.xp is not namespace(array) and not is_lazy(array):
                self._values[name] = self.read_source(name, slice(None))

    def perform(self, step: Step, key: Key, given: dict[str, Any]) -> Record:
        return step(self, *key, **given)

    def close(self) -> None:
        """Let go of every array, so that memory is freed and the records' files can be deleted."""
        vars(self).clear()

    def fingerprint(self, name: str) -> str:
        """The fingerprint of an input that has been surveyed."""
        shape = self.task.inputs[name].shape
        if name in self._fingerprinted_rows:
            return fingerprint_of_sample(shape, self._fingerprinted_rows[name])
        rows = self.xp.arange(*sampled_rows(shape[0]).indices(shape[0]), dtype=np.int32)
        return fingerprint_of_sample(shape, self.raw(name)[rows])

    def on_device(self, name: str) -> Array | None:
        """An input as one array, if the backend can read it where it is."""
        values = self._values.get(name)
        is_there = not self.task.inputs[name].is_copied and is_usable(values, self.xp)
        return values if is_there else None

    def release(self, name: str) -> None:
        """Drop this input to free its memory. No step may read it afterwards."""
        values = self._values.pop(name)
        self._fingerprinted_rows[name] = values[sampled_rows(len(values))].copy()

    def read_source(self, name: str, rows: slice) -> Array:
        """Some consecutive rows, from the user's own array or file."""
        values = self._values[name][rows]
        if is_usable(values, self.xp):
            return values
        return Table.of(values)[self.xp.arange(len(values), dtype=np.int32)]

    def raw(self, name: str) -> Table:
        """An input after the survey, for reading rows in any order."""
        if self.task.inputs[name].is_copied:
            return self.table(SURVEY, "raw", self.task.chunks_of(name), name)
        return Table.of(self._values[name])

    def table(self, step: str, array: str, parts: list[slice], *key: str) -> Table:
        """The array named `array` in a step's records, which has one piece for each of `parts`.

        The result reads rows in any order, without joining the pieces.
        """
        store = self.store
        bounds = [0, *(part.stop for part in parts)]
        return Table(bounds, lambda part: store.load(step, *key, part)[array])

    def joined(self, step: str, array: str, parts: list[slice], *key: str) -> Array:
        """Like `table`, but as one array on the device. Several parts are copied to join them."""
        records = (self.store.load(step, *key, part) for part in range(len(parts)))
        arrays = [self.xp.asarray(record[array]) for record in records]
        return arrays[0] if len(arrays) == 1 else self.xp.concatenate(arrays)
