"""A build from end to end, and the exact searches that repair and the transformer share."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from knngraph.backends.choice import choose_backend, machine_failures
from knngraph.checks.structure import count_faults
from knngraph.data.arrays import Array, namespace, to_device, to_host
from knngraph.data.fingerprint import fingerprint
from knngraph.engine import navigation
from knngraph.engine.clock import Clock
from knngraph.engine.copies import COPIES_NOTICE, copies_to_set_aside
from knngraph.engine.index import Index
from knngraph.engine.knn import nearest_neighbors
from knngraph.engine.optimize import merge_reverse_edges, sort_edges
from knngraph.engine.partition import list_count, partition
from knngraph.engine.prepare import Prepared, as_matrix, prepare
from knngraph.engine.search import Search
from knngraph.errors import AuditError
from knngraph.graph import Graph
from knngraph.progress import Progress
from knngraph.settings import Settings
from knngraph.version import VERSION


def build_graph(x: object, settings: Settings, progress: Progress, moved: bool = True) -> Graph:
    """Unless `moved` to where `x` is, the graph stays on the device that built it."""
    values = as_matrix(x)
    settings = settings.fitted(values.shape[0], values.shape[1], progress)
    with machine_failures(), device_of(values):
        backend = choose_backend(settings.device, progress)
        clock = Clock(backend, progress)
        with clock.stage("prepare"):
            prepared = prepare(values, settings.metric, backend, progress)
        ids, distances, entry_point, account = _edges(prepared, settings, clock)
        with clock.stage("audit"):
            ids, distances = prepared.reported(prepared.space.rows, ids, distances)
            refuse_faults(count_faults(ids, distances, entry_point))
            mark = fingerprint(values)
        summary = summary_of(
            backend.name, backend.describe(), values.shape, settings, account, clock.seconds
        )
        if moved:
            ids, distances = _beside(values, ids, distances)
    return Graph(ids, distances, settings.kind, settings.metric, entry_point, mark, summary)


def _edges(
    prepared: Prepared, settings: Settings, clock: Clock
) -> tuple[Array, Array, int | None, dict[str, Any]]:
    """Ids, distances, entry point and the kNN stage's account."""
    whole, degree = prepared.space, settings.degree or 0
    with clock.part("prepare"):
        copies = copies_to_set_aside(whole, prepared.hashes, settings)
        space = replace(whole, x=whole.x[copies.kept]) if copies else whole
    if copies:
        clock.progress.notice(COPIES_NOTICE.format(len(copies.surplus)))
    knn = nearest_neighbors(space, copies, settings, clock)
    ids, distances, order, account = knn.ids, knn.distances, knn.order, knn.account
    del knn
    if settings.kind == "knn":
        if copies:
            ids, distances = copies.spread(copies.kept[ids], whole), copies.spread(distances, whole)
        return ids, distances, None, account

    with clock.stage("prune"):
        ids = space.backend.prune(ids, degree, order)
    with clock.stage("connect"):
        forced = navigation.navigation_edges(space, degree, settings.seed)
        entry_point = navigation.entry_point(space)
    with clock.stage("merge"):
        ids = merge_reverse_edges(space.backend, ids, forced)
        if copies:
            ids = navigation.attach_copies(whole, copies, ids)
            entry_point = int(copies.kept[entry_point])
        distances = sort_edges(whole, ids, whole.rows if copies else order)
    return ids, distances, entry_point, account


def summary_of(
    device: str, hardware: str, shape: tuple[int, int], settings: Settings,
    account: dict[str, Any], seconds: dict[str, float],
) -> dict[str, Any]:  # fmt: skip
    return {
        "device": device, "hardware": hardware,
        "kind": settings.kind, "metric": settings.metric,
        "rows": shape[0], "dimensions": shape[1], "degree": settings.degree,
        **account, "audit_passed": True, "seconds": dict(seconds),
        "seed": settings.seed, "version": VERSION,
    }  # fmt: skip


def refuse_faults(faults: dict[str, int]) -> None:
    if found := [f"{count:,} {check}" for check, count in faults.items() if count]:
        raise AuditError(
            f"the graph failed its own audit ({', '.join(found)}), so it was discarded. "
            "This is a fault in knngraph or the hardware: try another --device."
        )


def solve_rows(x: Array, rows: Array, k: int, settings: Settings) -> tuple[Array, Array]:
    """The exact k nearest other rows of each of `rows`."""
    return _solve(as_matrix(x), x.shape[0], rows, k, settings)


def find_neighbors(queries: Array, base: Array, k: int, settings: Settings) -> tuple[Array, Array]:
    """The exact k nearest rows of `base` to each of `queries`."""
    xp = namespace(base)
    both = as_matrix(xp.concatenate([base, xp.asarray(queries)]))
    return _solve(both, len(base), np.arange(len(base), len(both)), k, settings)


def order_edges(x: Array, table: Array, degree: int, settings: Settings) -> tuple[Array, Array]:
    """The first `degree` usable ids of each row of `table` (int32), as a valid graph's rows."""
    with machine_failures(), device_of(x):
        prepared = _prepare_quietly(as_matrix(x), settings)
        space = prepared.space
        table = space.xp.ascontiguousarray(_beside(space.x, table)[0], np.int32)
        ids = space.backend.first_distinct(table, space.rows, len(space), degree)
        ids, distances, _ = space.nearest_of(space.rows, ids, degree)
        return _beside(x, *prepared.reported(space.rows, ids, distances))


def _solve(x: Array, bases: int, rows: Array, k: int, settings: Settings) -> tuple[Array, Array]:
    with machine_failures(), device_of(x):
        prepared = _prepare_quietly(x, settings)
        space, rng = prepared.space, np.random.default_rng(settings.seed)
        parts = partition(replace(space, x=space.x[:bases]), list_count(bases, exact=True), rng)
        search = Search(Index(space, parts), k, Clock(space.backend, Progress()))
        rows = _beside(space.x, rows)[0].astype(np.int32)
        return _beside(x, *prepared.reported(rows, *search.gathered(rows, search.exact)))


def _prepare_quietly(x: Array, settings: Settings) -> Prepared:
    return prepare(x, settings.metric, choose_backend(settings.device, Progress()), Progress())


def device_of(values: Array) -> AbstractContextManager[object]:
    device: AbstractContextManager[object]
    device = nullcontext() if namespace(values) is np else values.device
    return device


def _beside(model: Array, *arrays: Array) -> tuple[Array, ...]:
    """`arrays` on the host or on the GPU, as `model` is."""
    return tuple(to_device(array, namespace(model)) for array in arrays)


def navigation_aids(x: Array, settings: Settings) -> tuple[Array, int]:
    """What a build gives a search graph: each row's ring and long edges, and an entry point."""
    with machine_failures():
        backend = choose_backend(settings.device, Progress())
        space = prepare(x, settings.metric, backend, Progress()).space
        edges = navigation.navigation_edges(space, max(navigation.GROUPS_BY_DEGREE), settings.seed)
        return to_host(edges), navigation.entry_point(space)
