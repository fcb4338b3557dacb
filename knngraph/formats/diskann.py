"""The in-memory graph of DiskANN (Vamana), with the vectors in `<name>.data` beside it."""

from pathlib import Path

import numpy as np

from knngraph.data.arrays import Array
from knngraph.formats.bigann import read_shape
from knngraph.formats.mapping import DamagedFile, file_size, map_next
from knngraph.formats.ragged import counted_rows, padded_rows
from knngraph.formats.stored import StoredGraph

HEADER = np.dtype([("size", "<u8"), ("degree", "<u4"), ("start", "<u4"), ("frozen", "<u8")])


def read_graph(path: Path, key: str | None) -> StoredGraph:
    with path.open("rb") as file:
        size, _, start, frozen = map_next(file, HEADER).item()
        if size != file_size(file) or size % 4:
            raise DamagedFile(
                f"its header calls for {size:,} bytes, and it has {file_size(file):,}"
            )
        words = map_next(file, "<u4", (size - HEADER.itemsize) // 4)
    starts, lengths = counted_rows(words)
    note = f"Its last {frozen:,} rows are frozen start points, which are not rows of the data."
    return StoredGraph(
        "diskann",
        padded_rows(words, starts, lengths),
        lengths=lengths,
        kind="search",
        entry_point=start,
        vectors=_float_vectors(path.with_name(path.name + ".data"), len(starts)),
        notes=(note,) if frozen else (),
    )


def _float_vectors(path: Path, n: int) -> Array | None:
    """Only the size tells the type, and it cannot tell int8 from uint8, so those are left out."""
    try:
        with path.open("rb") as file:
            rows, columns = read_shape(file, 4)
            return map_next(file, "<f4", rows, columns) if rows == n else None
    except (OSError, DamagedFile):
        return None
