"""Which module reads which file. Modules load on first use, to keep the command line quick."""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from knngraph.errors import InputError, KnnGraphError

if TYPE_CHECKING:
    from knngraph.arrays import Array
    from knngraph.formats.stored import StoredGraph, Vectors

FORMAT_BY_SUFFIX = {".npy": "npy", ".h5": "hdf5", ".hdf5": "hdf5"}
FORMAT_BY_SIGNATURE = {b"\x93NUMPY": "npy", b"\x89HDF": "hdf5"}
GRAPH_FORMATS = ("knngraph", "npy", "hdf5")


def format_module(format: str) -> ModuleType:
    return importlib.import_module(f"knngraph.formats.{format}")


def read_vectors(path: str | os.PathLike[str], key: str | None = None) -> Vectors:
    path = Path(path)
    with _reading(path):
        vectors: Vectors = format_module(_identify(path)).read_vectors(path, key)
        _check_matrix(vectors.values, "biuf", "numbers")
    return vectors


def read_graph(
    path: str | os.PathLike[str], *, format: str | None = None, key: str | None = None
) -> StoredGraph:
    path = Path(path)
    with _reading(path):
        graph: StoredGraph = format_module(format or _identify(path)).read_graph(path, key)
        _check_matrix(graph.neighbors, "iu", "integer ids")
    return graph


def _identify(path: Path) -> str:
    if path.suffix.lower() in FORMAT_BY_SUFFIX:
        return FORMAT_BY_SUFFIX[path.suffix.lower()]
    with path.open("rb") as file:
        head = file.read(8)
    for signature, format in FORMAT_BY_SIGNATURE.items():
        if head.startswith(signature):
            return format
    raise InputError(f"its format is unknown. Use one of: {', '.join(FORMAT_BY_SUFFIX)}.")


def _check_matrix(array: Array, kinds: str, contents: str) -> None:
    if array.dtype.kind not in kinds:
        raise InputError(f"it holds values of type {array.dtype}. Give a matrix of {contents}.")
    if len(array.shape) != 2 or 0 in array.shape:
        raise InputError(
            f"it holds an array of shape {array.shape}. Give a matrix with one row for each point."
        )


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Name the file in every error, and turn what a parser raises into an InputError."""
    try:
        if not path.is_file():
            found = "is not a regular file" if path.exists() else "does not exist"
            raise InputError(f"it {found}. Check the path.")
        if path.stat().st_size == 0:
            raise InputError("it is empty. Copy or write it again.")
        yield
    except InputError as error:
        raise InputError(f"cannot use {path}: {error}") from error
    except (KnnGraphError, MemoryError):
        raise
    except PermissionError as error:
        raise InputError(f"cannot use {path}: permission denied. Make it readable.") from error
    except Exception as error:  # each library has its own errors for a damaged file
        raise InputError(
            f"cannot use {path}: it is truncated, damaged or in another format ({error}). "
            "Copy or write it again."
        ) from error
