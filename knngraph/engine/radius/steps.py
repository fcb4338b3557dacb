"""The steps that each search one part of the queries, and the functions that read their results."""

from dataclasses import replace

import numpy as np

from knngraph.data.arrays import Array, to_device, to_host, true_places
from knngraph.data.conversion import FLOAT32_MAX
from knngraph.engine.radius.matches import CopyGroups, Matches
from knngraph.engine.radius.params import RadiusParams
from knngraph.engine.radius.search import Crowded, RadiusSearch
from knngraph.engine.sampling import COPIES
from knngraph.engine.state import State
from knngraph.errors import InputError
from knngraph.parts.store import Record
from knngraph.progress import Progress


class TooManyPairs(InputError):
    @classmethod
    def of(cls, amount: str, most: int) -> "TooManyPairs":
        return cls(
            f"{amount} pairs are within the threshold, and --max-pairs is {most:,}. To remove "
            "duplicates, use `knngraph dedup`, which does not list the pairs. Otherwise raise "
            "--max-pairs, or give a stricter threshold."
        )


def searcher(state: State, params: RadiusParams, progress: Progress | None = None) -> RadiusSearch:
    return RadiusSearch(state.index, state.queries, state.skip_self, params, progress)


def find_all(state: State, search: str, part: int, params: RadiusParams, most: int) -> Record:
    rows, radius_search = _part(state, part, params)
    found, count = [], 0
    for matches in radius_search.all_matches(rows):
        found.append(matches)
        count += len(matches.rows)
        if count > most * (1 + state.skip_self):  # Within one set, both rows may find a pair.
            raise TooManyPairs.of(f"more than {most:,}", most)
    matches = Matches.joined([*found, _equal_rows(state, radius_search, rows, params)])
    del found
    matches = (matches.earlier_first() if state.skip_self else matches).unique()
    return matches._asdict() | {"scanned_pairs": radius_search.scanned_pairs}


def find_unless_crowded(state: State, search: str, part: int, params: RadiusParams) -> Record:
    rows, radius_search = _part(state, part, params)
    matches, crowded = radius_search.matches_unless_crowded(rows)
    record = {"crowded": crowded.rows, "hints": crowded.hints}
    return matches._asdict() | record | {"scanned_pairs": radius_search.scanned_pairs}


def find_nearest(state: State, search: str, part: int, params: RadiusParams) -> Record:
    """For queries that are separate from the base: some matches of each, including its nearest."""
    rows, radius_search = _part(state, part, params)
    matches, crowded = radius_search.matches_unless_crowded(rows)
    found = [matches, _equal_rows(state, radius_search, rows, params)]
    if len(crowded.rows):
        asked, knn = to_device(crowded.rows, state.xp), state.searcher()
        probes = knn.exact.probes if params.is_exact else min(params.ranked, knn.exact.probes)
        nearest = knn.answers(asked, replace(knn.exact, probes=probes))[0]
        found.append(radius_search.refined(asked, nearest))
        # Rounding can fill a query's candidates with rows that are just outside the radius.
        unmatched = np.setdiff1d(crowded.rows, found[-1].rows)
        found += radius_search.all_matches(to_device(unmatched, state.xp))
    return Matches.joined(found)._asdict() | {"scanned_pairs": radius_search.scanned_pairs}


def _part(state: State, part: int, params: RadiusParams) -> tuple[Array, RadiusSearch]:
    count = sum(state.store.load("make_queue")["sizes"][:COPIES])
    progress = state.progress if state.plan.whole else None
    return state.queued(state.task.chunks(count)[part]), searcher(state, params, progress)


def _equal_rows(state: State, search: RadiusSearch, rows: Array, params: RadiusParams) -> Matches:
    """A query that equals a row of the base matches it, whichever lists it probes."""
    if state.skip_self or params.is_exact:
        return Matches.joined([])
    take = state.backend.take
    equal = take(state.array("match_queries", "matches"), rows)
    places = true_places(equal >= 0)
    return search.refined(take(rows, places), take(equal, places)[:, None])


def gather(state: State, step: str, search: str, parts: int) -> tuple[Matches, Crowded]:
    records = [state.store.load(step, search, part) for part in range(parts)]
    state.store.discard(step)
    return (
        Matches.joined(Matches(*map(record.get, Matches._fields)) for record in records),
        Crowded.joined([Crowded(r["crowded"], r["hints"]) for r in records if "crowded" in r]),
    )


def matches_of(state: State, rows: Array, params: RadiusParams) -> Matches:
    """All the matches of some queries, which are given on the host."""
    return Matches.joined(searcher(state, params).all_matches(to_device(rows, state.xp)))


def nearest_matches(state: State, rows: Array) -> Matches:
    """Each query's true nearest row of the base. `rows` must be ascending and on the host."""
    asked, knn = to_device(rows, state.xp), state.searcher()
    nearest = knn.answers(asked, knn.exact)[0] if len(state.lists.rows) > 1 else asked[:, None] * 0
    # The lists hold only the first of several identical rows, and a row is not its own neighbour.
    # So one of its copies is added as a candidate.
    if state.skip_self:
        groups, copies = copy_groups(state, 0), np.full(len(state.base), -1, np.int32)
        copies[groups.originals] = groups.copies
        nearest = state.xp.hstack([nearest, to_device(copies[rows, None], state.xp)])
    matches = searcher(state, RadiusParams(FLOAT32_MAX)).refined(asked, nearest)
    return matches.at(matches.first_places())


def mark_searched(state: State) -> Array:
    """A mask of the queries that are searched, on the host. Any others are copies of these."""
    record = state.store.load("set_copies_aside")
    is_searched = np.ones(len(state.queries), np.bool_)
    if state.skip_self and record["count"]:
        is_searched[to_host(record["surplus"])] = False
    return is_searched


def copy_groups(state: State, radius: float) -> CopyGroups:
    record, none = state.store.load("set_copies_aside"), np.empty(0, np.int32)
    copies, originals = (to_host(record.get(name, none)) for name in ("surplus", "originals"))
    distances = np.zeros(len(copies), np.float32)
    # Under cosine and correlation, even two zero rows are at distance 1 from each other.
    if state.base.zero_rows is not None:
        distances[to_host(state.base.zero_rows)[copies]] = 1
    is_match = distances <= np.float64(radius)
    return CopyGroups(copies[is_match], originals[is_match], distances[is_match])
