"""Step 10 in parts: the finished rows go back into the data's order, and are audited on the way."""

import json
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from knngraph.checks.links import Links
from knngraph.checks.structure import ROW_CHECKS, count_in_rows
from knngraph.data.arrays import Array, staged
from knngraph.formats import knngraph as graph_file
from knngraph.formats.h5arrays import open_array
from knngraph.formats.h5output import hdf5_output
from knngraph.graph import Graph, as_stored
from knngraph.jobs.pipeline import refuse_faults
from knngraph.parts.site import Site


def gather(site: Site, graph: Graph) -> Graph:
    """`graph`, which has no rows yet, with all of them."""
    shape = site.job.shape[0], site.settings.degree or 0
    neighbors, distances = np.empty(shape, np.int32), np.empty(shape, np.float32)
    for rows, ids, stored in _audited_runs(site):
        neighbors[rows], distances[rows] = staged(ids), staged(stored)
    _require_reach(neighbors, graph.entry_point)
    return replace(graph, neighbors=neighbors, distances=distances)


def write(site: Site, graph: Graph, path: Path) -> float:
    """Write `graph`, which has no rows yet, with all of them. Returns the seconds that it took."""
    start, shape = time.perf_counter(), (site.job.shape[0], site.settings.degree or 0)
    path.write_bytes(b"")  # a worker that died may have begun it
    graph_file.write_runs(path, as_stored(graph), shape, _audited_runs(site))
    with h5py.File(path) as file:
        _require_reach(open_array(file["neighbors"]), graph.entry_point)
    seconds = graph.summary["seconds"] | {"audit": time.perf_counter() - start}
    with hdf5_output(path, "r+") as file:
        file.attrs["build"] = json.dumps(graph.summary | {"seconds": seconds})
    return float(seconds["audit"])


def _audited_runs(site: Site) -> Iterator[graph_file.Run]:
    n, counts = site.job.shape[0], np.zeros(len(ROW_CHECKS), np.int64)
    for span in site.job.chunks():
        rows = site.xp.arange(span.start, span.stop, dtype=np.int32)
        ids, stored = (site.stored(site.last_step, name, rows) for name in ("ids", "distances"))
        counts += count_in_rows(ids, stored, span.start, n)
        yield span, ids, stored
    refuse_faults(dict(zip(ROW_CHECKS, counts.tolist(), strict=True)))


def _require_reach(neighbors: Array, entry_point: int | None) -> None:
    if entry_point is not None:
        reached = Links(len(neighbors), neighbors).reach(np.array([entry_point]))
        refuse_faults({"unreachable": int(np.count_nonzero(~reached))})
