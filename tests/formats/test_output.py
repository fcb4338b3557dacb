import contextlib
import os
import resource

import numpy as np
import pytest

from knngraph.errors import InputError, MachineError
from knngraph.formats.output import atomic_output, check_output
from knngraph.formats.stored import StoredGraph
from knngraph.formats.suffixes import KNOWN_SUFFIXES
from knngraph.formats.table import FORMAT_BY_SUFFIX, format_module, read_graph
from knngraph.graph import Graph
from sample_files import points, true_neighbors

X = points(100)
GRAPH = StoredGraph(
    "knngraph",
    *true_neighbors(X, 8),
    kind="search",
    metric="cosine",
    entry_point=0,
    vectors=X,
    fingerprint="any",
)


@contextlib.contextmanager
def disk_that_holds(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    "format", ["npy", "hdf5", "knngraph", "npz", "ivecs", "ibin", "hnswlib", "faiss"]
)
def test_a_disk_that_fills_at_any_point_leaves_the_old_file(tmp_path, format):
    module, path = format_module(format), tmp_path / "out"
    if format == "faiss":
        pytest.importorskip("faiss")

    def write():
        with atomic_output(path) as draft:
            if format in ("npy", "hdf5"):
                module.write_vectors(draft, X)
            else:
                module.write_graph(draft, GRAPH)

    write()
    size = path.stat().st_size
    path.write_text("old")
    for room in np.linspace(0, size - 1, 12, dtype=int).tolist():
        with pytest.raises(MachineError, match="Free some space"), disk_that_holds(room):
            write()
        assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_an_interruption_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), atomic_output(tmp_path / "out"):
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_an_output_is_written_through_a_link(tmp_path):
    (tmp_path / "link").symlink_to("real")
    with atomic_output(tmp_path / "link") as draft:
        draft.write_text("new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_text() == "new"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("data", "also an input"),
        ("link", "also an input"),
        (".", "a folder"),
        ("missing/out", "No such file"),
        ("data/out", "Not a directory"),
        ("x" * 300, "too long"),
    ],
)
def test_an_unusable_output_is_refused(file_of, tmp_path, name, cause):
    data = file_of("data", b"kept")
    (tmp_path / "link").symlink_to("data")
    with pytest.raises(InputError, match=cause):
        check_output(tmp_path / name, data)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666, 0o755])
def test_a_replaced_output_keeps_its_permissions(file_of, mode):
    path = file_of("out", b"old")
    path.chmod(mode)
    os.utime(path, (0, 0))
    with atomic_output(path) as draft:
        assert not draft.stat().st_mode & 0o777 & ~mode
        draft.write_text("new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", mode)
    assert path.stat().st_mtime > 0


def test_a_replaced_output_keeps_its_owner_and_group(file_of):
    if os.geteuid():
        pytest.skip("only root can give a file away")
    os.chown(path := file_of("out", b"old"), 1234, 5678)
    with atomic_output(path) as draft:
        draft.write_text("new")
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


def test_every_suffix_that_is_read_is_known():
    assert FORMAT_BY_SUFFIX.keys() <= KNOWN_SUFFIXES


@pytest.mark.parametrize("name", ["g.parquet", "g.NPZ", "g.h5ad", "g.mat", "g.zarr", "g.h5.gz"])
def test_a_graph_is_not_saved_under_another_formats_suffix(tmp_path, name):
    graph = Graph(GRAPH.neighbors, GRAPH.distances, "knn", "cosine", None, "any", {})
    with pytest.raises(InputError, match=r"End the name in \.h5"):
        graph.save(tmp_path / name)
    assert not list(tmp_path.iterdir())
    for name in ("g.HDF5", "g.graph", "g.v1.2", "g"):
        graph.save(tmp_path / name)
        assert read_graph(tmp_path / name).format == "knngraph"
