"""Sizes a build: whether it fits in memory whole and, if not, how large its parts may be."""

import math
from dataclasses import dataclass

import numpy as np

from knngraph.data.arrays import Array, namespace
from knngraph.engine.kmeans import ROWS_PER_CENTRE
from knngraph.engine.knn import LEAST_TRAINING_ROWS
from knngraph.engine.neighbors import LEAST_SAMPLE
from knngraph.engine.partition import list_count
from knngraph.engine.quantize import COLUMNS_PER_CODE, TRAINING_ROWS
from knngraph.errors import InputError, MachineError
from knngraph.parts.resources import format_size
from knngraph.settings import Settings

ROW_BYTES, SORTING_ROW_BYTES = 32, 80
"""For each row of the whole data: held throughout, and on the GPU while the lists are sorted."""
LAYOUT_BYTES = 17  # for each row, and as many again for its list and hash before that
TRAINING_BYTES = 48  # for each value that the codebook learns from
LEAST_MEMORY = {"cpu": 8 << 20, "gpu": 128 << 20}
LEAST_PARTS = 16
"""So that there is something to resume from, and to share out."""
LEAST_PART_ROWS = 1024
MOST_PART_ROWS = {"cpu": 1 << 18, "gpu": 1 << 22}


@dataclass(frozen=True)
class Plan:
    """With the data and the settings, this decides the graph."""

    device: str
    limit: int
    memory: int
    """What is left of the limit for the work on one part."""
    resident: bool
    """Whether the limit also holds every finished part, so that no file is needed."""
    holds_codes: bool
    """Whether a GPU keeps all the codes, instead of fetching them from files for each part."""
    part_rows: int
    lists: int
    sample_rows: int


def whole_bytes(values: Array, settings: Settings, device: str) -> int:
    """About what the ordinary pipeline holds at its peak, without its scratch."""
    (n, d), k, degree = values.shape, settings.k, settings.degree or 0
    usable = _is_on(values, device) and values.dtype == np.float32 and values.flags.c_contiguous
    copies = (not usable) + (settings.metric == "cosine")
    tables = 8 * k if settings.kind == "knn" else 4 * k + 16 * degree
    return int(n * (copies * _vector_bytes(values) + 4.5 * d + tables + 128))


def fits_whole(values: Array, settings: Settings, device: str, limit: int) -> bool:
    if device == "cpu":  # whose batches do not shrink to fit a limit
        scratch = min((64 << 20) + 4096 * values.shape[0], 512 << 20)
    else:
        scratch = min(max(limit * 2 // 5, 128 << 20), 5 << 30)
    return bool(whole_bytes(values, settings, device) + scratch <= limit)


def make_plan(
    values: Array, settings: Settings, device: str, limit: int, given: bool, files: bool
) -> Plan:
    """`given` says that the user chose the limit, and `files` that parts must go to disk."""
    (n, d), vector = values.shape, _vector_bytes(values)
    part_row = 4 * vector + 40 * settings.k
    part_row += 120 * (settings.degree or 0) * (settings.kind == "search")
    sample_row = 2 * (vector + 128)
    exact = settings.algo == "exact" or n < LEAST_TRAINING_ROWS
    chosen = None if n < LEAST_TRAINING_ROWS else settings.n_lists
    lists = chosen or list_count(n, exact)
    # A high target needs a large sample, which ranks every list.
    solved = math.ceil(10 / max(1 - settings.recall, 1e-9))
    solved = 0 if exact or 2 * solved > n else max(solved, LEAST_SAMPLE)
    least = max(solved - LEAST_SAMPLE, 0) * (48 * lists + 150 * settings.k) + max(
        LEAST_MEMORY[device], min(n, LEAST_PART_ROWS) * max(part_row, TRAINING_BYTES * d // 2),
        2 * (chosen or 0) * sample_row, min(solved, LEAST_SAMPLE) * 150 * settings.k,
    )  # fmt: skip
    if device == "gpu":
        memory, needed = limit - ROW_BYTES * n, max(least + ROW_BYTES * n, SORTING_ROW_BYTES * n)
    else:
        memory, needed = max(limit - ROW_BYTES * n, limit // 2, min(limit, least)), least
    if limit < needed and given:
        raise InputError(
            f"--memory-limit {format_size(limit)} is too small for this data, degree and recall. "
            f"Give at least {format_size(needed)}."
        )
    if limit < needed:
        raise MachineError(
            f"this build needs {format_size(needed)} of memory, and the {device.upper()} has "
            f"{format_size(limit)} free. Free some, or lower the degree or the recall."
        )

    kept = stored_bytes(values, settings) - LAYOUT_BYTES * n  # ROW_BYTES covers the layout
    if device == "gpu" and not _is_on(values, device):
        kept += n * d * values.dtype.itemsize
    resident = not files and memory - kept >= max(least, limit // 8, 2 * ROW_BYTES * n)
    codes = n * _code_bytes(values, settings)
    holds_codes = (
        device == "gpu" and not resident and 3 * codes <= min(memory, 3 * (memory - least))
    )
    memory -= kept * resident + codes * holds_codes
    part_rows = max(-(-n // LEAST_PARTS), LEAST_PART_ROWS)
    sample_rows = min(n, max(ROWS_PER_CENTRE * lists, TRAINING_ROWS), memory // sample_row)
    return Plan(
        device, limit, memory, resident, holds_codes,
        min(part_rows, memory // part_row, MOST_PART_ROWS[device]),
        chosen or max(1, min(lists, sample_rows // 16)), sample_rows,
    )  # fmt: skip


def stored_bytes(values: Array, settings: Settings, spooled: bool = False) -> int:
    """The size of all the finished parts together."""
    (n, d), degree = values.shape, settings.degree or 0
    row = 2 * LAYOUT_BYTES + _code_bytes(values, settings) + 8 * degree
    row += (settings.kind == "search") * (4 * settings.k + 12 * degree)
    if spooled or not hasattr(values, "flags"):
        row += d * values.dtype.itemsize
    return int(n * row)


def _code_bytes(values: Array, settings: Settings) -> int:
    d = int(values.shape[1])
    code = (settings.pq_dim or -(-d // COLUMNS_PER_CODE)) + _vector_bytes(values) // d
    return code if settings.algo in ("auto", "ivf-pq") else 0


def _vector_bytes(values: Array) -> int:
    return int(values.shape[1]) * (4 if np.can_cast(values.dtype, np.float32) else 8)


def _is_on(values: Array, device: str) -> bool:
    return hasattr(values, "flags") and (namespace(values) is np) == (device == "cpu")
