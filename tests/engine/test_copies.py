import numpy as np

from knngraph.data.arrays import to_host
from knngraph.data.metrics import EUCLIDEAN
from knngraph.engine.copies import find_copies
from knngraph.engine.space import Space


def test_rows_that_share_only_a_hash_are_not_copies(backend):
    x = np.arange(30, dtype="f4")[:, None] % 10 * np.ones(3, "f4")
    space = Space(backend, backend.xp.asarray(x), EUCLIDEAN)
    copies = find_copies(space, backend.xp.zeros(30, "i8"), allowed=1, least_kept=1)
    assert to_host(copies.surplus).tolist() == [10, 20]
    assert to_host(copies.originals).tolist() == [0, 0]
