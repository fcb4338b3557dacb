"""The steps that `neighbors` runs: calibrate a stratum, search its parts and measure the recall."""

from dataclasses import asdict, replace

import numpy as np

from knngraph.data.arrays import Array, column, to_device, to_host, true_places
from knngraph.engine import two_way
from knngraph.engine.calibrate import Calibration
from knngraph.engine.halving import HalvedSearch
from knngraph.engine.hardness import count_hardest
from knngraph.engine.params import SearchParams
from knngraph.engine.randomness import RandomState, generator_at, state_of
from knngraph.engine.recall import Estimate, row_recalls
from knngraph.engine.sampling import COPIES, LEAST_SAMPLE, ORDINARY, Sampling
from knngraph.engine.search import Answers, Search, Work
from knngraph.engine.solving import solve
from knngraph.engine.state import State
from knngraph.parts.store import Record
from knngraph.progress import Progress

NEAR_MISS_GAIN = 0.3
"""The first missed target is mostly due to chance. So the next attempt only widens the probes
enough to recover this share of the missed neighbours."""


def calibrate(state: State, stratum: int, sampling: Sampling, random: RandomState) -> Record:
    """Tunes the search on one sample, and draws a separate sample for each verification."""
    searcher, size, rng = state.searcher(), sampling.size, generator_at(random)
    drawn = _draw(state, stratum, size * (1 + sampling.verifications), rng)
    sample, first_truth = solve(searcher, drawn[: 2 * size], size)

    def suits_two_way(params: SearchParams) -> bool:
        return stratum == ORDINARY and two_way.is_worthwhile(state, params, size)

    calibration = Calibration(searcher, sample, sampling.settings, suits_two_way)
    params, on_host = calibration.params(), to_host(drawn)
    return {
        "params": asdict(params),
        "tuned_on": on_host[:size],
        "samples": on_host[size:].reshape(-1, size),
        "first_truth": first_truth,
        "random": state_of(rng),
        "ratios": calibration.coverage.ratios(params.probes),
    }


def raise_ratio(state: State, stratum: int, max_ratio: float) -> Record:
    """The higher `max_ratio` that recovers NEAR_MISS_GAIN of the tuning sample's misses.

    It is None if no finite ratio does so.
    """
    ratios = state.store.load("calibrate", stratum)["ratios"]
    missed = np.sort(ratios[ratios > max_ratio])
    higher = missed[int(NEAR_MISS_GAIN * len(missed))] if len(missed) else np.inf
    return {"max_ratio": float(higher) if higher < np.inf else None}


def search(state: State, part: int, params: SearchParams | None) -> Record:
    """Answers a part's queries. `params` is None for a part that consists of surplus copies."""
    rows = state.queued(state.parts[part])
    if params is not None:
        work = Work(state.queries, state.progress if state.plan.whole else Progress())
        return answer(state, rows, params, state.places_for(rows), work) | {"work": work.counts()}
    table = _table(state, rows, is_exact=True)
    _answer_copies(state, part, table, state.places_for(rows))
    return _record(state, table)


def answer(
    state: State, rows: Array, params: SearchParams, places: Array, work: Work | None = None
) -> Record:
    """Searches for `rows`, and writes the answers to those `places` of their table.

    `work` counts what a first search does. It is left out when a few rows are searched again.
    """
    is_exact = params.is_exact(len(state.lists))
    table, searcher = _table(state, rows, is_exact), state.searcher(work)
    if work and is_exact and (halved := HalvedSearch(state, work)).is_worthwhile(rows):
        halved.fill(rows, table)
    else:
        searcher.fill(rows, params, table, places)
    if not (state.skip_self or state.metric.inner or is_exact):
        with state.clock.timing("complete"):
            _add_equal_rows(state, searcher, rows, table, places)
    return _record(state, table)


def _table(state: State, rows: Array, is_exact: bool) -> Answers:
    k, distances = state.settings.k, None
    ids = state.output("search", "ids", rows, k, np.int32)
    if state.last_step == "search":
        distances = state.output("search", "distances", rows, k, np.float32)
    if is_exact:  # No row will be searched again, so the hardness scores are not needed.
        return Answers(ids, distances)
    last, horizons = (state.output("search", n, rows, 1, np.float32) for n in ("last", "horizons"))
    return Answers(ids, distances, last, horizons)


def _record(state: State, table: Answers) -> Record:
    arrays = {} if state.plan.resident else table._asdict()
    return {name: array for name, array in arrays.items() if array is not None}


