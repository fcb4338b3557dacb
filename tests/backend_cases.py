"""Inputs for the backends' tests, made on the host, and the float64 truth about them."""

from dataclasses import replace

import numpy as np

from knngraph.backends.protocol import CODEWORDS, Candidates, Codes, Lists
from knngraph.data.arrays import to_host

HOSTILE_IDS = [-1, 2**32 - 1, 2**32, 2**32 + 1, 2**63 - 1, -(2**63)]
"""Several of these narrow to a valid id. Tests add n itself."""


def pretend_card(monkeypatch, kilobytes, own_instructions):
    """Give the GPU at most this much shared memory, and perhaps only Ampere's instructions."""
    from knngraph.backends.gpu import kernels

    card = kernels.hardware()
    shared = min(kilobytes << 10, card.shared_per_block)
    card = replace(card, shared_per_block=shared, shared_per_multiprocessor=shared + 1024)
    if not own_instructions:
        card = replace(card, architecture=card.architecture.removesuffix("a"))
    monkeypatch.setattr(kernels, "_hardware_of", lambda device: card)


def clustered(sizes, d, dtype="f4", scale=1.0, offset=0.0, seed=0):
    """Shuffled rows around one centre for each size, and their lists."""
    rng = np.random.default_rng(seed)
    centres = 2 * rng.standard_normal((len(sizes), d))
    rows = rng.permutation(sum(sizes)).astype("i4")
    x = np.empty((len(rows), d))
    x[rows] = np.repeat(centres, sizes, 0) + rng.standard_normal(x.shape)
    x, centres = ((values * scale + offset).astype(dtype) for values in (x, centres))
    return x, Lists(centres, np.cumsum([0, *sizes], dtype="i8"), rows, max(sizes))


def owners(lists):
    """The list of each position."""
    return np.repeat(np.arange(len(lists)), np.diff(lists.starts))


def residuals(x, lists):
    return x[lists.rows].astype("f8") - lists.centres[owners(lists)]


def subspaces(d, m):
    return [slice(j * d // m, (j + 1) * d // m) for j in range(m)]


def random_codebook(d, m):
    codebook = np.zeros((m, CODEWORDS, -(-d // m)), "f4")
    rng = np.random.default_rng(1)
    for words, columns in zip(codebook, subspaces(d, m), strict=True):
        width = columns.stop - columns.start
        words[:, :width] = rng.standard_normal((CODEWORDS, width)) / d**0.5
    return codebook


def moved(backend, value):
    """An array, or the arrays of Candidates, Lists or Codes, on the backend's device."""
    if isinstance(value, Candidates):
        return Candidates(*map(backend.xp.asarray, value))
    if isinstance(value, Lists | Codes):
        return type(value)(*(moved(backend, field) for field in vars(value).values()))
    return backend.xp.asarray(value) if isinstance(value, np.ndarray) else value


def call(backend, operation, *arguments):
    """Run an operation on host arrays, and return its array or arrays to the host."""
    result = getattr(backend, operation)(*(moved(backend, value) for value in arguments))
    return tuple(map(to_host, result)) if isinstance(result, tuple) else to_host(result)


def make_packed(backend, kind, source, lists):
    return getattr(backend, kind)(moved(backend, source), moved(backend, lists))


def true_scores(queries, x, inner):
    x = x.astype("f8")
    return np.array([-(x @ q) if inner else np.linalg.norm(x - q, axis=1) for q in queries])


def all_scores(backend, queries, packed, lists, inner):
    """What `scan` gives every query against every row, as a queries x positions table."""
    probes = np.tile(np.arange(len(lists), dtype="i4"), (len(queries), 1))
    rows = np.arange(len(queries), dtype="i4")
    ids, scores = call(backend, "scan", queries, rows, packed, probes, len(lists.rows), inner)
    assert (np.sort(ids) == np.sort(lists.rows)).all()
    return np.take_along_axis(scores, np.argsort(ids), 1)[:, lists.rows].astype("f8")


def rounding_slack(queries, lists, lengths, truth, inner, coarse=3e-3):
    """What narrowed residuals and a float32 score may cost: in the squared distance, or the
    product. `coarse` is the error of the residuals' product, by default fp16's."""
    queries, centres = queries.astype("f8"), lists.centres.astype("f8")
    owner = owners(lists)
    radii = np.zeros(len(lists))
    np.maximum.at(radii, owner, lengths)
    if inner:
        reach = coarse * radii + 2e-5 * np.linalg.norm(centres, axis=1)
        return np.outer(np.linalg.norm(queries, axis=1), reach[owner])
    away = true_scores(queries, centres, False)
    by_list = coarse * away * radii + 2e-5 * radii**2
    return by_list[:, owner] + 2e-5 * truth**2 + 1.3e-3 * lengths**2


def distinct_ids(row, own, n):
    """{id: its first column} for the ids that count."""
    columns = {}
    for column, candidate in enumerate(row.tolist()):
        if 0 <= candidate < n and candidate != own:
            columns.setdefault(candidate, column)
    return columns


def padded(values, width, filler=-1):
    return [*values, *[filler] * width][:width]


MAGNITUDES = {
    "plain": {},
    "tiny": {"scale": 1e-25},
    "large": {"scale": 1e12},
    "offset": {"offset": 1e4},
    "float64 offset": {"dtype": "f8", "offset": 1e9},
    "float64 huge": {"dtype": "f8", "scale": 1e20},
}
