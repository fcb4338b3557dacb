"""The CPU backend: numba loops, spread over a pool of threads."""

import platform
import time
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from knngraph.backends.cpu.distinct import first_distinct
from knngraph.backends.cpu.encode import encode
from knngraph.backends.cpu.loops import Workers
from knngraph.backends.cpu.means import centre_codewords, means
from knngraph.backends.cpu.memory import available_memory
from knngraph.backends.cpu.merge import merge
from knngraph.backends.cpu.normalize import normalize
from knngraph.backends.cpu.occlusion import prune_by_distance
from knngraph.backends.cpu.packing import decode, pack
from knngraph.backends.cpu.probes import choose_probes, find_ranks
from knngraph.backends.cpu.prune import prune
from knngraph.backends.cpu.refine import refine
from knngraph.backends.cpu.reverse import reverse
from knngraph.backends.cpu.rows import put, take
from knngraph.backends.cpu.scan import scan
from knngraph.backends.cpu.survey import survey
from knngraph.backends.cpu.two_way import offer_edges
from knngraph.backends.protocol import (
    Candidates,
    Codes,
    DirectLists,
    Lists,
    PackedLists,
    Pruned,
    Refined,
)
from knngraph.data.arrays import Array
from knngraph.data.metrics import Metric
from knngraph.progress import Progress
from knngraph.settings import Device


class CpuBackend:
    """See `Backend` for what each operation does."""

    name: Device = "cpu"
    xp: Any = np
    decoded_bytes = 1

    def __init__(self, progress: Progress) -> None:
        self._workers = Workers(progress)

    def describe(self) -> str:
        count = self._workers.count
        return f"{platform.machine()} CPU, {count} thread{'s' * (count > 1)}"

    def free_memory(self) -> int:
        return available_memory()

    def borrow(self, limit: int | None, expected: int = 0) -> AbstractContextManager[None]:
        return nullcontext()

    def empty_result(self, shape: tuple[int, int], dtype: type) -> Array:
        return np.empty(shape, dtype)

    def now(self) -> float:
        return time.perf_counter()

    def anticipate(self, x: Array, metric: Metric) -> None:
        """numba compiles one function at a time, so nothing is gained by starting early."""

    def survey(self, x: Array) -> tuple[Array, Array]:
        return survey(self._workers, x)

    def normalize(self, x: Array, out: Array) -> None:
        normalize(self._workers, x, out)

    def take(self, table: Array, rows: Array) -> Array:
        return take(self._workers, table, rows)

    def put(self, table: Array, rows: Array, values: Array) -> None:
        put(self._workers, table, rows, values)

    def means(self, x: Array, rows: Array, labels: Array, centres: Array) -> Array:
        return means(self._workers, x, rows, labels, centres)

    def choose_probes(
        self, ranked: Candidates, limits: Array | None, own: Array, count: int
    ) -> Array:
        return choose_probes(self._workers, ranked, limits, own, count)

    def find_ranks(self, ranked: Candidates, wanted: Array) -> tuple[Array, Array]:
        return find_ranks(ranked, wanted)

    def encode(self, x: Array, lists: Lists, codebook: Array) -> Codes:
        return encode(self._workers, x, lists, codebook)

    def centre_codewords(self, x: Array, codes: Array, codebook: Array) -> None:
        centre_codewords(self._workers, x, codes, codebook)

    def decode(self, codes: Codes, lists: Lists) -> PackedLists:
        return decode(self._workers, codes, lists)

    def pack(self, x: Array, lists: Lists) -> PackedLists:
        return pack(self._workers, x, lists)

    def view(self, x: Array, lists: Lists) -> PackedLists:
        return DirectLists(lists, x)

    def scan(
        self, queries: Array, rows: Array, packed: PackedLists, probes: Array, keep: int,
        inner: bool, ceilings: Array | None = None,
    ) -> Candidates:  # fmt: skip
        return scan(self._workers, queries, rows, packed, probes, keep, inner, ceilings)

    def merge(self, first: Candidates, second: Candidates) -> Candidates:
        return merge(first, second)

    def refine(
        self, queries: Array, rows: Array, base: Array, candidates: Array, k: int,
        metric: Metric, skip_own: bool,
    ) -> Refined:  # fmt: skip
        return refine(self._workers, queries, rows, base, candidates, k, metric, skip_own)

    def offer_edges(self, ids: Array, distances: Array, rows: Array) -> None:
        offer_edges(self._workers, ids, distances, rows)

    def prune(self, graph: Array, degree: int, order: Array) -> Array:
        return prune(self._workers, graph, degree, order)

    def prune_by_distance(
        self, x: Array, rows: Array, candidates: Array, degree: int, slack: float, sparse: bool
    ) -> Pruned:
        return prune_by_distance(self._workers, x, rows, candidates, degree, slack, sparse)

    def reverse(self, graph: Array) -> Array:
        return reverse(self._workers, graph)

    def first_distinct(self, table: Array, rows: Array, n: int, degree: int) -> Array:
        return first_distinct(self._workers, table, rows, n, degree)
