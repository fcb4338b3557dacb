"""Implements `Backend` on the GPU: allocates the results and launches the kernels."""

from contextlib import AbstractContextManager
from typing import Any

import cupy
import numpy as np

from knngraph.backends.gpu import memory, packing
from knngraph.backends.gpu.kernels import (
    hardware,
    id_macros,
    kernel,
    metric_macros,
    running_total,
    vector_macros,
)
from knngraph.backends.gpu.rows import put, take
from knngraph.backends.gpu.scan import scan
from knngraph.backends.gpu.two_way import offer_edges
from knngraph.backends.gpu.warmup import warm_up
from knngraph.backends.gpu.waves import ScanInputs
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
from knngraph.data.metrics import EUCLIDEAN, Metric
from knngraph.settings import Device

MOST_SCRATCH = 1100 << 20
"""The most bytes of scratch for one scan. CuPy's memory pool may end up holding two buffers of this
size. Doubling it would save only 5% of the time."""
dense = cupy.ascontiguousarray


class StreamInstant:
    """The GPU notes the time itself. If the host waited to read its own clock, the GPU would stand
    idle until the next work was queued."""

    def __init__(self) -> None:
        self._event = cupy.cuda.get_current_stream().record(cupy.cuda.Event())

    def __sub__(self, earlier: "StreamInstant") -> float:
        self._event.synchronize()
        return float(cupy.cuda.get_elapsed_time(earlier._event, self._event)) / 1000


