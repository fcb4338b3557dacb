"""Work on each query's ranked lists."""

import numpy as np

from knngraph.backends.protocol import Candidates
from knngraph.data.arrays import Array


def choose_probes(ranked: Candidates, limits: Array | None, own: Array, count: int) -> Array:
    probes = ranked.ids[:, :count].copy()
    if limits is not None:
        probes[:, 1:][ranked.scores[:, 1:count] > limits[:, None]] = -1
    missing = (probes != own[:, None]).all(axis=1)
    probes[missing, -1] = own[missing]
    return probes


def find_ranks(ranked: Candidates, wanted: Array) -> tuple[Array, Array]:
    ranks = np.empty_like(ranked.ids)
    np.put_along_axis(ranks, ranked.ids, np.arange(ranks.shape[1], dtype=np.int32), axis=1)
    ranks = np.take_along_axis(ranks, wanted, axis=1)
    return ranks, np.take_along_axis(ranked.scores, ranks, axis=1)
