"""Turns a user's values into the float32 or float64 vectors that the engine searches.

The type and the shape of those vectors depend on all the rows, of the base and of the queries. So a
first pass over the rows collects a `Survey` of each input, and one `Conversion` is chosen from the
surveys. After that, any block of rows can be converted without seeing the others.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from knngraph.backends.protocol import Backend
from knngraph.data.arrays import Array, count_true, namespace, spans, to_device, to_host
from knngraph.data.metrics import Metric
from knngraph.errors import (
    INTEGERS_TOO_LARGE_TO_CENTRE,
    INTEGERS_TOO_WIDE,
    InputError,
    mixed_bits_error,
    not_bits_error,
)

FLOAT32_MAX = float(np.finfo(np.float32).max)
FLOAT32_TINY = 2.0**-126
FLOAT32_PEAKS = 2.0**-30, 2.0**50
"""A row's *peak* is its largest absolute value. If the peaks lie in this range, float32 can hold
the squares of the rows and of their differences."""
SUBNORMAL_PEAK = 2.0**-90
"""A row with a lower peak may have significant values that are subnormal in float32."""
LARGEST_VALUE = 2.0**500
"""The largest value that the backends accept. Beyond it, sums of squares overflow float64."""
LARGEST_FACTOR = 2.0**100
"""The largest value under the inner product. It is lower, because the rows are still put into lists
by their Euclidean distances, which must fit float32."""
LARGEST_EXACT_INTEGER = 2**53
NARROW_CONE = 2.0**-10
"""An angle in radians. If typical rows are closer in direction than this, rounding their unit
vectors to float32 would change the order of their neighbours, so float64 is used."""
CONE_SAMPLE_ROWS = 64
WIDENED_VALUES = 1 << 24
"""Values that must be widened or centred are taken this many at a time, so that the temporary
arrays stay small."""
ZERO_ROW_COLUMNS = 4
"""Under cosine and correlation, zero rows get a direction of their own in extra columns. One column
would do, but four keep every row aligned for the GPU's 16-byte loads."""


class Survey(NamedTuple):
    """What one pass over some rows has shown. A row's peak is its largest absolute value."""

    largest_peak: float
    smallest_peak: float
    """The smallest peak among the rows that are not zero."""
    zero_rows: int
    """Under the correlation these are the constant rows, which become zero when centred."""
    needs_float64: bool
    packed_as: str = ""
    """The name of the values' type, if they are packed bits."""

    @classmethod
    def combined(cls, surveys: Iterable["Survey"]) -> "Survey":
        largest, smallest, zero_rows, needs_float64, packed_as = zip(*surveys, strict=True)
        return cls(max(largest), min(smallest), sum(zero_rows), any(needs_float64), packed_as[0])


class Conversion(NamedTuple):
    dtype: str
    unit_rows: bool = False
    extra_columns: int = 0
    """Under cosine and correlation, zero rows point along these added columns. That puts them at
    right angles to every other row."""
    origin: list[int] | None = None
    """A vector that is subtracted from each row, so that float64 holds huge integers exactly."""
    has_subnormals: bool = False
    centres_rows: bool = False
    unpacks_bits: bool = False

    def width(self, columns: int) -> int:
        """How many columns the vectors have, if the user's values have `columns`."""
        return columns * (8 if self.unpacks_bits else 1) + self.extra_columns

    def changes_values(self) -> bool:
        return bool(self.unit_rows or self.origin or self.unpacks_bits)


def survey_rows(raw: Array, metric: Metric, backend: Backend) -> tuple[Survey, Array, Array]:
    """The rows' `Survey`, peaks and hashes. A row with NaN or infinity has an infinite peak.

    Under the correlation, a constant row gets the peak 0, so that it is treated as a zero row.
    """
    x = _without_loss(raw)
    peaks, hashes = backend.survey(x)
    largest, smallest, zero_rows = float(peaks.max()), float(peaks.min()), 0
    if smallest == 0:
        zero_rows = count_true(peaks == 0)
        smallest = float(backend.xp.where(peaks > 0, peaks, 1).min())
    if metric.centred_rows and largest < np.inf:
        if raw.dtype.kind in "iu" and largest >= LARGEST_EXACT_INTEGER:
            raise InputError(INTEGERS_TOO_LARGE_TO_CENTRE)
        exact = _as_float64(x, has_subnormals=True) if smallest < SUBNORMAL_PEAK else x
        peaks = backend.xp.where(exact.min(axis=1) == exact.max(axis=1), 0, peaks)
        zero_rows = count_true(peaks == 0)
    packed_as = raw.dtype.name if metric.unpacks(raw) else ""
    if metric.counts_bits and not packed_as and largest < np.inf and count_true(x != (x > 0)):
        raise not_bits_error(raw.dtype)
    return Survey(largest, smallest, zero_rows, x.dtype == np.float64, packed_as), peaks, hashes


