"""Step 3: trains the product quantizer's codebooks and codes every residual.

Residuals are coded at length 1, so one codebook serves lists and rows of any scale.
"""

import numpy as np

from knngraph.arrays import Array
from knngraph.backends.protocol import CODEWORDS, Codes
from knngraph.stages.centres import one_list
from knngraph.stages.partition import Partition
from knngraph.stages.space import Space

COLUMNS_PER_CODE = 2
TRAINING_ROWS = 16 * CODEWORDS
ROUNDS = 3
GRID = 2.0**24
"""Sums of values on this grid are exact in float64, so their order does not matter."""


def quantize(
    space: Space, partition: Partition, subspaces: int | None, rng: np.random.Generator
) -> Codes:
    codebook = train_codebook(space, partition, subspaces, rng, TRAINING_ROWS)
    return space.backend.encode(space.x, partition.lists, codebook)


def train_codebook(
    space: Space, partition: Partition, subspaces: int | None, rng: np.random.Generator, rows: int
) -> Array:
    xp, (n, d) = space.xp, space.x.shape
    sample = xp.asarray(rng.choice(n, min(n, rows), replace=False))
    residuals = space.x[sample] - partition.lists.centres[partition.labels[sample]]
    residuals = residuals.astype(np.float64)
    lengths = xp.sqrt((residuals * residuals).sum(axis=1, keepdims=True))
    directions = xp.rint(residuals * (GRID / xp.maximum(lengths, 1e-150))) / GRID
    return _train(space, directions, subspaces or -(-d // COLUMNS_PER_CODE))


def _train(space: Space, directions: Array, subspaces: int) -> Array:
    """Lloyd's rounds in every subspace at once, started from the first rows."""
    xp, (count, d) = space.xp, directions.shape
    edges, width = np.arange(subspaces + 1) * d // subspaces, -(-d // subspaces)
    owners = np.repeat(np.arange(subspaces), np.diff(edges))
    # Where each column's value for codeword 0 lies in the flattened codebook.
    cells = xp.asarray(owners * CODEWORDS * width + np.arange(d) - edges[owners])
    owners = xp.asarray(owners)

    codebook = xp.zeros((subspaces, CODEWORDS, width), np.float32)
    flat = codebook.reshape(-1)
    flat[cells + width * xp.arange(CODEWORDS)[:, None]] = directions[:CODEWORDS]
    narrow, origin = (
        directions.astype(np.float32),
        one_list(np.arange(count), xp.zeros((1, d), np.float32)),
    )
    for _ in range(ROUNDS):
        codes = space.backend.encode(narrow, origin, codebook).codes
        chosen = (cells + xp.take(codes, owners, axis=1) * np.int64(width)).ravel()
        sums, members = xp.zeros((2, len(flat)))
        xp.add.at(sums, chosen, directions.ravel())
        xp.add.at(members, chosen, 1.0)
        flat[:] = xp.where(members > 0, sums / xp.maximum(members, 1), flat)
    return codebook
