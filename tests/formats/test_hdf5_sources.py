"""Virtual datasets, external links and external storage, whose values lie in other files."""

import os
import resource
from pathlib import Path

import h5py
import numpy as np
import pytest
from h5py import VirtualSource
from h5py.h5s import UNLIMITED

from knngraph.data.inputs import open_dataset
from knngraph.errors import InputError
from knngraph.formats.output import check_output
from knngraph.formats.table import read_graph, read_vectors
from knngraph.progress import Progress
from sample_files import hdf5_bytes, points, true_neighbors, write_links, write_virtual

X = points(40, 6)
HALF = (20, 6)
TOP, BOTTOM = np.s_[:20], np.s_[20:]


@pytest.fixture(autouse=True)
def halves(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.h5").write_bytes(hdf5_bytes(x=X[TOP]))
    Path("b.h5").write_bytes(hdf5_bytes(x=X[BOTTOM]))


def joined(path="view.h5", second="b.h5", places=(TOP, BOTTOM), name="x"):
    sources = VirtualSource(os.path.abspath("a.h5"), "x", HALF), VirtualSource(second, name, HALF)
    return write_virtual(path, X.shape, *zip(places, sources, strict=False))


def assert_reads(path, expected, files):
    dataset = read_vectors(path)
    np.testing.assert_array_equal(dataset.values, expected)
    np.testing.assert_array_equal(dataset.values[np.array([9, 2])], expected[[9, 2]])
    assert {file.resolve() for file in dataset.files} == {Path(f).resolve() for f in (path, *files)}
    for file in files:
        with pytest.raises(InputError, match=f"also an input, since {path} reads from it"):
            check_output(Path(file), Path(path))


def assert_refused(path, cause):
    with pytest.raises(InputError, match=cause):
        read_vectors(path)


def test_a_virtual_dataset_needs_every_source():
    assert_reads(joined(), X, ["a.h5", "b.h5"])
    os.remove("b.h5")
    assert_refused("view.h5", r"b\.h5, which does not exist")
    with pytest.raises(InputError, match=r"b\.h5, which does not exist"):
        open_dataset(h5py.File("view.h5")["train"], None, Progress())


def test_a_file_that_no_input_reads_from_may_be_replaced():
    Path("old.h5").write_bytes(hdf5_bytes(x=X))
    assert check_output(Path("old.h5"), Path(joined()), Path("absent.h5"), None) is None


def test_the_sources_after_a_missing_one_are_still_protected():
    joined()
    os.remove("a.h5")
    with pytest.raises(InputError, match="also an input"):
        check_output(Path("b.h5"), Path("view.h5"))


def test_sources_may_be_interleaved():
    expected = np.stack([X[TOP], X[BOTTOM]], axis=1).reshape(X.shape)
    assert_reads(joined(places=(np.s_[::2], np.s_[1::2])), expected, ["a.h5", "b.h5"])


def test_a_source_may_be_chosen_rows_of_the_same_file():
    rows = [0, 1, 2, 3, 4, 5, 7, 8, 11, 19]
    write_virtual("a.h5", (10, 6), (np.s_[:], VirtualSource(".", "x", HALF)[rows]))
    assert_reads("a.h5", X[rows], [])


@pytest.mark.parametrize("places", [(TOP,), (TOP, np.s_[10:30]), (np.s_[::2],)])
def test_a_partly_unmapped_dataset_is_refused(places):
    assert_refused(joined(places=places), r"no source for (120|60) of its values")


def test_a_source_without_its_dataset_is_refused():
    assert_refused(joined(name="y"), r"b\.h5 has nothing named 'y'")


def test_a_source_that_is_not_hdf5_is_refused():
    Path("b.h5").write_text("text")
    assert_refused(joined(), r"b\.h5, which cannot be opened")


@pytest.mark.parametrize("selection", [np.s_[...], np.s_[0:20, 0:6]])
def test_a_source_that_is_too_short_is_refused(selection):
    Path("b.h5").write_bytes(hdf5_bytes(x=X[:15]))
    write_virtual("view.h5", HALF, (np.s_[:], VirtualSource("b.h5", "x", HALF)[selection]))
    assert_refused("view.h5", r"past the end of /x in .*b\.h5")


def test_only_the_mapped_part_of_a_source_must_be_written():
    with h5py.File("growing.h5", "w") as file:
        file.create_dataset("x", (100, 6), "f4", chunks=(10, 3))[:40] = X
    source = VirtualSource("growing.h5", "x", (100, 6))
    write_virtual("done.h5", (35, 6), (np.s_[:], source[5:40]))
    write_virtual("early.h5", (36, 6), (np.s_[:], source[5:41]))
    assert_reads("done.h5", X[5:], ["growing.h5"])
    assert_refused("early.h5", r"growing\.h5.* was never written")


def test_virtual_datasets_nest():
    inner = VirtualSource(joined("inner.h5"), "train", X.shape)
    write_virtual("view.h5", X.shape, (np.s_[:], inner))
    write_virtual("top.h5", HALF, (np.s_[:], inner[TOP]))
    assert_reads("view.h5", X, ["inner.h5", "a.h5", "b.h5"])
    os.remove("b.h5")
    assert_refused("view.h5", r"b\.h5, which does not exist")
    assert_reads("top.h5", X[TOP], ["inner.h5", "a.h5"])


def test_a_dataset_made_from_itself_is_refused():
    write_virtual("view.h5", HALF, (np.s_[:], VirtualSource(".", "train", HALF)))
    assert_refused("view.h5", "made from itself")


def write_unlimited(*mappings):
    """Each mapping is a file, its selection, and the start, stride and block of its rows."""
    plan = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    space = h5py.h5s.create_simple((0, 6), (UNLIMITED, 6))
    for name, source, start, stride, block in mappings:
        space.select_hyperslab((start, 0), (UNLIMITED, 1), (stride, 1), (block, 6))
        plan.set_virtual(space, name, b"x", source)
    with h5py.File("view.h5", "w") as file:
        h5py.h5d.create(file.id, b"train", h5py.h5t.NATIVE_FLOAT, space, plan)


def test_a_numbered_series_of_files_may_have_no_gap():
    for number in range(4):
        Path(f"part-{number}.h5").write_bytes(hdf5_bytes(x=X[10 * number :][:10]))
    write_unlimited((b"part-%b.h5", h5py.h5s.create_simple((10, 6)), 0, 10, 10))
    assert_reads("view.h5", X, [f"part-{number}.h5" for number in range(4)])
    os.remove("part-2.h5")
    assert_refused("view.h5", r"part-2\.h5, which does not exist")


def test_growing_sources_must_be_equally_long():
    growing = h5py.h5s.create_simple((0, 6), (UNLIMITED, 6))
    growing.select_hyperslab((0, 0), (1, 1), (1, 1), (UNLIMITED, 6))
    write_unlimited((b"a.h5", growing, 0, 2, 1), (b"b.h5", growing, 1, 2, 1))
    assert_reads("view.h5", np.hstack([X[TOP], X[BOTTOM]]).reshape(X.shape), ["a.h5", "b.h5"])
    Path("b.h5").write_bytes(hdf5_bytes(x=X[:15]))
    assert_refused("view.h5", r"past the end of /x in .*b\.h5")


@pytest.mark.parametrize("written", ["c.h5", "/no/such/folder/c.h5"])
@pytest.mark.parametrize("kind", ["virtual", "link"])
def test_a_source_is_found_where_hdf5_finds_it(monkeypatch, kind, written):
    places = ["listed", "links", ".", "real"]  # in the order in which HDF5 searches
    for number, place in enumerate(places):
        Path(place).mkdir(exist_ok=True)
        Path(place, "c.h5").write_bytes(hdf5_bytes(x=X + number))
    if kind == "virtual":
        write_virtual("real/view.h5", X.shape, (np.s_[:], VirtualSource(written, "x", X.shape)))
    else:
        write_links("real/view.h5", train=(written, "x"))
    Path("links/view.h5").symlink_to("../real/view.h5")
    variable = "HDF5_VDS_PREFIX" if kind == "virtual" else "HDF5_EXT_PREFIX"
    monkeypatch.setenv(variable, os.pathsep.join(["nowhere", "listed"]))
    for number, place in enumerate(places):
        np.testing.assert_array_equal(h5py.File("links/view.h5")["train"], X + number)
        assert_reads("links/view.h5", X + number, [f"{place}/c.h5"])
        os.remove(f"{place}/c.h5")
    assert_refused("links/view.h5", r"c\.h5, which does not exist")


def test_more_sources_than_can_be_open_at_once_are_refused():
    for row in range(40):
        Path(f"{row}.h5").write_bytes(hdf5_bytes(x=X[row]))
    write_virtual(
        "view.h5", X.shape, *((r, VirtualSource(f"{r}.h5", "x", (6,))) for r in range(40))
    )
    np.testing.assert_array_equal(read_vectors("view.h5").values, X)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with open("a.h5") as lowest_free:
        resource.setrlimit(resource.RLIMIT_NOFILE, (lowest_free.fileno() + 20, limits[1]))
    try:
        assert_refused("view.h5", "Too many open files")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_external_storage_needs_all_its_bytes():
    X[TOP].tofile("top.raw")
    Path("bottom.raw").write_bytes(bytes(16) + X[BOTTOM].tobytes())
    storage = [("top.raw", 0, X[TOP].nbytes), ("bottom.raw", 16, h5py.h5f.UNLIMITED)]
    with h5py.File("view.h5", "w") as file:
        file.create_dataset("train", X.shape, "f4", external=storage)
    assert_reads("view.h5", X, ["top.raw", "bottom.raw"])
    os.truncate("bottom.raw", 400)
    assert_refused("view.h5", r"496 bytes of .*bottom\.raw, which has 400")
    os.remove("top.raw")
    assert_refused("view.h5", r"top\.raw, which does not exist")


def test_a_chain_of_links_is_followed_to_its_end():
    write_links("middle.h5", folder=(joined("inner.h5"), "/"))
    write_links("view.h5", train=("middle.h5", "folder/train"))
    assert_reads("view.h5", X, ["middle.h5", "inner.h5", "a.h5", "b.h5"])
    assert_reads("middle.h5", X, ["inner.h5", "a.h5", "b.h5"])
    os.remove("inner.h5")
    assert_refused("view.h5", r"inner\.h5, which does not exist")


@pytest.mark.parametrize("name", ["train", "vectors"])
def test_another_matrix_never_stands_in_for_a_dangling_link(name):
    write_links("a.h5", **{name: ("gone.h5", "x")})
    assert_refused("a.h5", r"gone\.h5, which does not exist")
    np.testing.assert_array_equal(read_vectors("a.h5", "x").values, X[TOP])


def test_links_in_a_circle_end():
    write_links("a.h5", up=("b.h5", "/"))
    write_links("b.h5", up=("a.h5", "/"))
    assert_reads("a.h5", X[TOP], [])
    assert_refused(write_links("view.h5", train=("view.h5", "train")), "in a circle")


@pytest.mark.parametrize("lost", ["neighbors", "distances"])
def test_a_graph_with_a_dangling_link_is_refused(lost):
    arrays = dict(zip(["neighbors", "distances"], true_neighbors(X, 4), strict=True))
    arrays["other"] = arrays["neighbors"]
    del arrays[lost]
    Path("g.h5").write_bytes(hdf5_bytes(**arrays))
    with pytest.raises(InputError, match=r"gone\.h5, which does not exist"):
        read_graph(write_links("g.h5", **{lost: ("gone.h5", "x")}))
