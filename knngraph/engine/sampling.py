"""Which queries are calibrated together, and how large their samples are.

Ordinary and outlying queries are separate *strata*. Each is calibrated, searched and verified
alone, so that the many cannot hide a failure on the few.
"""

import math
from dataclasses import dataclass, replace

from knngraph.settings import Settings

ORDINARY, OUTLYING, COPIES = range(3)
"""The strata, in the order of the queue. Surplus copies take their originals' answers."""

LEAST_SAMPLE, LEAST_OUTLYING_SAMPLE, MOST_SAMPLE = 600, 300, 4000
ROWS_PER_SAMPLED_ROW = 600
"""A larger sample allows a smaller safety margin, and so a shorter search. But each sampled row is
solved exactly, and at this rate the samples stay a small part of the work."""
LEAST_EXPECTED_MISSES = 10
"""A sample needs this many rows' worth of misses at the target, or its interval is too wide ever
to confirm the target."""
MOST_VERIFICATIONS = 4
"""If this many ever wider searches have missed the target, the stratum is searched exactly."""
OUTLYING_STRICTNESS = 3
"""Outlying rows are of many kinds, so they may miss only a third as much as the target allows.
Even if all their misses fall on one third of them, that third then meets the target."""


@dataclass(frozen=True)
class Sampling:
    settings: Settings
    """With the stratum's own target."""
    is_tuned: bool
    """The user's flags fix part of the search, so it may not turn exact to reach the target."""
    size: int
    verifications: int
    """How many samples there are besides the one for tuning. With none, the search is exact."""


def least_size_for(recall: float) -> int:
    return math.ceil(LEAST_EXPECTED_MISSES / max(1 - recall, 1e-9))


def plan_sampling(
    settings: Settings, stratum: int, rows: int, is_coded: bool, most: int = MOST_SAMPLE
) -> Sampling:
    """For a stratum of `rows` queries."""
    is_tuned = settings.n_probes is not None or settings.refine_ratio is not None
    is_strict = stratum == OUTLYING and not is_tuned
    if is_strict:
        stricter = 1 - (1 - settings.recall) / OUTLYING_STRICTNESS
        settings = replace(settings, recall=stricter, pq_dim=None)
    is_tuned |= settings.pq_dim is not None and is_coded
    least = LEAST_OUTLYING_SAMPLE if stratum == OUTLYING else LEAST_SAMPLE
    size = max(least, min(rows // ROWS_PER_SAMPLED_ROW, most), least_size_for(settings.recall))
    if is_tuned:
        size = min(size, rows // 2, most)
    # The samples are solved exactly, so there is little to save on a stratum that they cover.
    is_worthwhile = 0 < (4 if is_strict else 2) * size <= rows
    verifications = min(rows // size - 1, MOST_VERIFICATIONS) if is_worthwhile else 0
    return Sampling(settings, is_tuned, size, verifications)
