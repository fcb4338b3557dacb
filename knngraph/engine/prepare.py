"""Step 1: check the input, and settle its type and the metric's internal form."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from knngraph.backends.protocol import Backend
from knngraph.data.arrays import (
    Array,
    as_array,
    count_true,
    is_on_gpu,
    namespace,
    spans,
    to_device,
    to_host,
)
from knngraph.engine.space import Space
from knngraph.errors import INTEGERS_TOO_WIDE, InputError
from knngraph.progress import Progress
from knngraph.settings import MOST_DIMENSIONS, MOST_ROWS, MetricName

FLOAT32_MAX = float(np.finfo(np.float32).max)
FLOAT32_TINY = 2.0**-126
SAFE_PEAKS = 2.0**-30, 2.0**50
"""Between these, float32 holds the squares of rows and of their differences."""
ZERO_ROWS_NOTICE = "{:,} zero rows have no direction: each is at distance 1 from every row"


@dataclass(frozen=True)
class Prepared:
    space: Space
    hashes: Array
    zero_rows: Array | None
    """A mask, if there are any under cosine."""

    def reported(self, rows: Array, ids: Array, distances: Array) -> tuple[Array, Array]:
        """Edges as the user gets them: zero rows at distance 1, and nothing out of range."""
        xp = self.space.xp
        if self.zero_rows is not None:
            distances = xp.where(self.zero_rows[ids] | self.zero_rows[rows, None], 1, distances)
            keys = xp.sort(distances.view(np.uint32).astype(np.int64) << 32 | ids, axis=1)
            return keys.astype(np.int32), (keys >> 32).astype(np.uint32).view(np.float32)
        if float(distances.max()) == np.inf and count_true(xp.isinf(distances) & (ids >= 0)):
            raise _unfit("large")
        if self.space.inner and float(distances.min()) == -np.inf:
            raise _unfit("large")
        if self.space.metric != "cosine":
            self._refuse_vanished(rows, ids, distances)
        return ids, distances

    def _refuse_vanished(self, rows: Array, ids: Array, distances: Array) -> None:
        """Refine marks a distance that is too small to store with the least float32."""
        space, xp = self.space, self.space.xp
        marked = xp.flatnonzero((abs(distances) if space.inner else distances) == FLOAT32_TINY)
        for batch in spans(len(marked), 4096):
            sources = rows[marked[batch] // ids.shape[1]]
            if space.inner:  # a product need only be right relative to its two rows
                pair = space.x[sources], space.x[ids.ravel()[marked[batch]]]
                own, other = (space.backend.survey(vectors)[0] for vectors in pair)
                sources = sources[own * other < 1e5 * FLOAT32_TINY]
            if len(sources):
                raise InputError(
                    f"row {int(sources[0])} has a distance that is too small to fit float32, which "
                    "a graph stores. Round the data's tiniest values to 0, or scale the data up."
                )


def as_matrix(values: Any) -> Array:
    """The input as an array, or as it is if it is read lazily. Reads no values."""
    if hasattr(values, "toarray"):
        raise InputError("the data is a sparse matrix. Pass a dense one, such as its .toarray().")
    if np.ma.is_masked(values):
        raise InputError("the data has masked values. Fill them in, or drop their rows.")
    if is_on_gpu(values) or not isinstance(getattr(values, "dtype", None), np.dtype):
        try:
            values = as_array(values)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"the data cannot be read as a matrix of numbers ({error}). "
                "A tensor may need .detach().float()."
            ) from error
    if values.dtype.kind not in "biuf":
        raise InputError(
            f"the data has type {values.dtype}. Convert it to real numbers, such as float32."
        )
    if len(values.shape) != 2 or not values.shape[1]:
        raise InputError(f"the data has shape {values.shape}. It must be a matrix, a vector a row.")
    n, d = values.shape
    if not 2 <= n <= MOST_ROWS:
        raise InputError(f"the data has {n:,} rows. A graph needs from 2 to {MOST_ROWS:,}.")
    if d > MOST_DIMENSIONS:
        raise InputError(
            f"the data has {d:,} dimensions, and the limit is {MOST_DIMENSIONS:,}. "
            "Reduce them, or transpose the data if its vectors are columns."
        )
    return values


def prepare(values: Array, metric: MetricName, backend: Backend, progress: Progress) -> Prepared:
    xp = backend.xp
    x = _without_loss(values, metric, xp)
    peaks, hashes = backend.survey(x)
    largest = float(peaks.max())
    if largest == np.inf:
        raise not_finite(*find_not_finite(x, peaks))
    if metric == "cosine":
        unit, zero_rows = _on_the_sphere(x, peaks, backend, progress)
        return Prepared(Space(backend, unit, metric), backend.survey(unit)[1], zero_rows)
    _refuse_unfit(x, largest, metric)
    smallest = float(peaks.min()) or float(xp.where(peaks > 0, peaks, 1).min())
    if smallest < 2.0**-90:  # CuPy's cast would flush the subnormal values
        x = to_device(to_host(x).astype(np.float64, copy=False), xp)
    elif smallest < SAFE_PEAKS[0] or largest > SAFE_PEAKS[1]:
        x = x.astype(np.float64, copy=False)
    return Prepared(Space(backend, x, metric), hashes, None)


def _without_loss(values: Array, metric: MetricName, xp: Any) -> Array:
    """The values on the backend's device: as float32 if that changes none, else as float64."""
    if xp is np or namespace(values) is np:
        values = to_host(values)
        if values.dtype.itemsize > 8 or not values.dtype.isnative:
            narrowest = np.float64 if values.dtype.itemsize > 8 else values.dtype.newbyteorder("=")
            values = values.astype(narrowest)
    x = to_device(values, xp)
    if np.can_cast(x.dtype, np.float32):
        return xp.ascontiguousarray(x, np.float32)
    beyond_float64 = x.dtype.kind in "iu" and max(int(x.max()), -int(x.min())) > 2**53
    if beyond_float64 and metric == "euclidean":
        x = (x - x.min(axis=0)).astype(np.uint64)
        if int(x.max()) > 2**53:
            raise InputError(INTEGERS_TOO_WIDE)
    with np.errstate(over="ignore"):
        narrow = xp.ascontiguousarray(x, np.float32)
    return xp.ascontiguousarray(x, np.float64) if bool((narrow != x).any()) else narrow


