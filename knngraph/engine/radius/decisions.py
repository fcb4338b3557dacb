"""Decides which rows `dedup` keeps, and counts the duplicates that it has missed."""

from functools import partial

import numpy as np

from knngraph.data.arrays import Array
from knngraph.engine.radius import steps
from knngraph.engine.radius.matches import CopyGroups, Matches
from knngraph.engine.radius.params import RadiusParams
from knngraph.engine.radius.recall import Recall
from knngraph.engine.radius.selection import name_duplicates, select
from knngraph.engine.radius.verified import Attempt, VerifiedSearch


def decide(search: VerifiedSearch, radius: float, ranks: Array) -> tuple[Matches, Recall]:
    """Returns the dropped rows in ascending order, each matched with the row that it duplicates.

    `ranks` gives each row's place in the order in which the rows are taken.
    """
    params = search.calibrate(radius)
    if not search.skip_self:
        return search.verified(params, partial(_against_base, search))
    groups = search.run.executor.apply(steps.copy_groups, radius)
    return search.verified(params, partial(_among_themselves, search, groups, ranks))


def _against_base(search: VerifiedSearch, params: RadiusParams) -> Attempt[Matches]:
    matches = search.search(steps.find_nearest, params)[0]
    with search.run.stage("select"):
        dropped, is_kept = matches.nearest(), search.is_searched.copy()
        is_kept[dropped.rows] = False
    return Attempt(dropped, len(dropped.rows), is_kept, _one_for_each_row)


def _among_themselves(
    search: VerifiedSearch, groups: CopyGroups, row_ranks: Array, params: RadiusParams
) -> Attempt[Matches]:
    found, crowded = search.search(steps.find_unless_crowded, params)
    with search.run.stage("select"):
        ranks, earliest = groups.earliest(row_ranks)
        is_kept, matches = search.run.executor.apply(select, found, crowded, ranks, params)
        dropped = name_duplicates(is_kept, matches, groups, row_ranks, earliest)

    def count_misses(truth: Matches) -> Array:
        is_earlier = ranks[truth.neighbors] < ranks[truth.rows]
        misses = np.zeros(len(is_earlier))
        counted = is_earlier & is_kept[truth.neighbors]
        misses[counted] = _one_for_each_row(truth.at(counted))
        return misses

    return Attempt(dropped, len(dropped.rows), is_kept & search.is_searched, count_misses)


def _one_for_each_row(missed: Matches) -> Array:
    """Weights for the missed matches, which add up to 1 for each row. A row that should have been
    dropped is one miss, however many rows it matches."""
    _, owners, counts = np.unique(missed.rows, return_inverse=True, return_counts=True)
    return 1 / counts[owners]