def _answer_copies(state: State, part: int, table: Answers, places: Array) -> None:
    """Gives each surplus copy the answer of its original. That answer is found exactly, because an
    error in it would be repeated in every copy."""
    xp, backend, searcher, span = state.xp, state.backend, state.searcher(), state.parts[part]
    queue = state.store.load("make_queue")
    first = sum(queue["sizes"][:COPIES])
    originals = xp.asarray(queue["originals"][span.start - first : span.stop - first])
    distinct = xp.unique(originals)
    # In a build, the original's own list usually holds k more copies, so one probe is enough.
    ids, distances = searcher.answers(distinct, replace(searcher.exact, probes=1))
    unsure = true_places((column(distances, -1) > 0) | state.metric.inner)
    if len(unsure):
        exact = searcher.answers(backend.take(distinct, unsure), searcher.exact)
        backend.put(ids, unsure, exact[0])
        backend.put(distances, unsure, exact[1])
    owners = xp.searchsorted(distinct, originals)
    table.write(backend, places, backend.take(ids, owners), backend.take(distances, owners))


def _add_equal_rows(
    state: State, searcher: Search, rows: Array, table: Answers, places: Array
) -> None:
    """A query that equals a row of the base gets that row, even if the scan has missed it."""
    xp, take = state.xp, state.backend.take
    matches = take(state.array("match_queries", "matches"), rows)
    if not len(matched := true_places(matches >= 0)):
        return
    nearest = column(take(table.distances, take(places, matched)), 0)
    if len(missed := take(matched, true_places(nearest > 0))):
        places = take(places, missed)
        candidates = xp.concatenate(
            [take(table.ids, places), take(matches, missed)[:, None]], axis=1
        )
        best = searcher.refine(take(rows, missed), candidates)
        table.write(state.backend, places, best.ids, best.distances)


def preview(state: State, stratum: int, attempt: int, params: SearchParams) -> Record:
    """Estimates the recall by searching only the sample, without two-way offers or mending."""
    rows, truth = _sample(state, stratum, attempt)
    recalls = row_recalls(state.searcher().answers(rows, params)[1], truth)
    return asdict(Estimate.of(recalls, _size(state, stratum)))


def verify(state: State, stratum: int, attempt: int) -> Record:
    """The recall of the stratum, and of its hardest queries. All outlying queries count as hard."""
    rows, truth = _sample(state, stratum, attempt)
    count, size = len(rows), _size(state, stratum)
    if stratum == ORDINARY:
        planned = state.store.load("plan_mending")
        rows = state.xp.concatenate([rows, to_device(planned["hardest_rows"], state.xp)])
        truth = np.vstack([truth, planned["hardest_truth"]])
    recalls = row_recalls(_found(state, rows), truth)
    recall = hardest = Estimate.of(recalls[:count], size)
    if stratum == ORDINARY:
        hardest = Estimate.of(recalls[count:], count_hardest(size))
    return {"recall": asdict(recall), "hardest": asdict(hardest)}


def verify_exact(state: State, stratum: int) -> Record:
    """Checks a sample of an exact search against direct differences, which need no error bound."""
    searcher, rng = state.searcher(), np.random.default_rng([state.settings.seed, stratum])
    rows = _draw(state, stratum, min(_size(state, stratum), LEAST_SAMPLE), rng)
    found, direct = _found(state, rows), replace(searcher.exact, rescan=False, direct=True)
    truth = to_host(searcher.true_answers(rows, found, direct)[1])
    return asdict(Estimate.of(row_recalls(found, truth), _size(state, stratum)))


def _size(state: State, stratum: int) -> int:
    return int(state.store.load("make_queue")["sizes"][stratum])


def _draw(state: State, stratum: int, count: int, rng: np.random.Generator) -> Array:
    drawn = to_device(rng.choice(_size(state, stratum), count, replace=False), state.xp)
    return state.backend.take(state.stratum(stratum), drawn)


def _sample(state: State, stratum: int, attempt: int) -> tuple[Array, Array]:
    """The queries of one verification, and their true distances."""
    record = state.store.load("calibrate", stratum)
    rows, searcher = state.xp.asarray(record["samples"][attempt]), state.searcher()
    truth = searcher.answers(rows, searcher.exact)[1] if attempt else record["first_truth"]
    return rows, to_host(truth)


def _found(state: State, rows: Array) -> Array:
    """The distances to the stored neighbours of `rows`, computed again from the vectors."""
    return state.searcher().refine(rows, state.finished("search", "ids", rows)).distances
