"""Passes one stream of random numbers through a job's steps, even if they run on other machines."""

from typing import Any

import numpy as np

from knngraph.data.arrays import Array

RandomState = dict[str, Any]
"""A generator's state. A step receives one, and records the state in which it left the
generator."""


def first_state(seed: int) -> RandomState:
    return state_of(np.random.default_rng(seed))


def state_of(rng: np.random.Generator) -> RandomState:
    return dict(rng.bit_generator.state)


def generator_at(state: RandomState) -> np.random.Generator:
    rng = np.random.default_rng(0)
    rng.bit_generator.state = state
    return rng


def spread_sample(total: int, size: int, rng: np.random.Generator) -> Array:
    """`size` ascending numbers below `total`: one at random from each of `size` equal intervals."""
    if size == total:
        return np.arange(size, dtype=np.int32)
    stretch = total // size  # A few intervals are longer by one. Their last number is never drawn.
    starts = (np.arange(size) * (total / size)).astype(np.int32)
    return starts + rng.integers(stretch, size=size, dtype=np.int32)
