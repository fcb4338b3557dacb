"""A cheap name for a dataset, by which an audit notices a graph built from other data."""

import hashlib

import numpy as np

from knngraph.data.arrays import Array, to_host

SCHEME = "rows64-sha256"
SAMPLED_ROWS = 64


def fingerprint(x: Array) -> str:
    """Hash the shape and evenly spaced rows as float32, whatever their type, layout or device.

    Graph files store the result, so any change to the recipe needs a new `SCHEME`.
    """
    step = max(1, -(-len(x) // SAMPLED_ROWS))
    with np.errstate(over="ignore"):
        sample = to_host(x[::step]).astype("<f4")
    digest = hashlib.sha256(np.array(x.shape, "<u8").tobytes() + sample.tobytes())
    return f"{SCHEME}:{digest.hexdigest()[:32]}"
