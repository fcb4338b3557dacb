"""Small files in other libraries' formats, written from their layouts with none of our code."""

import io
import struct

import h5py
import numpy as np
from scipy.spatial.distance import cdist


def points(n=40, d=6):
    return np.random.default_rng(0).standard_normal((n, d), dtype="f4")


def true_neighbors(x, k, metric="euclidean"):
    distances = cdist(x, x, metric)
    np.fill_diagonal(distances, np.inf)
    ids = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return ids.astype("i4"), np.take_along_axis(distances, ids, 1).astype("f4")


def edge_lists(graph):
    """The edges of each row of a StoredGraph or a Layer."""
    rows = np.asarray(graph.neighbors).tolist()
    if graph.lengths is None:
        return rows
    return [row[:length] for row, length in zip(rows, graph.lengths, strict=True)]


def npy_bytes(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def npz_bytes(save=np.savez, **arrays):
    buffer = io.BytesIO()
    save(buffer, **arrays)
    return buffer.getvalue()


def hdf5_bytes(attrs=(), options=(), **arrays):
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        file.attrs.update(attrs)
        for name, array in arrays.items():
            file.create_dataset(name, data=array, **dict(options))
    return buffer.getvalue()


def vecs_bytes(rows):
    return b"".join(struct.pack("<i", len(row)) + row.tobytes() for row in rows)


def bin_bytes(*arrays, header="<II"):
    return struct.pack(header, *arrays[0].shape) + b"".join(each.tobytes() for each in arrays)


def diskann_bytes(rows, start, frozen=0):
    body = vecs_bytes(rows)
    return struct.pack("<QIIQ", 24 + len(body), max(map(len, rows)), start, frozen) + body


def cagra_bytes(ids, x=None, version=5, metric=0, labels=None):
    u32, flags = np.uint32, (x is not None) + 2 * (labels is not None)
    records = [np.int32(version), *[u32(2)] * (version == 6)]
    records += [u32(len(ids)), u32(6), u32(ids.shape[1]), np.int32(metric), ids.astype(u32)]
    records += [np.uint8(flags) if version == 4 else u32(flags)]
    if x is not None:
        records += [u32(2), u32(0), np.int64(len(x)), u32(x.shape[1]), u32(8), x]
    if labels is not None:
        records += [labels.astype(u32)]
    return b"<f4\0" + b"".join(map(npy_bytes, records)).replace(b"'<f2'", b"'<e2'")


def hnswlib_bytes(ids, x, top_level=0, upper=()):
    """`upper` gives some nodes their links in layer 1."""
    (n, width), half, upper = ids.shape, ids.shape[1] // 2, dict(upper)
    size = 4 + 4 * width + x[0].nbytes + 8
    fields = (0, n, n, size, size - 8, 4 + 4 * width, top_level, 3, half, width, half, 0.5, 200)
    parts = [struct.pack("<6QiI3QdQ", *fields)]
    for row in range(n):
        parts += [struct.pack(f"<I{width}I", width, *ids[row]), x[row].tobytes()]
        parts += [struct.pack("<Q", row)]
    for row in range(n):
        links = upper.get(row)
        words = [len(links), *links, *[0] * (half - len(links))] if links else []
        parts += [struct.pack(f"<I{len(words)}I", 4 * len(words), *words)]
    return b"".join(parts)


def write_virtual(path, shape, *parts, name="train"):
    """Each part is an index into the virtual dataset and the `h5py.VirtualSource` put there."""
    layout = h5py.VirtualLayout(shape, "f4")
    for index, source in parts:
        layout[index] = source
    with h5py.File(path, "a") as file:
        file.create_virtual_dataset(name, layout)
    return path


def write_links(path, **links):
    """Each link is the name of another file and of something in it."""
    with h5py.File(path, "a") as file:
        for name, target in links.items():
            file[name] = h5py.ExternalLink(*target)
    return path
