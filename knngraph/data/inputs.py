"""Opens whatever a user gives as vectors. Every command and function starts here."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from knngraph.data.arrays import Array, as_array, is_on_gpu
from knngraph.data.dataset import Dataset
from knngraph.errors import InputError
from knngraph.formats.table import read_vectors
from knngraph.progress import Progress


def open_dataset(
    source: object, key: str | None, progress: Progress, name: str = "the data"
) -> Dataset:
    """`source` is a path or an array, and `name` is what error messages call an array."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).absolute()
        return replace(read_vectors(source, key), path=path, key=key, files=(path,))
    return Dataset(_as_matrix(source, name))


def _as_matrix(values: Any, name: str) -> Array:
    if hasattr(values, "toarray"):
        raise InputError(f"{name} is a sparse matrix. Pass a dense one, such as its .toarray().")
    if np.ma.is_masked(values):
        raise InputError(f"{name} has masked values. Fill them in, or drop their rows.")
    if is_on_gpu(values) or not isinstance(getattr(values, "dtype", None), np.dtype):
        try:
            values = as_array(values)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"{name} cannot be read as a matrix of numbers ({error}). "
                "A tensor may need .detach().float()."
            ) from error
    if values.dtype.kind not in "biuf":
        raise InputError(
            f"{name} has type {values.dtype}. Convert it to real numbers, such as float32."
        )
    if len(values.shape) != 2 or not values.shape[1]:
        raise InputError(f"{name} has shape {values.shape}. It must be a matrix, a vector a row.")
    return values
