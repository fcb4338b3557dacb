"""Our own graph file: HDF5, laid out as docs/formats.md describes."""

import json
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, get_args

import h5py
import numpy as np

from knngraph.data.arrays import COPIED_BYTES, Array, spans, staged
from knngraph.errors import InputError
from knngraph.formats.h5arrays import open_array, text_attribute
from knngraph.formats.h5output import hdf5_output
from knngraph.formats.mapping import DamagedFile
from knngraph.formats.stored import StoredGraph
from knngraph.settings import Kind, MetricName

FORMAT_VERSION = 1

Run = tuple[slice, Array, Array]
"""Some consecutive rows, their ids and their distances."""


def is_graph_file(file: h5py.File) -> bool:
    return "format_version" in file.attrs and "fingerprint" in file.attrs


def read_graph(path: Path, key: str | None) -> StoredGraph:
    file = h5py.File(path)
    if not is_graph_file(file):
        raise InputError("knngraph did not write it. `knngraph repair` converts other graphs.")
    version = int(file.attrs["format_version"])
    if version != FORMAT_VERSION:
        raise InputError(
            f"it has format version {version}, and this release reads version {FORMAT_VERSION}. "
            "Upgrade knngraph."
        )
    kind = _choice(file, "kind", Kind)
    build = dict(json.loads(file.attrs["build"]))
    return StoredGraph(
        "knngraph",
        open_array(file["neighbors"]),
        open_array(file["distances"]),
        kind=kind,
        metric=_choice(file, "metric", MetricName),
        entry_point=int(file.attrs["entry_point"]) if kind == "search" else None,
        fingerprint=text_attribute(file, "fingerprint"),
        leading_columns=int(build.get("leading_columns", 0)) or None,
        build=build,
    )


def write_graph(path: Path, graph: StoredGraph) -> None:
    ids, distances = graph.neighbors, graph.distances
    assert distances is not None
    runs = spans(max(1, len(ids)), COPIED_BYTES // max(1, ids[:1].nbytes))
    write_runs(path, graph, ids.shape, ((rows, ids[rows], distances[rows]) for rows in runs))


def write_runs(path: Path, graph: StoredGraph, shape: tuple[int, ...], runs: Iterable[Run]) -> None:
    """Write `graph` with these rows. One run is made while the one before is written, and the
    disk takes the earlier ones meanwhile."""
    with hdf5_output(path) as file, path.open("rb+") as raw, ThreadPoolExecutor(2) as pool:

        def write(rows: slice, *arrays: Array) -> None:
            for name, array in zip(("neighbors", "distances"), arrays, strict=True):
                file.require_dataset(name, shape, array.dtype)[rows] = array

        writing = flushing = pool.submit(os.fsync, raw)
        for rows, ids, distances in runs:
            arrays = staged(ids), staged(distances)
            writing.result()
            writing = pool.submit(write, rows, *arrays)
            if flushing.done():
                flushing.result()
                flushing = pool.submit(os.fsync, raw)
        for task in writing, flushing:
            task.result()
        file.attrs.update(
            format_version=FORMAT_VERSION,
            kind=graph.kind,
            metric=graph.metric,
            fingerprint=graph.fingerprint,
            build=json.dumps(graph.build),
        )
        if graph.entry_point is not None:
            file.attrs["entry_point"] = np.int64(graph.entry_point)


def _choice(file: h5py.File, name: str, choices: Any) -> Any:
    value = text_attribute(file, name)
    if value not in get_args(choices):
        raise DamagedFile(f"its {name} is {value!r}")
    return value
