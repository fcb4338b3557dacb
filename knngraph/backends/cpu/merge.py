"""Merges two tables of candidates."""

import numpy as np

from knngraph.backends.cpu.keys import join_keys, split_keys
from knngraph.backends.protocol import Candidates


def merge(first: Candidates, second: Candidates) -> Candidates:
    keys = np.hstack([join_keys(*first), join_keys(*second)])
    keys.sort()
    merged = Candidates(np.empty_like(first.ids), np.empty_like(first.scores))
    split_keys(keys, *merged)
    return merged
