import numpy as np
import pytest

from knngraph.data.arrays import namespace, to_host
from knngraph.errors import InputError
from knngraph.formats.ids import as_ids
from knngraph.formats.table import read_graph
from sample_files import hdf5_bytes, npy_bytes, npz_bytes, points, true_neighbors

X = points()
IDS, DISTANCES = true_neighbors(X, 4)
FLOATS, WHOLE_DISTANCES = IDS.astype("f8"), np.rint(9 * DISTANCES)


@pytest.mark.parametrize("dtype", ["i4", "u8", "f2", "f4", "f8"])
def test_whole_numbers_are_ids_on_their_own_device(xp, dtype):
    ids = as_ids(xp.asarray(IDS.astype(dtype)))
    assert (namespace(ids), ids.dtype) == (xp, dtype if dtype[0] != "f" else "i8")
    np.testing.assert_array_equal(to_host(ids), IDS)


def test_other_values_are_not_ids():
    late_fraction = np.zeros((300_000, 4), "f4")
    late_fraction[-1, -1] = 0.5
    for array in (X, IDS > 3, FLOATS * np.nan, FLOATS + 0j, late_fraction):
        assert as_ids(array) is None


@pytest.mark.parametrize("filler", [np.nan, np.inf, -np.inf, -1, 2.0**32, 2.0**64, -3e38, 3e38])
def test_a_filler_is_out_of_range(file_of, filler):
    floats = IDS.astype("f4")
    floats[7, 3] = filler
    for ids in (
        as_ids(floats),
        np.asarray(read_graph(file_of("g.npy", npy_bytes(floats))).neighbors),
    ):
        assert np.argwhere((ids < 0) | (ids >= len(X))).tolist() == [[7, 3]]


FILES = {
    "alone.npy": (npy_bytes(FLOATS), None),
    "beside-labels.npz": (npz_bytes(graph=FLOATS, data=X, y=IDS[:, :1]), None),
    "unnamed.npz": (npz_bytes(arr_0=DISTANCES, arr_1=FLOATS), DISTANCES),
    "whole.npz": (npz_bytes(knn=FLOATS, D=WHOLE_DISTANCES), WHOLE_DISTANCES),
    "integers.npz": (npz_bytes(knn=FLOATS, D=WHOLE_DISTANCES.astype(int)), WHOLE_DISTANCES),
    "named.h5": (hdf5_bytes(ids=FLOATS, dists=DISTANCES, pixels=IDS[:, :2]), DISTANCES),
    "chunked.h5": (hdf5_bytes(options={"chunks": True}, g=FLOATS, D=DISTANCES), DISTANCES),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_of_whole_floats_is_a_graph(file_of, name):
    content, distances = FILES[name]
    graph = read_graph(file_of(name, content))
    np.testing.assert_array_equal(graph.neighbors, IDS.astype("i8"), strict=True)
    np.testing.assert_array_equal(graph.distances, distances)


def test_two_unnamed_matrices_of_whole_floats_need_a_key(file_of):
    path = file_of("g.npz", npz_bytes(a=FLOATS, b=WHOLE_DISTANCES))
    with pytest.raises(InputError, match="--graph-key with one of: a"):
        read_graph(path)
    np.testing.assert_array_equal(read_graph(path, key="a").neighbors, IDS)
