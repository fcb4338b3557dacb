"""hdf5storage writes MATLAB's version 7.3. SciPy's wheel has a file that MATLAB itself wrote."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
from scipy import sparse

from knngraph.errors import InputError
from knngraph.formats.table import read_graph, read_vectors
from sample_files import edge_lists, points, true_neighbors

X = points(500, 20).astype("f8")
IDS, DISTANCES = true_neighbors(X, 4)


@pytest.fixture
def save(tmp_path):
    def save(name="x.mat", **variables):
        pytest.importorskip("hdf5storage").savemat(
            str(tmp_path / name), variables, appendmat=False, store_python_metadata=False
        )
        return tmp_path / name

    return save


def add_sparse(path, name, matrix):
    """hdf5storage writes no sparse matrices, so this follows MATLAB's layout."""
    matrix = sparse.csc_array(matrix)
    with h5py.File(path, "a") as file:
        group = file.create_group(name)
        group.attrs.update(
            MATLAB_class=np.bytes_("double"), MATLAB_sparse=np.uint64(matrix.shape[0])
        )
        group.update(
            data=matrix.data, ir=matrix.indices.astype("u8"), jc=matrix.indptr.astype("u8")
        )


# hdf5storage compresses all but small matrices, so both ways of reading are used.
@pytest.mark.parametrize(
    "x", [X, X[:30], X[:20], X.astype("f4"), (9 * X).astype("i2"), X > 0, X[:, :1], X[:1]]
)
def test_a_matrix_is_read_the_right_way_round(save, x):
    values = read_vectors(save(X=x, k=5.0) if min(x.shape) > 1 else save(X=x)).values
    rows = np.array([len(x) - 1, 0, len(x) // 2])
    assert (values.shape, values.dtype) == (x.shape, x.dtype)
    np.testing.assert_array_equal(np.asarray(values), x, strict=True)
    np.testing.assert_array_equal(values[rows], x[rows])
    np.testing.assert_array_equal(values[3:17:2], x[3:17:2])


@pytest.mark.parametrize("name", ["x.MAT", "x.h5", "x.bin", "x"])
def test_the_suffix_plays_no_part(save, name):
    np.testing.assert_array_equal(read_vectors(save(name, X=X)).values, X)


@pytest.mark.parametrize("user_block", [0, 512])
def test_the_attribute_alone_turns_a_matrix_round(tmp_path, user_block):
    with h5py.File(tmp_path / "x", "w", userblock_size=user_block) as file:
        file["X"], file["plain"], file["octave/value"] = X.T, X, X.T
        file["X"].attrs["MATLAB_class"] = np.bytes_("double")
        file["octave"].attrs["OCTAVE_NEW_FORMAT"] = np.uint8(1)
    for key in ("X", "plain", "octave/value"):
        np.testing.assert_array_equal(read_vectors(tmp_path / "x", key).values, X)


def test_a_file_that_matlab_wrote():
    folder = Path(scipy.io.matlab.__file__).parent / "tests" / "data"
    if not folder.exists():
        pytest.skip("this SciPy comes without its test files")
    same = scipy.io.loadmat(folder / "testdouble_7.4_GLNX86.mat")["testdouble"]
    values = read_vectors(folder / "testhdf5_7.4_GLNX86.mat").values
    np.testing.assert_array_equal(values, same, strict=True)


def test_labels_text_and_cells_are_not_taken_for_the_vectors(save):
    path = save(run={"X": X}, y=np.arange(500.0), k=5.0, title="blobs", cells=[X[:9], X[:8]])
    dataset = read_vectors(path)
    np.testing.assert_array_equal(dataset.values, X)
    assert dataset.notes == ("Using run/X (500 x 20). --key can choose another: y (1 x 500).",)


@pytest.mark.parametrize(
    ("value", "cause"),
    [("text", "class 'char'"), ([X, X], "class 'cell'"), (X + 1j, "complex"), (X[:0], "empty")],
)
def test_a_variable_without_real_numbers_is_refused(save, value, cause):
    path = save(v=value)
    with pytest.raises(InputError, match=f"variable v .*{cause}"):
        read_vectors(path, "v")
    with pytest.raises(InputError, match=r"no matrix of numbers\. It holds only: v "):
        read_vectors(path)


def test_a_sparse_matrix_gives_vectors(save):
    add_sparse(path := save(k=5.0), "S", np.maximum(X, 0))
    np.testing.assert_array_equal(read_vectors(path).values, np.maximum(X, 0))


def test_a_sparse_matrix_gives_a_graph(save):
    matrix = sparse.csr_array((DISTANCES.ravel(), IDS.ravel(), np.arange(501) * 4))
    add_sparse(path := save(X=X, k=4.0), "W", matrix)
    assert edge_lists(read_graph(path)) == np.sort(IDS).tolist()


@pytest.mark.parametrize("name", ["Idx", "nearest"])
@pytest.mark.parametrize("dtype", ["f8", "i4"])
def test_ids_and_distances_are_turned_round_too(save, name, dtype):
    graph = read_graph(save(X=X, k=4.0, D=DISTANCES, **{name: (IDS + 1).astype(dtype)}))
    np.testing.assert_array_equal(graph.neighbors, IDS + 1)
    np.testing.assert_array_equal(graph.distances, DISTANCES)


@pytest.mark.parametrize(("name", "version"), [("x.mat", "4"), ("x.mat", "5"), ("x.h5", "5")])
@pytest.mark.parametrize("read", [read_vectors, read_graph])
def test_an_older_version_is_refused_with_the_remedy(tmp_path, read, name, version):
    scipy.io.savemat(tmp_path / name, {"X": X}, appendmat=False, format=version)
    with pytest.raises(InputError, match=r"-v7\.3"):
        read(tmp_path / name)