def find_not_finite(raw: Array, peaks: Array) -> tuple[int, float, int, int]:
    """The number of values that are not finite, and the first one's value, row and column."""
    rows = namespace(raw).flatnonzero(peaks == np.inf)
    bad = ~namespace(raw).isfinite(raw[rows])
    row, column = int(rows[0]), int(bad[0].argmax())
    return int(bad.sum()), float(raw[row, column]), row, column


def not_finite_error(name: str, count: int, value: float, row: int, column: int) -> InputError:
    return InputError(
        f"{name} holds {count:,} {'value that is' if count == 1 else 'values that are'} not "
        f"finite; the first is {value} at row {row}, column {column}. "
        "Replace such values, or drop their rows."
    )


def has_huge_integers(metric: Metric, dtype: np.dtype[np.generic], survey: Survey) -> bool:
    """Whether the data has integers too large for float64, under a metric that allows subtracting
    an `origin` to make them smaller."""
    is_huge = dtype.kind in "iu" and survey.largest_peak >= LARGEST_EXACT_INTEGER
    return is_huge and metric.ignores_shift


def may_overflow(metric: Metric, survey: Survey) -> bool:
    """Whether the difference between two values could be too large for float32."""
    return metric.ignores_shift and survey.largest_peak > FLOAT32_MAX / 2


def origin_for(lows: list[float], highs: list[float]) -> list[int]:
    """The vector to subtract from every row: each column's minimum, rounded to float64.

    The rounding lets the same vector be subtracted exactly from an input of floats.
    """
    origin = [int(float(low)) for low in lows]
    if any(high - start > LARGEST_EXACT_INTEGER for start, high in zip(origin, highs, strict=True)):
        raise InputError(INTEGERS_TOO_WIDE)
    return origin


def is_narrow_cone(sample: Array, metric: Metric, backend: Backend) -> bool:
    """Whether the rows of `sample` all point in nearly the same direction. See NARROW_CONE."""
    x = centred(sample, has_subnormals=True) if metric.centred_rows else _as_floats(sample)
    directions = backend.xp.empty(x.shape, np.float64)
    backend.normalize(x, directions)
    gaps = np.diff(to_host(directions), axis=0)
    return bool(2 * np.count_nonzero((gaps * gaps).sum(axis=1) < NARROW_CONE**2) > len(gaps))


def choose_conversion(
    metric: Metric, base: Survey, queries: Survey, needs_float64: bool,
    origin: list[int] | None = None,
) -> Conversion:  # fmt: skip
    """Chooses how to convert the rows, and refuses data whose distances float32 cannot store.

    `needs_float64=True` asks for float64 even if the surveys show no need for it.
    """
    both = Survey.combined([base, queries])
    needs_float64 |= both.needs_float64 or origin is not None
    if metric.unit_rows:
        extra_columns = ZERO_ROW_COLUMNS if both.zero_rows else 0
        return Conversion(
            "float64" if needs_float64 else "float32", True, extra_columns,
            has_subnormals=both.smallest_peak < SUBNORMAL_PEAK, centres_rows=metric.centred_rows,
        )  # fmt: skip
    if metric.counts_bits:
        if base.packed_as != queries.packed_as:
            raise mixed_bits_error(base.packed_as, queries.packed_as)
        return Conversion("float32", unpacks_bits=bool(base.packed_as))

    if metric.inner:
        extent = base.largest_peak * queries.largest_peak
        is_too_large = extent > FLOAT32_MAX or both.largest_peak > LARGEST_FACTOR
        is_zero = not (base.largest_peak and queries.largest_peak)
    else:
        extent = both.largest_peak
        is_too_large, is_zero = extent > LARGEST_VALUE, not extent
    if is_too_large:
        raise unfit_error("large")
    if not is_zero and extent < 1024 * FLOAT32_TINY:
        raise unfit_error("small")
    needs_float64 |= both.smallest_peak < FLOAT32_PEAKS[0] or both.largest_peak > FLOAT32_PEAKS[1]
    return Conversion(
        "float64" if needs_float64 else "float32",
        origin=origin,
        has_subnormals=both.smallest_peak < SUBNORMAL_PEAK,
    )


