"""Step 10 in parts: the finished rows go back into the data's order, and are audited on the way."""

import json
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from knngraph.arrays import Array, spans
from knngraph.checks.links import Links
from knngraph.checks.structure import ROW_CHECKS, count_in_rows
from knngraph.formats import knngraph as graph_file
from knngraph.formats.h5output import hdf5_output
from knngraph.graph import Graph, as_stored
from knngraph.pipeline import refuse_faults
from knngraph.scale.site import Site
from knngraph.scale.table import staged


def gather(site: Site, graph: Graph) -> Graph:
    """`graph`, which has no rows yet, with all of them."""
    shape = site.job.shape[0], site.settings.degree or 0
    neighbors, distances = np.empty(shape, np.int32), np.empty(shape, np.float32)
    _fill(site, neighbors, distances, lambda: None)
    _require_reach(neighbors, graph.entry_point)
    return replace(graph, neighbors=neighbors, distances=distances)


def write(site: Site, graph: Graph, path: Path) -> float:
    """Write `graph`, which has no rows yet, with all of them. Returns the seconds that it took."""
    start, shape = time.perf_counter(), (site.job.shape[0], site.settings.degree)
    path.write_bytes(b"")  # a worker that died may have begun it
    graph_file.write_graph(path, as_stored(graph))
    with hdf5_output(path, "r+") as file, path.open("rb+") as raw:
        del file["neighbors"], file["distances"]
        neighbors = file.create_dataset("neighbors", shape, np.int32)
        distances = file.create_dataset("distances", shape, np.float32)
        _fill(site, neighbors, distances, lambda: os.fsync(raw.fileno()))
        file.flush()
        offset = neighbors.id.get_offset()
        if path.stat().st_size >= offset + neighbors.nbytes:  # else closing reports the failure
            _require_reach(
                np.memmap(path, np.int32, "r", offset, neighbors.shape), graph.entry_point
            )
        seconds = graph.summary["seconds"] | {"audit": time.perf_counter() - start}
        file.attrs["build"] = json.dumps(graph.summary | {"seconds": seconds})
    return float(seconds["audit"])


def _fill(site: Site, neighbors: Array, distances: Array, flush: Callable[[], None]) -> None:
    """One run of rows is put in order while the one before is written, and earlier ones flushed."""
    n, counts = len(neighbors), np.zeros(len(ROW_CHECKS), np.int64)

    def copy(span: slice, ids: Array, stored: Array) -> None:
        neighbors[span], distances[span] = ids, stored

    with ThreadPoolExecutor(2) as pool:
        copying, flushing = pool.submit(flush), pool.submit(flush)
        for span in spans(n, site.plan.part_rows):
            rows = site.xp.arange(span.start, span.stop, dtype=np.int32)
            ids, stored = (site.stored(site.last_step, name, rows) for name in ("ids", "distances"))
            counts += count_in_rows(ids, stored, span.start, n)
            ids, stored = staged(ids), staged(stored)
            copying.result()
            copying = pool.submit(copy, span, ids, stored)
            if flushing.done():
                flushing.result()
                flushing = pool.submit(flush)
        for task in copying, flushing:
            task.result()
    refuse_faults(dict(zip(ROW_CHECKS, counts.tolist(), strict=True)))


def _require_reach(neighbors: Array, entry_point: int | None) -> None:
    if entry_point is not None:
        reached = Links(len(neighbors), neighbors).reach(np.array([entry_point]))
        refuse_faults({"unreachable": int(np.count_nonzero(~reached))})
