"""How much memory the engine's steps need. The plan of a job is made from these figures."""

import numpy as np

from knngraph.data.arrays import Array, is_lazy, is_usable, namespace
from knngraph.data.metrics import METRICS
from knngraph.engine.kmeans import ROWS_PER_CENTRE
from knngraph.engine.landmarks import CLOSEST
from knngraph.engine.partition import list_count
from knngraph.engine.quantize import COLUMNS_PER_CODE, TRAINING_ROWS
from knngraph.engine.sampling import LEAST_SAMPLE, MOST_SAMPLE, least_size_for
from knngraph.engine.state import BASE, QUERIES
from knngraph.parts.plan import LEAST_PART_ROWS, Needs, Plan
from knngraph.settings import Device, Settings

LEAST_TRAINING_ROWS = 2048
"""Data with fewer rows than this is searched exactly, which costs less than training on it."""
LEAST_ROWS_PER_CENTRE = 16
"""Where memory limits the training sample, fewer centres are trained rather than poor ones."""
LEAST_MEMORY = {"cpu": 8 << 20, "gpu": 128 << 20}
"""The bytes that each backend needs for its own scratch."""

# The figures below are bytes. Each is an allowance for the arrays that it names.
ROW_BYTES = 32
"""For each row throughout a job in parts: its list, its position and its place in the queue."""
SORTING_ROW_BYTES = 80
"""For each row on a GPU, while the rows are sorted into lists."""
WHOLE_ROW_BYTES = 128
"""For each row of a job in one part, which keeps both of the sets of arrays above."""
LAYOUT_BYTES = 50
"""For each row in the stored records: its hashes, its centre, its k-th distance, its horizon (see
`hardness.py`), and the three numbers of ROW_BYTES."""
LANDMARK_BYTES = 4 * CLOSEST + 5
"""For each row of a search graph: its closest neighbours, its place among the landmarks, and one
flag."""
INDEX_VALUE_BYTES = 4.5
"""For each value of the base, at most: half a byte of code, and two copies that are laid out for
the scan (the decoded codes and the residuals), each of up to 16 bits."""
LIKELY_VALUE_BYTES = 3.5
"""For each value of the base, if a decoded code takes one byte for each value. An exact search
needs only the residuals, which take 2 bytes."""
RADIUS_VALUE_BYTES = 2.5
"""For each value of the base in a search within a radius: the 16-bit residuals, and the padding of
short lists."""
NEIGHBOR_BYTES, EDGE_BYTES = 40, 120
"""While a part is worked on: for each neighbour sought, and for each edge of a search graph."""
SOLVED_NEIGHBOR_BYTES, SOLVED_LIST_BYTES = 150, 48
"""For each row of a calibration sample: for each of its neighbours, and for each list."""
CODEBOOK_VALUE_BYTES = 48
"""For each value that the codebook learns from."""
SCRATCH_ROW_BYTES, MOST_SCRATCH = 5800, 2000 << 20
"""For each query, and at most in all: the buffers of the GPU's scan, and the tables of a batch."""
RADIUS_SCRATCH_SHARE = 0.6
"""A search within a radius needs this share of that scratch, because its tables are narrower."""


