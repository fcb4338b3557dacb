"""Our own graph file: HDF5, laid out as docs/formats.md describes."""

import json
from pathlib import Path
from typing import Any, get_args

import h5py
import numpy as np

from knngraph.arrays import to_host
from knngraph.errors import InputError
from knngraph.formats.h5arrays import open_array, text_attribute
from knngraph.formats.h5output import hdf5_output
from knngraph.formats.mapping import DamagedFile
from knngraph.formats.stored import StoredGraph
from knngraph.vocabulary import Kind, Metric

FORMAT_VERSION = 1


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
        metric=_choice(file, "metric", Metric),
        entry_point=int(file.attrs["entry_point"]) if kind == "search" else None,
        fingerprint=text_attribute(file, "fingerprint"),
        leading_columns=int(build.get("leading_columns", 0)) or None,
        build=build,
    )


def write_graph(path: Path, graph: StoredGraph) -> None:
    with hdf5_output(path) as file:
        file["neighbors"] = to_host(graph.neighbors)
        file["distances"] = to_host(graph.distances)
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
