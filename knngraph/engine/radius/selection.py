"""Applies the rule of `dedup`: a row is dropped if an earlier row that was kept matches it.

A *crowded* row has too many matches for the first scan (see `search.py`). Only the matches of kept
rows decide anything, so most crowded rows never need a full search. The work goes in rounds:

- Apply the rule to the matches that are known so far.
- A crowded row is *pending* if it would be kept but has had no full search. Search pending rows in
  full. Their matches may drop other rows.
- Repeat until no row is pending.

A group of a million near-duplicates then costs about a million matches, and not a million squared.

A row's *rank* is its place in the order in which `dedup` takes the rows. Throughout, a row stands
for its group of identical rows, and has the lowest rank in that group.
"""

import itertools
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from knngraph.data.arrays import Array, count_true, spans, to_device, to_host
from knngraph.engine.radius.matches import CopyGroups, Matches
from knngraph.engine.radius.params import RadiusParams
from knngraph.engine.radius.search import Crowded
from knngraph.engine.radius.steps import matches_of
from knngraph.engine.state import State

LEAST_WINDOW, MOST_WINDOW, WINDOW_PAIRS = 16, 512, 1 << 16
"""Before any full search, each pending row is compared with a window of the pending rows that are
next to it in list order. The width is chosen to give about WINDOW_PAIRS comparisons in all, but
stays between LEAST_WINDOW and MOST_WINDOW."""
WORTH_REPEATING = 0.75
"""The window comparisons are repeated while each pass leaves at most this share of its rows."""
GUESSING_ROUNDS, CHAIN_GROWTH, MOST_CHAIN_MATCHES = 3, 4, 1 << 23
"""In a chain of matches, such as the frames of a slow video, each kept row depends on the one
before, so a round would settle only one kept row. After GUESSING_ROUNDS rounds, a round may
therefore also search the earliest unsettled rows, pending or not. Their number grows by
CHAIN_GROWTH each round, until they have about MOST_CHAIN_MATCHES matches."""
ROUND_MATCHES, SORTED_MATCH_SHARE = 20_000, 0.3
"""The cost of a round, in units of finding one match: ROUND_MATCHES, plus SORTED_MATCH_SHARE for
each known match that the round sorts."""
EXACT_ROWS = 256
"""If a round searches at most this many rows, it searches them exactly. That finds the whole of a
group of near-duplicates, even if the group spans many lists."""


def select(
    state: State, found: Matches, crowded: Crowded, ranks: Array, params: RadiusParams
) -> tuple[Array, Matches]:
    """Returns a mask of the kept rows, and their matches, with each pair's earlier row first."""
    from knngraph.backends.cpu.keep_in_order import keep_in_order  # This is slow to import.

    known, searched = _in_order([found], ranks), Matches.joined([])
    is_searched, matches_a_row = np.zeros(len(ranks), np.bool_), 1.0
    count, settled = 0, 0
    for turn in itertools.count():
        matches = _in_order([known, searched], ranks) if turn else known
        keep = keep_in_order(len(ranks), matches.rows, matches.neighbors)
        pending = np.flatnonzero((keep & ~is_searched).take(crowded.rows))
        if not len(pending):
            break
        # A match between two dropped rows decides nothing, and would only take memory.
        is_searched &= keep
        searched = searched.at(keep[searched.rows] | keep[searched.neighbors])
        rows = _without_near_rows(state, _without_hinted(crowded, pending, ranks), ranks, params)
        first_pending = ranks[crowded.rows[pending]].min()
        before, settled = settled, count_true(ranks[crowded.rows] < first_pending)
        # `spared` estimates the matches that the last round did not have to find. If that saving
        # exceeds the cost of a round, search fewer extra rows in the next one. Otherwise search
        # more.
        spared = (settled - before - count) * matches_a_row
        if turn < GUESSING_ROUNDS or spared > ROUND_MATCHES + SORTED_MATCH_SHARE * len(
            matches.rows
        ):
            count //= CHAIN_GROWTH
        else:
            count = min(CHAIN_GROWTH * (count + 1), int(MOST_CHAIN_MATCHES / matches_a_row))
        if count:
            unsearched = crowded.rows[~is_searched[crowded.rows]]
            unsettled = _unsettled(unsearched, first_pending, keep, matches, ranks)
            rows = np.union1d(rows, unsettled[np.argsort(ranks[unsettled])[:count]])
        # These rows are crowded, so a screen would settle none of them.
        own = replace(params.exact() if len(rows) <= EXACT_ROWS else params, columns=None)
        new = matches_of(state, rows, own)
        searched, is_searched[rows] = Matches.joined([searched, new]), True
        matches_a_row = 1 + len(new.rows) / len(rows)
    return keep, matches.at(keep.take(matches.rows) | keep.take(matches.neighbors))


