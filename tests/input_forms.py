"""The forms in which users hold a matrix. Each is made from `X`, and must be read as `X`."""

import io

import h5py
import numpy as np
import pytest
from scipy import sparse

from sample_files import bin_bytes

library = pytest.importorskip

X = np.random.default_rng(0).integers(-8, 9, (60, 6)).astype("f4")
"""Small whole numbers, which even float8 holds exactly. Column 0 holds only 0 and 1."""
X[:, 0] = X[:, 0] > 0
NAMES = list("abcdef")


def frame():
    return library("pandas").DataFrame(X, columns=NAMES)


def mixed_frame(*types):
    return frame().astype(dict(zip(NAMES, types, strict=False)))


def cells(**parts):
    """A view of an AnnData that has twice the rows."""
    whole = library("anndata").AnnData(**parts)
    return whole[np.arange(whole.n_obs) < len(X)]


def twice(convert=np.asarray):
    return convert(np.vstack([X, -X]))


def backed(folder, convert):
    anndata = library("anndata")
    anndata.AnnData(convert(X)).write_h5ad(folder / "cells.h5ad")
    return anndata.read_h5ad(folder / "cells.h5ad", backed="r")


def zarr_array(folder):
    array = library("zarr").open(
        folder / "x.zarr", mode="w", shape=X.shape, chunks=(16, 4), dtype="f4"
    )
    array[:] = X
    return array


def masked_dask_array():
    both = library("dask.array").from_array(np.c_[twice(), np.arange(120)], chunks=(25, 7))
    return both[both[:, -1] < len(X)][:, :-1]


def written(path, content):
    path.write_bytes(content)
    return path


def mapped(folder):
    np.save(folder / "x.npy", X)
    return np.load(folder / "x.npy", mmap_mode="r")


def tensor(device="cpu", dtype="float32"):
    torch = library("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    return torch.tensor(X).to(getattr(torch, dtype)).to(device)


def tensor_forms(device):
    return {
        "plain": lambda _: tensor(device),
        "strided": lambda _: tensor(device).T.contiguous().T,
        "with grad": lambda _: tensor(device).requires_grad_() * 1,
        "parameter": lambda _: library("torch").nn.Parameter(tensor(device, "bfloat16")),
        "float16": lambda _: tensor(device, "float16"),
        "bfloat16": lambda _: tensor(device, "bfloat16"),
        "float8": lambda _: tensor(device, "float8_e4m3fn"),
        "coo": lambda _: tensor(device).to_sparse().requires_grad_(),
        "coo float16": lambda _: tensor(device, "float16").to_sparse(),
        "csr bfloat16": lambda _: tensor(device, "bfloat16").to_sparse_csr(),
        "csc": lambda _: tensor(device).to_sparse_csc(),
        "sparse rows": lambda _: tensor(device).to_sparse(1),
        "list": lambda _: list(tensor(device, "bfloat16").requires_grad_()),
    }


class OnlyCudaInterface:
    """As numba's device arrays are."""

    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


def cupy_sparse(layout):
    return library("cupyx.scipy.sparse").csr_matrix(sparse.csr_matrix(X)).asformat(layout)


# Each function takes a folder for its files.
IN_MEMORY = {
    "matrix": lambda _: X.view(np.matrix),
    "masked array": lambda _: np.ma.masked_invalid(X),
    "records": lambda _: np.rec.fromarrays([X[:, 0] > 0, *X.T[1:]]),
    "nested lists": lambda _: X.tolist(),
    "list of arrays": lambda _: list(X),
    "ml_dtypes bfloat16": lambda _: X.astype(library("ml_dtypes").bfloat16),
    "ml_dtypes float8": lambda _: X.astype(library("ml_dtypes").float8_e5m2),
    "frame": lambda _: frame(),
    "frame with bools": lambda _: mixed_frame(bool),
    "nullable frame": lambda _: mixed_frame("boolean", "Int8", "Float32", object, "Sparse[float]"),
    "Arrow-backed frame": lambda _: library("pyarrow") and mixed_frame(bool, "float[pyarrow]"),
    "values of a mixed frame": lambda _: mixed_frame(bool, int).to_numpy(),
    "series of arrays": lambda _: library("pandas").Series(list(X), range(99, 39, -1)),
    "series of lists": lambda _: library("pandas").Series(X.tolist()),
    "frame of arrays": lambda _: library("pandas").DataFrame({"embedding": list(X)}),
    "Polars frame": lambda _: library("polars").DataFrame(X, NAMES).cast({"a": bool}),
    "Polars arrays": lambda _: library("polars").Series(X),
    "Polars lists": lambda _: library("polars").DataFrame({"embedding": X.tolist()}),
    "Arrow table": lambda _: library("pyarrow").table([X[:, 0] > 0, *X.T[1:]], NAMES),
    "Arrow lists": lambda _: library("pyarrow").array(list(X)),
    "AnnData": lambda _: cells(X=twice() + 1, obsm={"X_pca": twice()}),
    "view of obsm": lambda _: cells(obsm={"X_pca": twice()}).obsm["X_pca"],
    "view of a dense X": lambda _: cells(X=twice()).X,
    **{f"tensor {name}": form for name, form in tensor_forms("cpu").items()},
}
LAYOUTS = ("csr", "csc", "coo", "lil", "dok", "bsr", "dia")
NOT_LOADED = {
    "path": lambda folder: str(mapped(folder).filename),
    "DiskANN's vectors": lambda folder: written(folder / "vectors.bin", bin_bytes(X)),
    "memory map": mapped,
    **{layout: lambda _, to=layout: sparse.coo_array(X).asformat(to) for layout in LAYOUTS},
    "csr_matrix": lambda _: sparse.csr_matrix(X),
    "view of a sparse X": lambda _: cells(X=twice(sparse.csr_matrix)).X,
    "backed AnnData": lambda folder: backed(folder, np.asarray),
    "backed csr": lambda folder: backed(folder, sparse.csr_matrix).X,
    "backed csc": lambda folder: backed(folder, sparse.csc_matrix).X,
    "h5py": lambda _: h5py.File(io.BytesIO(), "w").create_dataset("x", data=X, chunks=(16, 4)),
    "Zarr": zarr_array,
    "Dask": lambda _: library("dask.array").from_array(X, chunks=(16, 4)),
    "Dask of unknown length": lambda _: masked_dask_array(),
    "Dask of sparse blocks": lambda _: library("dask.array").from_array(
        sparse.csr_matrix(X), chunks=(16, 6), asarray=False
    ),
}
ON_GPU = {
    "CuPy": lambda _: library("cupy").asarray(X),
    "CuPy rows": lambda _: list(library("cupy").asarray(X)),
    "CUDA interface": lambda _: OnlyCudaInterface(library("cupy").asarray(X)),
    **{f"CuPy {layout}": lambda _, to=layout: cupy_sparse(to) for layout in LAYOUTS[:3]},
    **{f"CUDA tensor {name}": form for name, form in tensor_forms("cuda").items()},
}
FORMS = IN_MEMORY | NOT_LOADED | ON_GPU
every_form = pytest.mark.parametrize(
    "form", [pytest.param(name, marks=[pytest.mark.gpu] * (name in ON_GPU)) for name in FORMS]
)
