"""big-ann's .fbin, .ibin and kin: the numbers of rows and columns, then the values."""

from pathlib import Path
from typing import IO

import numpy as np

from knngraph.data.dataset import Dataset
from knngraph.formats.mapping import DamagedFile, file_size, map_next
from knngraph.formats.stored import StoredGraph

TYPE_BY_SUFFIX = {
    ".fbin": "<f4",
    ".f16bin": "<f2",
    ".hbin": "<f2",
    ".u8bin": "u1",
    ".i8bin": "i1",
    ".u64bin": "<u8",
}
ID_TYPE = "<i4"


def read_vectors(path: Path, key: str | None) -> Dataset:
    dtype = np.dtype(TYPE_BY_SUFFIX.get(path.suffix.lower(), ID_TYPE))
    with path.open("rb") as file:
        return Dataset(map_next(file, dtype, *read_shape(file, dtype.itemsize)))


def read_graph(path: Path, key: str | None) -> StoredGraph:
    dtype = np.dtype(TYPE_BY_SUFFIX.get(path.suffix.lower(), ID_TYPE))
    with path.open("rb") as file:
        shape = read_shape(file, dtype.itemsize, dtype.itemsize + 4)
        ids = map_next(file, dtype, *shape)
        # Ground-truth files follow the ids with their distances.
        distances = map_next(file, "<f4", *shape) if file.tell() < file_size(file) else None
    return StoredGraph("ibin", ids, distances)


def write_graph(path: Path, graph: StoredGraph) -> None:
    with path.open("wb") as file:
        file.write(np.array(graph.neighbors.shape, "<u4").data)
        file.write(np.ascontiguousarray(graph.neighbors, ID_TYPE).data)


def read_shape(file: IO[bytes], *entry_sizes: int) -> tuple[int, int]:
    """Read the header, of 8 bytes or of cuVS's 16, that agrees with the size of the file."""
    head, size = file.read(16).ljust(16, b"\0"), file_size(file)
    shapes = {2 * width: np.frombuffer(head, f"<u{width}", 2).tolist() for width in (4, 8)}
    for start, (rows, columns) in shapes.items():
        if any(size == start + rows * columns * entry for entry in entry_sizes):
            file.seek(start)
            return rows, columns
    rows, columns = shapes[8]
    raise DamagedFile(
        f"its header of {rows:,} x {columns:,} values calls for "
        f"{8 + rows * columns * entry_sizes[0]:,} bytes, and it has {size:,}"
    )
