"""Step 3: trains the product quantizer's codebooks and codes every residual.

Residuals are coded at length 1, so one codebook serves lists and rows of any scale.
"""

import numpy as np

from knngraph.backends.protocol import CODEWORDS, Codes
from knngraph.data.arrays import Array, to_device
from knngraph.engine.centres import one_list
from knngraph.engine.partition import Partition
from knngraph.engine.space import Space

COLUMNS_PER_CODE = 2
TRAINING_ROWS = 16 * CODEWORDS
ROUNDS = 3


def quantize(
    space: Space, partition: Partition, subspaces: int | None, rng: np.random.Generator
) -> Codes:
    codebook = train_codebook(space, partition, subspaces, rng, TRAINING_ROWS)
    return space.backend.encode(space.x, partition.lists, codebook)


def train_codebook(
    space: Space, partition: Partition, subspaces: int | None, rng: np.random.Generator, rows: int
) -> Array:
    """Lloyd's rounds in every subspace at once, started from the first rows of a sample."""
    backend, xp, (n, d) = space.backend, space.xp, space.x.shape
    sample = to_device(rng.choice(n, min(n, rows), replace=False).astype(np.int32), xp)
    centres = backend.take(partition.lists.centres, backend.take(partition.labels, sample))
    residuals = backend.take(space.x, sample) - centres
    directions = xp.empty(residuals.shape, np.float32)
    backend.normalize(residuals, backend.survey(residuals)[0], directions)

    subspaces = subspaces or -(-d // COLUMNS_PER_CODE)
    codebook = xp.zeros((subspaces, CODEWORDS, -(-d // subspaces)), np.float32)
    own_codes = np.repeat(np.arange(CODEWORDS, dtype=np.uint8)[:, None], subspaces, axis=1)
    backend.centre_codewords(directions[:CODEWORDS], to_device(own_codes, xp), codebook)
    origin = one_list(np.arange(len(sample)), xp.zeros((1, d), np.float32))
    for _ in range(ROUNDS):
        codes = backend.encode(directions, origin, codebook).codes
        backend.centre_codewords(directions, codes, codebook)
    return codebook