def _on_the_sphere(
    x: Array, peaks: Array, backend: Backend, progress: Progress
) -> tuple[Array, Array | None]:
    """Unit rows. Zero rows get an axis of their own, at right angles to every other row."""
    xp, (n, d) = backend.xp, x.shape
    zero_rows = peaks == 0
    zeros = count_true(zero_rows)
    sample = slice(None, None, max(1, n // 64))
    directions = xp.empty(x[sample].shape, np.float64)
    backend.normalize(xp.ascontiguousarray(x[sample]), peaks[sample].copy(), directions)
    # float32 would round away the angles within so narrow a cone.
    narrow_cone = np.median(np.linalg.norm(np.diff(to_host(directions), axis=0), axis=1)) < 2**-10
    unit = xp.empty((n, d + 4 * bool(zeros)), np.float64 if narrow_cone else x.dtype)
    write_unit_rows(x, peaks, backend, unit)
    if zeros:
        progress.notice(ZERO_ROWS_NOTICE.format(zeros))
    return unit, zero_rows if zeros else None


def write_unit_rows(x: Array, peaks: Array, backend: Backend, unit: Array) -> None:
    """The zero rows' axis is four further columns of `unit`, which keep its rows aligned."""
    backend.normalize(x, peaks, unit)
    if unit.shape[1] > x.shape[1]:
        unit[:, x.shape[1] :] = 0.5 * (peaks == 0)[:, None]


def find_not_finite(x: Array, peaks: Array) -> tuple[int, float, int, int]:
    """How many such values there are, and the first with its row and column."""
    xp = namespace(x)
    rows = xp.flatnonzero(xp.isinf(peaks))
    bad = ~xp.isfinite(x[rows])
    row, column, count = int(rows[0]), int(bad[0].argmax()), int(bad.sum())
    return count, float(x[row, column]), row, column


def not_finite(count: int, value: float, row: int, column: int) -> InputError:
    return InputError(
        f"the data holds {count:,} {'value that is' if count == 1 else 'values that are'} not "
        f"finite; the first is {value} at row {row}, column {column}. "
        "Replace such values, or drop their rows."
    )


def _refuse_unfit(x: Array, largest: float, metric: MetricName) -> None:
    if metric == "inner-product":
        reach = largest * largest
    elif largest > FLOAT32_MAX / 2:
        with np.errstate(over="ignore"):
            reach = float((x.max(axis=0).astype(np.float64) - x.min(axis=0)).max())
        reach = np.inf if largest > 2.0**500 else max(reach, 1.0)
    else:
        reach = largest
    if reach > FLOAT32_MAX:
        raise _unfit("large")
    if largest and reach < 1024 * FLOAT32_TINY:
        raise _unfit("small")


def _unfit(size: str) -> InputError:
    return InputError(
        f"the data's distances are too {size} to fit float32, which a graph stores. "
        "Multiply the data by a constant that brings it nearer to 1, or use --metric cosine."
    )
