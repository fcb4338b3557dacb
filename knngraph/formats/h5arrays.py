"""HDF5 datasets as arrays: mapped where they are stored plainly, and read on demand otherwise."""

import math
from typing import Any

import h5py

from knngraph.data.arrays import Array
from knngraph.errors import InputError
from knngraph.formats.lazy import LazyArray
from knngraph.formats.mapping import DamagedFile, map_next


def open_array(dataset: h5py.Dataset) -> Array:
    if not _is_complete(dataset):
        raise DamagedFile(f"part of {dataset.name}, of shape {dataset.shape}, was never written")
    offset = dataset.id.get_offset()
    is_plain = offset is not None and dataset.dtype.kind in "iuf"
    if is_plain and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype):
        with open(dataset.file.filename, "rb") as file:
            file.seek(offset)
            return map_next(file, dataset.dtype, *dataset.shape)

    def read(rows: Any) -> Array:
        try:
            return dataset[rows]
        except OSError as error:
            raise InputError(
                f"cannot use {dataset.file.filename}: {dataset.name} cannot be read ({error}). "
                "Copy it again, or save it with no compression but gzip or lzf."
            ) from error

    return LazyArray(dataset.shape, dataset.dtype, read)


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
