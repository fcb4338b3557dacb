"""One pass over a set of vectors, for what every metric needs to know about them."""

from dataclasses import dataclass

import numpy as np

from knngraph.checks.blocks import CACHED_VALUES, each_block
from knngraph.data.arrays import Array, spans
from knngraph.errors import InputError


@dataclass(frozen=True)
class SurveyedVectors:
    x: Array
    lengths: Array
    duplicate_rows: int
    """How many rows equal an earlier one."""
    fits_float32: bool
    """Whether float32 holds every value exactly."""


def survey(x: Array, name: str = "the data") -> SurveyedVectors:
    """Refuses vectors that are not finite. `name` is what the message calls them."""
    n, dimensions = x.shape
    lengths, hashes = np.empty(n), np.empty(n, np.uint64)
    multipliers = np.random.default_rng(0).integers(2**64, size=dimensions, dtype=np.uint64) | 1
    is_narrow, fits_float32 = np.can_cast(x.dtype, np.float32), True

    def visit(rows: slice) -> None:
        nonlocal fits_float32
        block = np.add(x[rows], 0.0, dtype=np.float64, order="C")  # The sum turns -0 into 0.
        peaks = np.abs(block).max(axis=1)
        if not np.isfinite(peaks).all():
            row, column = np.argwhere(~np.isfinite(block))[0]
            raise InputError(
                f"{name} holds {block[row, column]} at row {rows.start + row}, column {column}, "
                "so it has no true neighbours. Replace or drop such values."
            )
        with np.errstate(over="ignore"):
            if fits_float32 and not is_narrow and (block.astype(np.float32) != block).any():
                fits_float32 = False
        bits = block.view(np.uint64).byteswap()  # A product carries only low bits upwards.
        hashes[rows] = (bits ^ (bits >> 32)) @ multipliers
        block /= np.where(peaks > 0, peaks, 1)[:, None]
        lengths[rows] = peaks * np.sqrt(np.einsum("ij,ij->i", block, block))

    each_block(visit, spans(n, CACHED_VALUES // dimensions))
    hashes.sort()
    return SurveyedVectors(
        x, lengths, int(np.count_nonzero(hashes[1:] == hashes[:-1])), fits_float32
    )
