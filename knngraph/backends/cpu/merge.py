"""Merges two tables of candidates."""

import numpy as np

from knngraph.backends.cpu.keys import join_keys, split_keys
from knngraph.backends.protocol import Found


def merge(first: Found, second: Found) -> Found:
    keys = np.hstack([join_keys(*first), join_keys(*second)])
    keys.sort()
    merged = Found(np.empty_like(first.ids), np.empty_like(first.scores))
    split_keys(keys, *merged)
    return merged