def estimate_needs(settings: Settings, inputs: dict[str, Array], device: Device) -> Needs:
    n, queries = len(inputs[BASE]), len(inputs[QUERIES if QUERIES in inputs else BASE])
    d = METRICS[settings.metric].dimensions(inputs[BASE])
    k, degree, is_search = settings.k, settings.degree or 0, settings.kind == "search"
    all_rows = sum(map(len, inputs.values()))
    vector = d * max(4 if np.can_cast(each.dtype, np.float32) else 8 for each in inputs.values())
    copies = sum(len(v) * vector * _copies(v, vector, settings, device) for v in inputs.values())
    codes = 0
    if settings.may_use_codes:
        codes = n * ((settings.pq_dim or -(-d // COLUMNS_PER_CODE)) + vector // d)
    output = 8 * degree * queries
    knn_graph, edges = (is_search * 4 * width * queries for width in (k, degree))
    landmarks = is_search * LANDMARK_BYTES * queries
    records = LAYOUT_BYTES * all_rows + codes + output + knn_graph + 3 * edges + landmarks
    part_row = 4 * vector + NEIGHBOR_BYTES * k + is_search * EDGE_BYTES * degree
    moved = [v for v in inputs.values() if is_lazy(v) or (device == "gpu" and namespace(v) is np)]
    most, likely = INDEX_VALUE_BYTES, 2 if settings.algo == "exact" else LIKELY_VALUE_BYTES
    batch = min(SCRATCH_ROW_BYTES * queries, MOST_SCRATCH)
    if settings.within_radius:
        most = likely = RADIUS_VALUE_BYTES
        batch = int(RADIUS_SCRATCH_SHARE * batch)
    index = int(most * n * d) + WHOLE_ROW_BYTES * all_rows
    likely_index = int(likely * n * d) + 2 * ROW_BYTES * all_rows
    return Needs(
        whole=copies + index + output + knn_graph + 2 * edges,
        scratch=copies + likely_index + batch,
        throughout=ROW_BYTES * all_rows,
        peak=SORTING_ROW_BYTES * all_rows,
        least=_least_memory(settings, (n, d), queries, vector, part_row, device),
        part_row=part_row,
        stored=records,
        resident=records
        - LAYOUT_BYTES // 2 * all_rows  # `throughout` counts the other half.
        + sum(len(each) * each.shape[1] * each.dtype.itemsize for each in moved),
        shared=codes,
        output=output,
    )


def _copies(values: Array, vector: int, settings: Settings, device: Device) -> int:
    """How many copies of an input a job in one part makes, each as large as its converted rows."""
    is_there = is_usable(values, namespace(values)) and (namespace(values) is np) == (
        device == "cpu"
    )
    is_ready = is_there and values.dtype == np.float32 and vector == 4 * values.shape[1]
    # Scaling rows to length 1 makes one copy, whatever their type. Moving them to the device first
    # makes another.
    return 1 + (not is_there) if METRICS[settings.metric].unit_rows else not is_ready


def _least_memory(
    settings: Settings, shape: tuple[int, int], queries: int, vector: int, part_row: int,
    device: Device,
) -> int:  # fmt: skip
    n, d = shape
    exact = settings.algo == "exact" or n < LEAST_TRAINING_ROWS
    chosen = settings.n_lists if n >= LEAST_TRAINING_ROWS else None
    solved = least_size_for(settings.recall)
    solved = 0 if exact or 2 * solved > queries else max(solved, LEAST_SAMPLE)
    # A high target needs a large sample, in which each row ranks every list.
    solved_row = (
        SOLVED_LIST_BYTES * (chosen or list_count(n, exact)) + SOLVED_NEIGHBOR_BYTES * settings.k
    )
    return max(solved - LEAST_SAMPLE, 0) * solved_row + max(
        LEAST_MEMORY[device],
        min(max(n, queries), LEAST_PART_ROWS) * max(part_row, CODEBOOK_VALUE_BYTES * d // 2),
        2 * (chosen or 0) * _training_row_bytes(vector),
        min(solved, LEAST_SAMPLE) * SOLVED_NEIGHBOR_BYTES * settings.k,
    )


def _training_row_bytes(vector: int) -> int:
    return 2 * (vector + WHOLE_ROW_BYTES)


def training_sample(plan: Plan, rows: int, centres: int, vector: int) -> tuple[int, int]:
    """For a job in parts: how many rows to train on, and how many centres those can support."""
    wanted = max(ROWS_PER_CENTRE * centres, TRAINING_ROWS)
    size = min(rows, wanted, plan.memory // _training_row_bytes(vector))
    return size, max(1, size // LEAST_ROWS_PER_CENTRE)


def codebook_sample(plan: Plan, d: int) -> int:
    affordable = plan.memory // (CODEBOOK_VALUE_BYTES * d)
    return TRAINING_ROWS if plan.whole else min(TRAINING_ROWS, affordable)


def most_calibration_rows(plan: Plan, lists: int, k: int) -> int:
    """The most rows in each of the calibration's two samples, whose true neighbours are found in
    one search."""
    if plan.whole:
        return MOST_SAMPLE
    # Each row's tables exist on the device and on the host, and the calibration copies some.
    affordable = plan.memory // (128 * lists + 256 * k)
    return min(MOST_SAMPLE, max(affordable, LEAST_SAMPLE))
