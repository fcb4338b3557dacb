"""A damaged file is refused or read, in little memory: it never crashes a parser of ours."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sample_files as files
from knngraph.errors import InputError
from knngraph.formats.table import read_graph, read_vectors

X = files.points(12, 3)
IDS, DISTANCES = files.true_neighbors(X, 4)
RAGGED = [row[: 1 + number % 4] for number, row in enumerate(IDS)]
CSR = {"data": DISTANCES.ravel(), "indices": IDS.ravel(), "indptr": np.arange(13) * 4}

SAMPLES = {
    "x.npy": (None, files.npy_bytes(X)),
    "x.fvecs": (None, files.vecs_bytes(X)),
    "x.fbin": (None, files.bin_bytes(X)),
    "g.npz": ("npz", files.npz_bytes(ids=IDS, distances=DISTANCES)),
    "packed.npz": ("npz", files.npz_bytes(np.savez_compressed, ids=IDS)),
    "csr.npz": ("csr", files.npz_bytes(format="csr", shape=(12, 12), **CSR)),
    "csc.npz": ("csr", files.npz_bytes(format="csc", shape=(12, 12), **CSR)),
    "g.ivecs": ("ivecs", files.vecs_bytes(RAGGED)),
    "g.ibin": ("ibin", files.bin_bytes(IDS, DISTANCES)),
    "hnswlib": ("hnswlib", files.hnswlib_bytes(IDS, X, 1, {3: [5], 5: [3]})),
    "diskann": ("diskann", files.diskann_bytes(RAGGED, 0)),
    "cagra": ("cagra", files.cagra_bytes(IDS, X, labels=np.arange(12))),
}
HEADERLESS = ("x.fvecs", "g.ivecs", "g.ibin")
"""Some prefixes of these files are whole files too."""

patches = st.sampled_from([b"\0" * 4, b"\xff" * 4, b"\xff\xff\xff\x7f", b"\xff" * 8, b"9" * 9])


def read_everything(path, format):
    if format is None:
        return [np.asarray(read_vectors(path).values)]
    graph = read_graph(path, format=format)
    if graph.lengths is not None:
        assert 0 <= graph.lengths.min() <= graph.lengths.max() <= graph.neighbors.shape[1]
    return [np.array(part) for part in (graph.neighbors, graph.distances, graph.vectors)]


@pytest.mark.parametrize("name", sorted(SAMPLES.keys() - HEADERLESS))
def test_a_truncated_file_is_refused(file_of, name):
    format, content = SAMPLES[name]
    read_everything(file_of(name, content), format)
    for size in sorted({*range(0, len(content), 13), len(content) - 4, len(content) - 1}):
        with pytest.raises(InputError):
            read_everything(file_of(name, content[:size]), format)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_corrupt_file_is_refused_or_read_in_little_memory(file_of, name):
    format, content = SAMPLES[name]
    read_everything(file_of(name, content), format)
    places = st.integers(0, 100) | st.integers(0, len(content))

    @settings(max_examples=80, derandomize=True, database=None, deadline=None)
    @given(st.lists(st.tuples(places, patches | st.binary(min_size=1, max_size=2)), max_size=3))
    def check(damage):
        damaged = bytearray(content)
        for at, patch in damage:
            damaged[at : at + len(patch)] = patch
        path = file_of(name, damaged)
        tracemalloc.start()
        try:
            read_everything(path, format)
        except InputError:
            pass
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        assert peak < 10_000_000

    check()
