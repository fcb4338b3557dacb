"""The prepared vectors of a build that never holds them all: rows are prepared as they are read."""

from typing import NamedTuple

import numpy as np

from knngraph.backends.protocol import Backend
from knngraph.data.arrays import Array, spans, to_host
from knngraph.engine.prepare import write_unit_rows
from knngraph.errors import INTEGERS_TOO_WIDE, InputError
from knngraph.parts.table import Table


class Form(NamedTuple):
    """What `prepare` would make of the whole data."""

    dtype: str
    columns: int
    unit: bool
    shifted: bool
    """Whether the first row is subtracted, because the integers are too large for float64."""


def widened(raw: Array) -> Array:
    return raw.astype(np.float32 if np.can_cast(raw.dtype, np.float32) else np.float64, copy=False)


class Vectors:
    """Stands in for `Space.x`. Only a `PagedBackend` can compute with it."""

    def __init__(
        self, backend: Backend, raw: Table, n: int, form: Form, scratch: int, whole: Array | None
    ) -> None:
        self._backend, self._raw, self._form = backend, raw, form
        self.shape, self.dtype = (n, form.columns), np.dtype(form.dtype)
        self.itemsize, self.row_bytes = self.dtype.itemsize, self.dtype.itemsize * form.columns
        self._ready = raw.dtype == self.dtype and not form.unit
        self._batch = scratch // (4 * self.row_bytes)
        self.whole = whole if self._ready else None
        """All the rows, if the backend can read them where they lie."""

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: int | slice | Array) -> Array:
        xp = self._backend.xp
        if isinstance(rows, int):
            return self[rows : rows + 1][0]
        if isinstance(rows, slice):
            rows = xp.arange(*rows.indices(len(self)), dtype=np.int32)
        if self._ready and self._raw.is_quick(rows):
            return self._raw[rows]
        out = xp.empty((len(rows), self.shape[1]), self.dtype)
        for batch in spans(len(rows), self._batch):
            self._prepare(self._raw[rows[batch]], out[batch])
        return out

    def _prepare(self, raw: Array, out: Array) -> None:
        backend, xp = self._backend, self._backend.xp
        if self._form.unit:
            x = widened(raw)
            write_unit_rows(x, backend.survey(x)[0], backend, out)
        elif self._form.shifted:  # by halves, so that no difference overflows
            first = self._raw[xp.zeros(1, np.int32)]
            out[...] = (widened(raw >> 32) - widened(first >> 32)) * 2.0**32
            out += widened(raw & 0xFFFFFFFF) - widened(first & 0xFFFFFFFF)
            if float(abs(out).max()) > 2**53:
                raise InputError(INTEGERS_TOO_WIDE)
        elif raw.dtype == np.float32 != out.dtype:  # CuPy's cast would flush subnormal values
            out[...] = xp.asarray(to_host(raw).astype(out.dtype))
        else:
            out[...] = raw
