"""HDF5 datasets as arrays: mapped where they are stored plainly, and read on demand otherwise."""

import math
from typing import Any

import h5py
import numpy as np

from knngraph.arrays import Array
from knngraph.errors import InputError
from knngraph.formats.mapping import DamagedFile, map_next


class LazyArray:
    """A chunked or compressed dataset, indexed by a slice or by any array of rows."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self._dataset = dataset
        self.shape, self.dtype, self.ndim = dataset.shape, dataset.dtype, dataset.ndim

    def __len__(self) -> int:
        return len(self._dataset)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)

    def __getitem__(self, index: Any) -> Array:
        try:
            if isinstance(index, np.ndarray) and index.dtype.kind in "iu":
                # h5py takes rows only once each, in rising order.
                rows, places = np.unique(index, return_inverse=True)
                return self._dataset[rows][places]
            return self._dataset[index]
        except OSError as error:
            raise InputError(
                f"{self._dataset.file.filename}: {self._dataset.name} cannot be read ({error}). "
                "Copy it again, or save it with no compression but gzip or lzf."
            ) from error


def open_array(dataset: h5py.Dataset) -> Array:
    if not _is_complete(dataset):
        raise DamagedFile(f"part of {dataset.name}, of shape {dataset.shape}, was never written")
    offset = dataset.id.get_offset()
    is_plain = dataset.dtype.kind in "iuf" and dataset.id.get_type() == h5py.h5t.py_create(
        dataset.dtype
    )
    if offset is None or not is_plain:
        return LazyArray(dataset)
    with open(dataset.file.filename, "rb") as file:
        file.seek(offset)
        return map_next(file, dataset.dtype, *dataset.shape)


def list_datasets(group: h5py.Group) -> dict[str, h5py.Dataset]:
    """Every dataset under `group` by its path, those behind links included."""
    names: list[str] = []
    group.visit_links(names.append)
    return {name: node for name in names if isinstance(node := group.get(name), h5py.Dataset)}


def text_attribute(node: h5py.HLObject, name: str) -> str | None:
    value = node.attrs.get(name)
    return value.decode() if isinstance(value, bytes) else None if value is None else str(value)


def _is_complete(dataset: h5py.Dataset) -> bool:
    if dataset.is_virtual or dataset.external or not dataset.size:
        return True
    if dataset.chunks is None:
        return bool(dataset.id.get_storage_size())
    grid = (-(-size // chunk) for size, chunk in zip(dataset.shape, dataset.chunks, strict=True))
    return bool(dataset.id.get_num_chunks() >= math.prod(grid))
