"""Chooses the margin of a search within a radius, without needing any real match.

A query probes each list whose centre is at most a *margin* farther away than its nearest centre.

Matches are often too rare for a sample to hold any. So each sampled row of the base is given a
*stand-in*: a made-up vector at exactly the radius, which is as hard to find as a match can be. The
stand-in lies along the difference between two rows nearby, because the borders between lists cut
across the directions in which the data varies.
"""

import math
from dataclasses import asdict

import numpy as np

from knngraph.backends.protocol import Candidates
from knngraph.data.arrays import Array, column, spans, to_device, to_host
from knngraph.engine.radius.params import RadiusParams
from knngraph.engine.radius.passes import probe_limits
from knngraph.engine.state import State
from knngraph.parts.store import Record

STRICTNESS = 3
"""The stand-ins may be missed only a third as often as the target allows. The verification often
sees too few matches to notice a small shortfall, so the calibration must not leave one."""
EXPECTED_MISSES, MOST_STAND_INS = 20, 200_000
"""The sample is large enough for the target to allow EXPECTED_MISSES missed stand-ins, because
fewer would not set the margin reliably. If that needs more than MOST_STAND_INS stand-ins, the
search is exact instead."""
LEAST_STAND_INS = 2000
NEARBY_LISTS = 4
"""A stand-in's direction comes from the rows of this many lists."""
RANKINGS = (32, True), (256, False), (1024, False)
"""The attempts to calibrate, in order. Each gives how many of its nearest lists a row ranks, and
whether it looks only in its own region. The next is tried if too many stand-ins lie in lists that
were not ranked."""
LEAST_RANKED, MOST_RANKED, RANKED_QUANTILE = 4, 32, 0.97
"""At first, each query of the search ranks as many lists as sufficed for RANKED_QUANTILE of the
sample, but no fewer than LEAST_RANKED and no more than MOST_RANKED."""
DESCRIBED_ROWS = 1000
"""This many sampled rows are enough to choose `ranked` and `is_dense`, which affect only the
speed."""
DENSE_SHARE = 0.03
"""The base counts as dense if over this share of its rows are within the radius of their centre. If
a row matches that share of a list of 1,000 rows, it has 30 matches, which nearly fill a scan's 32
places."""


def calibrate_margin(state: State, search: int, radius: float) -> Record:
    """The fields of `RadiusParams`. `search` numbers this search, to give it its own sample."""
    index, allowed = state.index, (1 - state.settings.recall) / STRICTNESS
    # If the radius exceeds every list's radius, a margin would skip hardly more lists than the
    # exact search does. So the search is exact.
    score = state.metric.score_at(radius)
    is_wide = score > to_host(index.rough_radii).max()
    if is_wide or allowed * MOST_STAND_INS < EXPECTED_MISSES:
        return asdict(RadiusParams(radius))

    size = max(math.ceil(EXPECTED_MISSES / allowed), LEAST_STAND_INS)
    rng = np.random.default_rng([state.settings.seed, search])
    for count, regional in RANKINGS:
        count = min(count, len(index.lists))
        batches = spans(size, state.base.batch_rows(6 * state.base.row_bytes + 32 * count))
        measured = [_gaps(state, b.stop - b.start, radius, count, regional, rng) for b in batches]
        gaps, scores = map(np.concatenate, zip(*measured, strict=True))
        if np.mean(~np.isfinite(gaps)) <= allowed / 2:
            margin = float(np.sort(gaps)[int((1 - allowed) * size)])
            probes = (scores <= probe_limits(scores[:, :1], margin)).sum(axis=1)
            needed = int(np.sort(probes)[int(RANKED_QUANTILE * len(probes))]) + 1
            ranked = min(max(needed, LEAST_RANKED), MOST_RANKED)
            is_dense = bool(np.mean(scores[:, 0] <= score) > DENSE_SHARE)
            return asdict(RadiusParams(radius, margin, ranked, regional, is_dense))
    return asdict(RadiusParams(radius))


def _gaps(
    state: State, size: int, radius: float, count: int, regional: bool, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Samples `size` rows, and makes a stand-in for each.

    Returns, on the host, the smallest margin that finds each stand-in, and the distances from
    the first DESCRIBED_ROWS sampled rows to their nearest centres.
    """
    index, take = state.index, state.base.backend.take
    table, own = index.centre_table(state.queries, regional), state.xp.arange(size, dtype=np.int32)
    rows = take(
        index.lists.rows, to_device(rng.integers(len(index.lists.rows), size=size), state.xp)
    )
    vectors = take(state.base.x, rows)
    of_rows = table.nearest(vectors, own, count)
    nearby = to_host(of_rows.ids[:, :NEARBY_LISTS])
    of_stand_ins = table.nearest(_stand_ins(state, vectors, nearby, radius, rng), own, count)

    gaps = _gap_to(state, of_stand_ins, take(index.labels, rows))
    if state.skip_self:  # A pair is found if either of its rows probes the other's list.
        gaps = np.minimum(gaps, _gap_to(state, of_rows, column(of_stand_ins.ids, 0)))
    return gaps, to_host(of_rows.scores[:DESCRIBED_ROWS, :MOST_RANKED])


def _stand_ins(
    state: State, vectors: Array, nearby: Array, radius: float, rng: np.random.Generator
) -> Array:
    index, take = state.index, state.base.backend.take
    lists = np.take_along_axis(nearby, rng.integers(nearby.shape[1], size=(len(nearby), 2)), 1).T
    offsets = (rng.random(lists.shape) * index.sizes[lists]).astype(np.int64)
    positions = to_device(np.cumsum(index.sizes)[lists] - 1 - offsets, state.xp)
    first, second = (take(state.base.x, rows) for rows in take(index.lists.rows, positions))
    directions = _unit(state, first - second)
    if not state.metric.unit_rows:
        return vectors + state.metric.score_at(radius) * directions
    cosine = 1 - radius
    return _unit(state, cosine * vectors + math.sqrt(1 - cosine**2) * directions)


def _unit(state: State, x: Array) -> Array:
    out = state.xp.empty_like(x)
    state.backend.normalize(x, out)
    return out


def _gap_to(state: State, ranked: Candidates, lists: Array) -> Array:
    """How much farther the centre of `lists[i]` is from query i than its nearest centre is.

    The gap is infinite if that list is not in `ranked`.
    """
    ranks, scores = (to_host(t)[:, 0] for t in state.backend.find_ranks(ranked, lists[:, None]))
    with np.errstate(invalid="ignore"):
        gaps = scores - to_host(column(ranked.scores, 0))
    return np.where(ranks < ranked.ids.shape[1], gaps, np.inf)
