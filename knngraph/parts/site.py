"""A job, which travels to each process that works on it, and that process's view of it."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import cast

import numpy as np

from knngraph.backends.choice import choose_backend
from knngraph.backends.protocol import Backend, Codes, Lists
from knngraph.data.arrays import Array, namespace, spans, to_host
from knngraph.engine.index import Index
from knngraph.engine.partition import Partition
from knngraph.engine.prepare import Prepared
from knngraph.engine.space import Space
from knngraph.parts.paged import PagedBackend, PagedSpace
from knngraph.parts.plan import Plan
from knngraph.parts.resources import limited
from knngraph.parts.store import Folder, Memory, Piece
from knngraph.parts.table import Table
from knngraph.parts.vectors import Form, Vectors
from knngraph.progress import Progress
from knngraph.settings import Settings


@dataclass(frozen=True)
class Job:
    settings: Settings
    plan: Plan
    shape: tuple[int, int]
    spooled: bool
    """Whether the survey copies the rows into its pieces, since they cannot be read at random."""
    folder: tuple[Path, str] | None

    def chunks(self, rows: int | None = None) -> list[slice]:
        return list(spans(rows or self.shape[0], self.plan.part_rows))


class Site:
    """Each property reads the pieces of earlier steps, when it is first needed."""

    def __init__(self, job: Job, values: Array | None, progress: Progress) -> None:
        self.job, self.settings, self.plan, self.values = job, job.settings, job.plan, values
        self.store = Folder(*job.folder) if job.folder else Memory()
        with limited(job.plan.device, job.plan.memory):  # the GPU sizes its scratch by what is free
            self.backend = choose_backend(job.settings.device, progress)
        self.paged = PagedBackend(self.backend, job.plan.memory)
        self.xp, self._uploaded = self.backend.xp, dict[str, Array]()
        self.result: Piece = {}
        """If the plan is resident, the graph itself, which each part fills in."""
        if job.plan.resident:
            self._settle()

    def _settle(self) -> None:
        """Take the large arrays of a resident plan first, before scratch breaks up the memory."""
        xp, shape = self.xp, (self.job.shape[0], self.settings.degree)
        self.result = {"ids": xp.empty(shape, np.int32), "distances": xp.empty(shape, np.float32)}
        if not self.job.spooled and namespace(self.values) is not xp:
            self.values = self.raw[xp.arange(shape[0], dtype=np.int32)]
            del self.raw

    def origin(self, step: str) -> str:
        """A piece that was made from other values than the survey's is as good as damaged."""
        return "" if step == "survey" else self._digest

    @cached_property
    def _digest(self) -> str:
        pieces = (self.store.load("survey", part) for part in range(len(self.job.chunks())))
        return str([piece["digest"] for piece in pieces])

    def table(self, step: str, name: str, bounds: list[int]) -> Table:
        return Table(bounds, lambda part: self.store.load(step, part)[name])

    @cached_property
    def raw(self) -> Table:
        if self.job.spooled:
            return self.table("survey", "raw", [0, *(chunk.stop for chunk in self.job.chunks())])
        return Table.of(self.values)

    def vectors(self, form: Form) -> Vectors:
        values = cast(Array, None if self.job.spooled else self.values)
        usable = isinstance(values, self.xp.ndarray) and values.flags.c_contiguous
        usable = usable and values.dtype.isnative and getattr(values.flags, "aligned", True)
        whole = values if usable and values.dtype == self.raw.dtype else None
        return Vectors(
            self.backend, self.raw, self.job.shape[0], form, self.plan.memory // 8, whole
        )

    @cached_property
    def space(self) -> Space:
        form = Form(*self.store.load("train")["form"])
        return PagedSpace(
            cast(Backend, self.paged), self.vectors(form), self.settings.metric, self.settings.k
        )

    @cached_property
    def layout(self) -> Piece:
        return self.store.load("arrange")

    def __getitem__(self, name: str) -> Array:
        """An array of the layout, on the device."""
        if name not in self._uploaded:
            self._uploaded[name] = self.xp.asarray(self.layout[name])
        return self._uploaded[name]

    @cached_property
    def lists(self) -> Lists:
        longest = int(np.diff(to_host(self["starts"])).max())
        return Lists(self["centres"], self["starts"], self["order"], longest)

    @cached_property
    def index(self) -> Index:
        sizes, codes = np.diff(to_host(self["starts"])), None
        if self.layout["coded"]:
            codebook = self.xp.asarray(self.store.load("train")["codebook"])
            codes = Codes(codebook, self._coded("codes"), self._coded("lengths"))
        partition = Partition(self.lists, sizes, self["labels"], self["radii"], None)
        return Index(self.space, partition, codes)

    def _coded(self, name: str) -> Table:
        count = len(self.lists.rows)
        table = self.table("encode", name, [0, *(chunk.stop for chunk in self.job.chunks(count))])
        return (
            Table.of(table[self.xp.arange(count, dtype=np.int32)])
            if self.plan.holds_codes
            else table
        )

    @cached_property
    def parts(self) -> list[slice]:
        """Spans of the layout's queue."""
        return [slice(*pair) for pair in pairwise(self.layout["bounds"])]

    def rows_of(self, part: int) -> Array:
        """Near rows together. A piece holds their results by rising id, as the output wants."""
        return self.xp.asarray(self.layout["queue"][self.parts[part]])

    def stored(self, step: str, name: str, rows: Array) -> Array:
        """What `step` found for `rows`, on the device that holds those."""
        if self.result and step == self.last_step:
            return self.result[name][rows]
        places = self.layout["places"] if namespace(rows) is np else self["places"]
        return self.table(step, name, self.layout["bounds"])[places[rows]]

    @property
    def last_step(self) -> str:
        return "search" if self.settings.kind == "knn" else "merge"

    def finished(self, rows: Array, ids: Array, distances: Array) -> Piece:
        """Hand in the final edges of `rows`."""
        zero_rows = self["zero_rows"] if "zero_rows" in self.layout else None
        ids, distances = Prepared(self.space, None, zero_rows).reported(rows, ids, distances)
        if self.result:
            self.result["ids"][rows], self.result["distances"][rows] = ids, distances
            return {}
        rising = self.xp.argsort(rows)
        return {"ids": ids[rising], "distances": distances[rising]}
