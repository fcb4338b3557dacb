"""Ranks the queries by how likely it is that the search missed their neighbours.

A high mean recall can hide a few rows that got none of their neighbours. Those rows mostly belong
to no cluster, and two *scores* reveal them:

- The distance to the k-th neighbour that was found. It is high for rows far from all others.
- That same distance divided by the query's *horizon*, which is its distance to the nearest centre
  that it could not probe. The neighbours of a row inside a cluster are much nearer than its
  horizon. So this score is high for rows between clusters, whatever the scale of the clusters.

The queries are ranked by each score, and a query is as hard as the higher of its two ranks. Only
ranks are used, so neither score needs a threshold.
"""

from dataclasses import dataclass

import numpy as np

from knngraph.data.arrays import Array, to_host
from knngraph.engine.state import State

PILOT_ROWS = 1 << 15
"""The ranking is made from about this many queries, the *pilot* sample. That is enough to show a
kind of row that is as rare as one in a thousand."""
HARD_SHARE, OCTAVES = 1 / 8, 7
"""The tuning sample is drawn from the hardest HARD_SHARE of the queries. It takes about equally
many rows from the easier half of those, from the next quarter, and so on, OCTAVES times. A kind of
row that is more common than HARD_SHARE already shows in the calibration's sample."""
HARDEST_SHARE, LEAST_HARDEST = 1 / 100, 100
"""`hardest_recall` describes this share of the rows, and usually at least this many rows."""
WINDOW = 40
"""The recall is averaged over windows of this many sampled rows, adjacent in the ranking."""


def count_hardest(rows: int) -> int:
    return min(max(int(HARDEST_SHARE * rows), LEAST_HARDEST), rows // 4 + 1)


def scores_of(state: State, rows: Array) -> tuple[Array, Array]:
    last, horizons = (state.stored("search", name, rows)[:, 0] for name in ("last", "horizons"))
    with np.errstate(over="ignore", invalid="ignore"):
        if not state.metric.inner:
            return last, state.metric.scores(last) / (horizons + 2.0**-126)
        # Inner products can be negative, so the second score is a difference and not a ratio.
        # Products also grow with the query's length, so both scores are divided by it.
        lengths = state.backend.take(state.queries.lengths, rows) + 2.0**-126
        return last / lengths, (last - horizons) / lengths


@dataclass(frozen=True)
class Ranking:
    """The hardest queries of the pilot sample, hardest first, as NumPy arrays.

    A *place* is an index into `rows`.
    """

    rows: Array
    thresholds: Array
    """For each place, the value of each of the two scores at the rank of that place's row."""
    hardest: int
    """How many of the first `rows` make up the HARDEST_SHARE of the pilot sample."""
    step: int
    """The pilot sample holds one in this many of the queries."""

    @classmethod
    def of(cls, state: State, queries: Array, rng: np.random.Generator) -> "Ranking":
        step = max(round(len(queries) / PILOT_ROWS), 1)
        pilot = queries[int(rng.integers(step)) :: step].copy()
        hardest = count_hardest(len(pilot))
        count = max(int(HARD_SHARE * len(pilot)), hardest)
        tops, values = zip(
            *(_highest(to_host(s), count) for s in scores_of(state, pilot)), strict=True
        )
        # Interleave the two rankings, and keep only the first appearance of each row.
        named = np.stack(tops, axis=1).ravel()
        turns, first_turns = np.arange(len(named)), np.full(len(pilot), len(named))
        np.minimum.at(first_turns, named, turns)
        turns = turns[first_turns[named] == turns]
        thresholds = np.stack(values, axis=1)[turns // 2]
        return cls(to_host(pilot)[named[turns]], thresholds, hardest, step)

    def marks(self, scores: tuple[Array, Array], cut: int) -> Array:
        """A mask of the queries whose `scores` would put them before the place `cut`."""
        first, second = self.thresholds[cut - 1].tolist()
        return (scores[0] >= first) | (scores[1] >= second)

    def draw_hardest(self, size: int, taken: Array, rng: np.random.Generator) -> Array:
        """The places of a uniform sample of at most half of the hardest rows.

        Rows that are in `taken` are drawn only if the others do not suffice.
        """
        shuffled = rng.permutation(self.hardest)
        free_first = shuffled[np.argsort(self._is_among(taken)[shuffled], kind="stable")]
        return free_first[: min(size, -(-self.hardest // 2))]

    def draw_hard(self, size: int, taken: Array) -> Array:
        """At most `size` places in ascending order, denser among the harder rows. No row in `taken`
        is drawn."""
        free, steps = np.flatnonzero(~self._is_among(taken)), np.arange(size)
        spread = (2 ** (OCTAVES * (steps + 0.5) / size) - 1) / (2**OCTAVES - 1)
        places = np.maximum((spread * len(free)).astype(np.int64), steps)
        return free[places[places < len(free)]]

    def _is_among(self, rows: Array) -> Array:
        """A mask of the places whose row is one of `rows`."""
        # The table takes a byte for each query, and is five times quicker than NumPy's default.
        return np.isin(self.rows, rows, kind="table")


def _highest(scores: Array, count: int) -> tuple[Array, Array]:
    """The indices and values of the `count` highest float32 scores, highest first.

    NaN counts as lowest, and ties go by index.
    """
    scores = np.fmax(scores, -np.inf)
    top = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    # Sorting (score, index) as one integer is several times quicker than a stable argsort. The bits
    # of a float sort like the float once a negative one's magnitude is inverted.
    bits = (0 - scores[top]).view(np.int32).astype(np.int64)  # Unlike negation, this gives no -0.
    keys = np.where(bits < 0, bits ^ 0x7FFFFFFF, bits) << 32 | top
    top = np.sort(keys)[:count] & 0xFFFFFFFF
    return top, scores[top]


def find_cut(places: Array, recalls: Array, least: float) -> int:
    """The place just after the last window whose mean recall is below `least`, or 0 if none is."""
    if not (window := min(WINDOW, len(places))):
        return 0
    is_low = np.convolve(recalls, np.ones(window), "valid") < least * window
    return int(places[window - 1 :][is_low].max(initial=-1)) + 1
