"""Searches the hardest queries again, with as many probes as a sample of them needs.

`hardness.py` ranks the queries, hardest first. A *cut* is a place in that ranking. A *level* is a
cut together with the search that the queries before it get. For example, the hardest 5% may get
three times the probes, and the hardest 0.5% an exact search.
"""

import functools
from dataclasses import asdict, replace
from typing import NamedTuple

import numpy as np

from knngraph.data.arrays import Array, spans, to_device, to_host, true_places
from knngraph.engine.coverage import Coverage
from knngraph.engine.hardness import Ranking, find_cut, scores_of
from knngraph.engine.params import SearchParams
from knngraph.engine.recall import row_recalls
from knngraph.engine.sampling import ORDINARY
from knngraph.engine.search import Search
from knngraph.engine.search_steps import answer
from knngraph.engine.solving import rank_lists
from knngraph.engine.space import PagedSpace
from knngraph.engine.state import State
from knngraph.parts.store import Record

TOLERANCE, MAY_FALL_SHORT = 0.05, 0.04
"""The recall of any kind of row may be at most TOLERANCE below the target. The sample may be only
MAY_FALL_SHORT below it, which leaves room for sampling error."""
SEVERE_SHORTFALL, STRICTNESS, OVERLAP = 0.3, 2, 1.5
"""If some hard rows are SEVERE_SHORTFALL below the target, one kind of row among them may have lost
all its neighbours. The allowed misses are then divided by STRICTNESS, so that the other hard rows
cannot hide that kind. Each level also takes OVERLAP times as many rows, because such a kind does
not end sharply at one place in the ranking."""
RARE_SHARE, CLEAR_SHORTFALL = 0.3, 0.12
"""The first RARE_SHARE of the ranking is about a twentieth of all the rows. The rows after that are
just the harder of the ordinary rows. They are searched again only where their recall is
CLEAR_SHORTFALL below the target."""
FEW_SHARE = 0.1
"""A level with less than this share of the ranking scans 16-bit residuals instead of codes. That
costs little for so few rows, and saves a second pass for those that codes would leave in doubt."""
HARD_SAMPLE, HARDEST_SAMPLE = 400, 128
"""The sizes of two samples. The first chooses the levels, and has about one `hardness.WINDOW` of
rows for each of the `hardness.OCTAVES`. The second is a fresh sample that measures
`hardest_recall`."""
MOST_LEVELS, LEAST_LEVEL_RATIO = 5, 1.3
"""Each level costs a pass of its own. So a level is merged into the next harder one unless it has
at least LEAST_LEVEL_RATIO times as many rows."""
COST_PER_PASS = {"cpu": 0, "gpu": 10**12}
"""The fixed cost of a pass, in multiplications. A level whose scan costs less than this is *quick*.
Fewer passes then matter more than a cheaper scan. So a quick level scans 16-bit residuals, which
seldom need a second pass. The level before it is merged into it, if the result is still quick."""
RANKED_PER_PROBE = 8
"""The sampled hard rows first rank only this many lists for each probe of the ordinary search."""


class HardSample(NamedTuple):
    ranking: Ranking
    places: Array
    """The places of the sampled rows in the ranking."""
    rows: Array
    neighbors: Array
    """The true neighbours of the sampled rows."""
    recalls: Array


class Level(NamedTuple):
    cut: int
    params: SearchParams


def plan_mending(state: State, params: SearchParams | None = None, attempt: int = 0) -> Record:
    """Chooses the rows to search again, in chunks. `params` is None after an exact search."""
    if params is None:
        return {"chunks": []}
    rng, queries = np.random.default_rng([state.settings.seed, attempt, 1]), state.stratum(ORDINARY)
    ranking, searcher = Ranking.of(state, queries, rng), state.searcher()
    # A measured recall would be biased if its rows had also been used for tuning, so the samples
    # are kept apart.
    calibrated = state.store.load("calibrate", ORDINARY)
    hardest = ranking.draw_hardest(HARDEST_SAMPLE, calibrated["tuned_on"], rng)
    taken = np.append(calibrated["samples"][attempt], ranking.rows[hardest])
    places = ranking.draw_hard(0 if state.settings.n_probes else HARD_SAMPLE, taken)

    rows = to_device(ranking.rows[np.append(places, hardest)], state.xp)
    found = searcher.refine(rows, state.stored("search", "ids", rows)).distances
    neighbors, distances = searcher.true_answers(rows, found, searcher.exact)
    truth, hard = to_host(distances), slice(len(places))
    recalls = row_recalls(found, truth)
    sample = HardSample(ranking, places, rows[hard], neighbors[hard], recalls[hard])
    levels = _choose_levels(searcher, sample, params, state.settings.recall)
    record: Record = {
        "hardest_rows": ranking.rows[hardest],
        "hardest_truth": truth[len(places) :],
    }
    return record | (_chunks(state, ranking, queries, levels) if levels else {"chunks": []})