def unfit_error(size: str) -> InputError:
    return InputError(
        f"the data's distances are too {size} to fit float32, in which they are stored. "
        "Multiply the data by a constant that brings it nearer to 1, or use --metric cosine."
    )


def convert(raw: Array, conversion: Conversion, backend: Backend) -> Array:
    """The vectors that the engine searches for the rows `raw`. Rows that need no change are not
    copied."""
    xp, (count, d) = backend.xp, raw.shape
    if conversion.unit_rows:
        unit = xp.empty((count, d + conversion.extra_columns), conversion.dtype)
        is_copied = conversion.centres_rows or raw.dtype not in (np.float32, np.float64)
        for rows in spans(count, WIDENED_VALUES // d if is_copied else count):
            if conversion.centres_rows:
                x = centred(raw[rows], conversion.has_subnormals)
            else:
                x = _as_floats(raw[rows])
            backend.normalize(x, unit[rows])
            if conversion.extra_columns:
                is_zero = backend.survey(x)[0] == 0
                unit[rows, d:] = conversion.extra_columns**-0.5 * is_zero[:, None]
        return unit
    if conversion.unpacks_bits:
        bits = xp.empty((count, conversion.width(d)), conversion.dtype)
        for rows in spans(count, WIDENED_VALUES // bits.shape[1]):
            # CuPy unpacks only whole arrays, and not along an axis.
            bits[rows] = xp.unpackbits(raw[rows].astype(np.uint8).ravel()).reshape(-1, 8 * d)
        return bits
    if conversion.origin is not None:
        if raw.dtype.kind == "f":
            return raw - xp.asarray(np.array(conversion.origin, np.float64))
        # uint64 subtraction wraps around, so any difference below 2^63 is exact when read as int64.
        origin = np.array([start % 2**64 for start in conversion.origin], np.uint64)
        return (raw.astype(np.uint64) - xp.asarray(origin)).view(np.int64).astype(np.float64)
    if conversion.has_subnormals and raw.dtype == np.float32:
        return _as_float64(raw, has_subnormals=True)
    return xp.ascontiguousarray(raw, conversion.dtype)


def centred(raw: Array, has_subnormals: bool = False) -> Array:
    """Each row minus its own mean, in float64. A row of huge values is also scaled down."""
    x = _as_float64(raw, has_subnormals)
    if raw.dtype.itemsize > 4 and float(abs(x).max()) > LARGEST_VALUE:
        # The sum of a row of huge values would overflow. A power of two scales it exactly.
        x *= namespace(x).where(abs(x).max(axis=1) > LARGEST_VALUE, 1 / LARGEST_VALUE, 1.0)[:, None]
    # Subtracting the row's first value makes a constant row exactly zero. Subtracting only its mean
    # might not, because the mean is rounded.
    x -= x[:, :1].copy()
    x -= x.mean(axis=1, keepdims=True)
    return x


def _as_float64(raw: Array, has_subnormals: bool) -> Array:
    """A contiguous copy. CuPy's own cast would turn subnormal float32 values into 0."""
    if has_subnormals:
        return to_device(to_host(raw).astype(np.float64), namespace(raw))
    return raw.astype(np.float64, order="C")


def _as_floats(raw: Array) -> Array:
    dtype = np.float32 if np.can_cast(raw.dtype, np.float32) else np.float64
    return namespace(raw).ascontiguousarray(raw, dtype)


def _without_loss(raw: Array) -> Array:
    """As float32 if that changes no value, and otherwise as float64."""
    if not np.can_cast(raw.dtype, np.float32):
        with np.errstate(over="ignore"):
            narrow = namespace(raw).ascontiguousarray(raw, np.float32)
        if not (narrow != raw).any():
            return narrow
    return _as_floats(raw)