class GpuBackend:
    name: Device = "gpu"
    xp: Any = cupy

    def __init__(self, limit: int | None) -> None:
        """The scan's scratch takes at most an eighth of `limit`, and of the free memory."""
        self._scratch_bytes = min(MOST_SCRATCH, min(self.free_memory(), limit or 2**62) // 8)
        self.decoded_bytes = hardware().decoded_bytes

    def describe(self) -> str:
        return hardware().name

    def free_memory(self) -> int:
        return memory.free_memory()

    def borrow(self, limit: int | None, expected: int = 0) -> AbstractContextManager[None]:
        return memory.borrow(limit, expected)

    def empty_result(self, shape: tuple[int, int], dtype: type) -> Array:
        return memory.empty_result(shape, dtype)

    def now(self) -> StreamInstant:
        return StreamInstant()

    def anticipate(self, x: Array, metric: Metric) -> None:
        warm_up(x, metric)

    def survey(self, x: Array) -> tuple[Array, Array]:
        peaks, hashes = cupy.empty(len(x), np.float64), cupy.empty(len(x), np.uint64)
        kernel("survey.cu", "survey", **vector_macros(x)).per_warp(
            len(x), x, *x.shape, peaks, hashes
        )
        return peaks, hashes

    def normalize(self, x: Array, out: Array) -> None:
        kernel("survey.cu", "normalize", **vector_macros(x)).per_warp(
            len(x), x, *x.shape, out, out.shape[1], out.dtype == np.float64
        )

    def take(self, table: Array, rows: Array) -> Array:
        return take(table, rows)

    def put(self, table: Array, rows: Array, values: Array) -> None:
        put(table, rows, values)

    def means(self, x: Array, rows: Array, labels: Array, centres: Array) -> Array:
        means, order = cupy.empty_like(centres), cupy.argsort(labels, kind="stable")
        kernel("lists.cu", "label_means", **vector_macros(x, centres)).per_thread(
            means.size, x, dense(rows), dense(labels), order, len(rows), centres, *means.shape,
            means,
        )  # fmt: skip
        return means

    def choose_probes(
        self, ranked: Candidates, limits: Array | None, own: Array, count: int
    ) -> Array:
        probes = cupy.empty((len(own), count), np.int32)
        kernel("probes.cu", "choose_probes").per_warp(
            len(own), *ranked, *ranked.ids.shape, limits, own, count, probes
        )
        return probes

    def find_ranks(self, ranked: Candidates, wanted: Array) -> tuple[Array, Array]:
        ranks, scores = cupy.empty(wanted.shape, np.int32), cupy.empty(wanted.shape, np.float32)
        kernel("probes.cu", "find_ranks").per_thread(
            wanted.size, *ranked, ranked.ids.shape[1], wanted, *wanted.shape, ranks, scores
        )
        return ranks, scores

    def encode(self, x: Array, lists: Lists, codebook: Array) -> Codes:
        return packing.encode(x, lists, dense(codebook))

    def centre_codewords(self, x: Array, codes: Array, codebook: Array) -> None:
        subspaces, codewords, width = codebook.shape
        kernel("lists.cu", "centre_codewords", **vector_macros(x)).launch(
            x.shape[1], codewords, x, *x.shape, codes, subspaces, width, codebook
        )

    def decode(self, codes: Codes, lists: Lists) -> PackedLists:
        return packing.decode(codes, lists)

    def pack(self, x: Array, lists: Lists) -> PackedLists:
        return packing.pack(x, lists)

    def view(self, x: Array, lists: Lists) -> PackedLists:
        return DirectLists(lists, x)

    def scan(
        self, queries: Array, rows: Array, packed: PackedLists, probes: Array, keep: int,
        inner: bool, ceilings: Array | None = None,
    ) -> Candidates:  # fmt: skip
        assert isinstance(packed, packing.TiledLists | DirectLists)
        inputs = ScanInputs(queries, packed, inner, self._scratch_bytes)
        return scan(inputs, dense(rows), dense(probes), keep, ceilings)

    def merge(self, first: Candidates, second: Candidates) -> Candidates:
        merged = Candidates(*map(cupy.empty_like, first))
        kernel("merge.cu", "merge").per_thread(
            first.ids.size, *first, *second, *first.ids.shape, *merged
        )
        return merged

    def refine(
        self, queries: Array, rows: Array, base: Array, candidates: Array, k: int,
        metric: Metric, skip_own: bool,
    ) -> Refined:  # fmt: skip
        count, columns = candidates.shape
        refined = Refined(
            cupy.empty((count, k), np.int32),
            cupy.empty((count, k), np.float32),
            cupy.empty(count, np.int32),
        )
        macros = vector_macros(queries, base) | id_macros(candidates) | metric_macros(metric)
        kernel("refine.cu", "refine", **macros).per_warp(
            count, queries, dense(rows), count, base, *base.shape, dense(candidates), columns, k,
            skip_own, *refined, shared=8 * columns,
        )  # fmt: skip
        return refined

    def offer_edges(self, ids: Array, distances: Array, rows: Array) -> None:
        offer_edges(ids, distances, dense(rows))

    def prune(self, graph: Array, degree: int, order: Array) -> Array:
        n, columns = graph.shape
        # The blocks that the search left in the pool are too small to reuse, so release them.
        if graph.nbytes > MOST_SCRATCH:
            cupy.get_default_memory_pool().free_all_blocks()
        pruned = cupy.empty((n, degree), np.int32)
        table_bits = min((32 * columns - 1).bit_length(), 13)
        kernel("prune.cu", "prune", **id_macros(graph)).launch(
            len(order), 128, dense(graph), n, columns, dense(order), table_bits, degree, pruned,
            shared=(4 << table_bits) + 16 * columns + 8,
        )  # fmt: skip
        return pruned

    def prune_by_distance(
        self, x: Array, rows: Array, candidates: Array, degree: int, slack: float, sparse: bool
    ) -> Pruned:
        count, columns = candidates.shape
        nearest = self.refine(x, rows, x, candidates, columns, EUCLIDEAN, skip_own=True).ids
        pruned = Pruned(cupy.empty((count, degree), np.int32), cupy.empty(count, np.float32))
        kernel("occlusion.cu", "prune_by_distance", **vector_macros(x)).per_warp(
            count, x, x.shape[1], dense(rows), nearest, count, columns, degree, float(slack),
            sparse, *pruned,
        )  # fmt: skip
        return pruned

    def reverse(self, graph: Array) -> Array:
        graph, (n, width) = dense(graph), graph.shape
        counts = cupy.zeros((2, n), np.int32)
        file_edges = kernel("reverse.cu", "file_edges")
        file_edges.per_warp(n, graph, n, width, counts[0], None, None)
        starts, edges = running_total(counts[0]), cupy.empty(graph.size, np.uint64)
        file_edges.per_warp(n, graph, n, width, counts[1], starts, edges)
        incoming = cupy.empty_like(graph)
        kernel("reverse.cu", "choose_edges").per_warp(n, edges, starts, n, width, incoming)
        return incoming

    def first_distinct(self, table: Array, rows: Array, n: int, degree: int) -> Array:
        chosen = cupy.empty((len(table), degree), np.int32)
        kernel("distinct.cu", "first_distinct").per_warp(
            len(table), dense(table), dense(rows), *table.shape, n, degree, chosen,
            shared=4 * degree,
        )  # fmt: skip
        return chosen