def _choose_levels(
    searcher: Search, sample: HardSample, params: SearchParams, target: float
) -> list[Level]:
    """The levels, from the one with the most rows and the fewest probes to the hardest."""
    places, recalls, lists = sample.places, sample.recalls, searcher.exact.probes
    ranked, levels = len(sample.ranking.rows), list[Level]()
    cut, clear_cut, severe_cut = (
        find_cut(places, recalls, target - shortfall)
        for shortfall in (MAY_FALL_SHORT, CLEAR_SHORTFALL, SEVERE_SHORTFALL)
    )
    cut = max(min(cut, int(RARE_SHARE * ranked)), clear_cut)
    least = 1 - (1 - target) / STRICTNESS if severe_cut else target - MAY_FALL_SHORT
    goal = max(target, least)

    @functools.cache
    def coverage_among(count: int) -> Coverage:
        return Coverage(lists, rank_lists(searcher, sample.rows, sample.neighbors, count))

    for tries_left in reversed(range(MOST_LEVELS)):
        if not len(failed := np.flatnonzero(places < cut)):
            break
        if severe_cut:
            cut = min(int(OVERLAP * cut), levels[-1].cut if levels else ranked)
        # This level's probes are tuned on the easier half of the failed rows. The harder half gets
        # a further level if it needs one.
        for count in min(RANKED_PER_PROBE * params.probes, lists), lists:
            coverage = coverage_among(count)
            wider = coverage.of(failed[len(failed) // 2 :]).with_fewest_probes(params, goal)
            if wider.probes <= count:
                break
        wider = _no_narrower(wider, params)
        if levels and levels[-1].cut < LEAST_LEVEL_RATIO * cut:
            cut = levels.pop().cut
        if params.rescan and (wider.probes == lists or not tries_left):
            return [*levels, Level(cut, searcher.exact)]
        lost_to_codes = (coverage.recalls(params) - recalls)[failed].mean()
        if levels and _is_quick(searcher, sample.ranking, Level(levels[-1].cut, wider)):
            cut = levels.pop().cut
        is_few = cut < FEW_SHARE * ranked or _is_quick(searcher, sample.ranking, Level(cut, wider))
        if params.coded and params.rescan and (is_few or lost_to_codes > MAY_FALL_SHORT / 2):
            wider = searcher.finer(wider)
        levels.append(Level(cut, wider))
        recalls = np.where(places < cut, coverage.recalls(wider), 1)
        cut, goal = min(find_cut(places, recalls, least), cut), (1 + goal) / 2
    return levels


def _is_quick(searcher: Search, ranking: Ranking, level: Level) -> bool:
    """Whether the level's scan costs less than COST_PER_PASS.

    In a job in parts it never does, because the scan has to load the lists that it probes.
    """
    base, share = searcher.index.base, level.params.probes / searcher.exact.probes
    multiplications = level.cut * ranking.step * share * len(base) * base.x.shape[1]
    return not isinstance(base, PagedSpace) and multiplications < COST_PER_PASS[base.backend.name]


def _no_narrower(wider: SearchParams, params: SearchParams) -> SearchParams:
    """Widen `wider` until it probes every list that `params` does. A row's new answer replaces its
    old one, and must not be worse."""
    max_ratio = wider.max_ratio and params.max_ratio and max(wider.max_ratio, params.max_ratio)
    return replace(wider.with_probes(max(wider.probes, params.probes)), max_ratio=max_ratio or None)


def _chunks(state: State, ranking: Ranking, queries: Array, levels: list[Level]) -> Record:
    """The rows of each level, and the (start, stop, params) of each chunk of them."""
    xp, groups, chunks, start = state.xp, [], [], 0
    scores = scores_of(state, queries)
    marks = [ranking.marks(scores, level.cut) for level in levels]
    for level, own, higher in zip(levels, marks, [*marks[1:], None], strict=True):
        is_own = own if higher is None else own & ~higher
        groups.append(state.backend.take(queries, true_places(is_own)))
        for span in spans(len(groups[-1]), state.plan.part_rows):
            chunks.append((start + span.start, start + span.stop, asdict(level.params)))
        start += len(groups[-1])
    record = {"rows": xp.concatenate(groups), "chunks": chunks}
    if not state.plan.resident:  # Record where each row's new answer will be in the chunks' files.
        record["places"] = xp.full(len(state.queries), -1, np.int32)
        state.backend.put(record["places"], record["rows"], state.queries.rows[:start])
    return record


def mend(state: State, chunk: int) -> Record:
    start, stop, fields = (planned := state.store.load("plan_mending"))["chunks"][chunk]
    rows, params = state.xp.asarray(planned["rows"][start:stop]), SearchParams(**fields)
    places = rows if state.plan.resident else state.queries.rows[: len(rows)]
    # The summary's other counts describe the first search, and must not count a row twice.
    work = {"exact_rows": len(rows) if params.is_exact(len(state.lists)) else 0}
    return answer(state, rows, params, places) | {"work": work}
