"""Opens whatever a user gives as vectors. Every command and function starts here."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from knngraph.data.arrays import is_instance
from knngraph.data.dataset import Dataset
from knngraph.data.matrices import as_matrix
from knngraph.data.tables import column_labels
from knngraph.errors import InputError
from knngraph.formats.table import read_vectors
from knngraph.progress import Progress


def open_dataset(
    source: object, key: str | None, progress: Progress, name: str = "the data",
    key_flag: str = "--key",
) -> Dataset:  # fmt: skip
    """`source` is a path, any library's matrix, an AnnData, or a `Dataset` that is already open.

    `key` chooses among the arrays of a file or of an AnnData. `name` is what error messages call
    a source that is not a file.
    """
    if isinstance(source, Dataset):
        return source
    origin = ""
    if isinstance(source, str | os.PathLike):
        dataset, origin = read_vectors(source, key), f"{os.fspath(source)}: "
    elif is_instance(source, "anndata", "AnnData"):
        dataset = _from_anndata(source, key, name)
    elif is_instance(source, "h5py", "Dataset"):
        dataset = _from_h5py(source, name)
    elif isinstance(source, np.memmap):
        source.flush()  # Writes that are still pending would later look like a change to the file.
        dataset = Dataset(as_matrix(source, name), files=_existing(source.filename))
    else:
        dataset = Dataset(as_matrix(source, name))
    for note in dataset.notes:
        progress.notice(origin + note.replace("--key", key_flag))
    return dataset


def open_queries_and_base(
    queries: object, key: str | None, base: object, base_key: str | None, progress: Progress
) -> tuple[Dataset, Dataset]:
    """The base takes the queries' key unless it has its own."""
    asked = open_dataset(queries, key, progress, "the matrix of queries")
    searched = open_dataset(base, base_key or key, progress, "the base", "--against-key")
    if (width := asked.values.shape[1]) != searched.values.shape[1]:
        raise InputError(
            f"the queries have {width:,} dimensions and the base has "
            f"{searched.values.shape[1]:,}. Both need the same number."
        )
    labels = column_labels(queries), column_labels(base)
    if labels[0] != labels[1] and set(labels[0]) == set(labels[1]):
        raise InputError(
            "the queries and the base have the same columns in different orders. "
            "Put them in one order."
        )
    if searched.key and key and not base_key:
        progress.notice(f"--against-key was not given, so the base is also {searched.key!r}")
    is_one_file = queries is base or (asked.path and asked.path == searched.path)
    if is_one_file and asked.key and asked.key == searched.key:
        progress.notice("the queries and the base are one array, so each query will find itself")
    return asked, searched


def _from_anndata(adata: Any, key: str | None, name: str) -> Dataset:
    """Chooses the matrix that it would choose in the AnnData's .h5ad file."""
    from knngraph.formats import container, h5ad, keys

    matrices = {"X": adata.X, "raw/X": None if adata.raw is None else adata.raw.X}
    for group in ("obsm", "layers"):
        matrices |= {f"{group}/{member}": value for member, value in getattr(adata, group).items()}
    catalog = {
        member: keys.Entry(
            matrix.shape,
            np.dtype(float),  # the real type is checked when the matrix is opened
            partial(as_matrix, matrix, f"{member} of {name}"),
            secondary=member == "raw/X" or is_instance(matrix, "pandas", "DataFrame"),
        )
        for member, matrix in matrices.items()
        if hasattr(matrix, "shape")
    }
    try:
        choice = h5ad.choose_vectors(catalog, key)
    except InputError as error:
        raise InputError(f"cannot use {name}: {error}") from error
    return container.read_vectors(catalog, choice)


def _from_h5py(source: Any, name: str) -> Dataset:
    from knngraph.formats.h5sources import Sources

    if not source:
        raise InputError(f"{name} is an HDF5 dataset whose file is closed. Keep the file open.")
    source.file.flush()  # Writes that are still pending would later look like a change to the file.
    sources = Sources(source)
    sources.require_complete()
    dataset = Dataset(
        as_matrix(source, name), files=_existing(source.file.filename, *sources.files)
    )
    if "MATLAB_class" not in source.attrs:
        return dataset
    note = (
        f"MATLAB wrote {source.name}, and h5py shows it transposed, with {len(source):,} rows. "
        "Those are used as the vectors. To use MATLAB's own rows, pass the file's path."
    )
    return replace(dataset, notes=(note,))


def _existing(*files: str | Path | None) -> tuple[Path, ...]:
    return tuple(Path(file).absolute() for file in files if file and os.path.isfile(file))
