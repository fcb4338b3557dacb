"""Trains the codebook of the product quantizer.

Residuals are scaled to length 1 before they are encoded, so one codebook serves data of any scale.
"""

import numpy as np

from knngraph.backends.protocol import CODEWORDS, Backend
from knngraph.data.arrays import Array, to_device
from knngraph.engine.centres import one_list

COLUMNS_PER_CODE = 2
"""Codes that cover more columns would not scan faster, because the scan decodes them first. They
would also need more candidates to be refined."""
TRAINING_ROWS, ROUNDS = 16 * CODEWORDS, 3
"""k-means converges quickly in two dimensions, and refining the candidates makes up for imperfect
codewords."""


def fit_codebook(backend: Backend, residuals: Array, subspaces: int | None) -> Array:
    """Runs k-means in every subspace at once. The first 256 residuals are the initial codewords."""
    xp, (count, d) = backend.xp, residuals.shape
    directions = xp.empty(residuals.shape, np.float32)
    backend.normalize(residuals, directions)

    subspaces = subspaces or -(-d // COLUMNS_PER_CODE)
    codebook = xp.zeros((subspaces, CODEWORDS, -(-d // subspaces)), np.float32)
    own_codes = np.repeat(np.arange(CODEWORDS, dtype=np.uint8)[:, None], subspaces, axis=1)
    backend.centre_codewords(directions[:CODEWORDS], to_device(own_codes, xp), codebook)
    origin = one_list(np.arange(count), xp.zeros((1, d), np.float32))
    for _ in range(ROUNDS):
        codes = backend.encode(directions, origin, codebook).codes
        backend.centre_codewords(directions, codes, codebook)
    return codebook