def _in_order(parts: list[Matches], ranks: Array) -> Matches:
    """Each pair once, sorted by the rank of its earlier row."""
    matches = Matches.joined(parts).earlier_first(ranks)
    return matches.distinct_by(matches._replace(rows=ranks.take(matches.rows)).keys())


def _without_hinted(crowded: Crowded, pending: Array, ranks: Array) -> Array:
    """The pending rows, without those that have an earlier pending row among their hints.

    The earlier row is likely to drop such a row. If it does not, the row is pending again in the
    next round.
    """
    rows, pending_ranks = crowded.rows.take(pending), np.full(len(ranks), len(ranks), np.int32)
    pending_ranks[rows] = own_ranks = ranks.take(rows)
    for hints in crowded.hints.T:
        is_left = pending_ranks.take(hints[pending]) >= own_ranks
        pending, own_ranks = pending.compress(is_left), own_ranks.compress(is_left)
    return crowded.rows.take(pending)


def _without_near_rows(state: State, rows: Array, ranks: Array, params: RadiusParams) -> Array:
    """`rows`, without those that seem to match an earlier row in their window (LEAST_WINDOW)."""
    base, before = state.base, np.inf
    while 1 < len(rows) <= WORTH_REPEATING * before:
        before, distances = len(rows), []
        width = min(max(WINDOW_PAIRS // before, LEAST_WINDOW), MOST_WINDOW, before)
        own_ranks, margins = ranks.take(rows), (width // 2, (width - 1) // 2)
        windows, their_ranks = (
            sliding_window_view(np.pad(each, margins, "wrap"), width) for each in (rows, own_ranks)
        )
        for batch in spans(before, base.batch_rows(32 * width)):
            beside = np.where(their_ranks[batch] < own_ranks[batch, None], windows[batch], -1)
            some, beside = to_device(rows[batch], state.xp), to_device(beside, state.xp)
            nearest = base.nearest_of(some, beside, 1)
            distances.append(to_host(nearest.distances)[:, 0])
        rows = rows[state.metric.stored(np.concatenate(distances)) > params.limit]
    return rows


def _unsettled(
    rows: Array, first_pending: int, keep: Array, matches: Matches, ranks: Array
) -> Array:
    """Those of `rows` that may still change between kept and dropped.

    A row is *settled* if its rank is below `first_pending`, or if it matches a kept row of such a
    rank.
    """
    is_settled = ranks < first_pending
    is_settled[matches.neighbors[(keep & is_settled)[matches.rows]]] = True
    return rows[~is_settled[rows]]


def name_duplicates(
    keep: Array, matches: Matches, groups: CopyGroups, row_ranks: Array, earliest: Array | None
) -> Matches:
    """Each dropped row, with the nearest earlier kept row that matches it.

    `keep` and `matches` come from `select`. `earliest` comes from `CopyGroups.earliest`.
    """
    # Each pair counts in both directions. Suppose that A is dropped, B is kept, and a copy of A
    # comes after B. The copy's nearest kept row may be B, although the pair is stored as (A, B).
    flipped = Matches(matches.neighbors, matches.rows, matches.distances)
    either = [flipped, matches, groups.loops] if len(groups.copies) else [flipped]
    to_kept = Matches.joined(each.at(keep.take(each.neighbors)) for each in either)
    if earliest is not None:
        to_kept = to_kept._replace(neighbors=earliest[to_kept.neighbors])
    to_kept = groups.with_all_rows(to_kept, "rows")
    return to_kept.at(row_ranks.take(to_kept.neighbors) < row_ranks.take(to_kept.rows)).nearest()
