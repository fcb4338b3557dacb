"""Builds the index of the base: trains the centres, sorts the rows into lists and encodes them."""

from dataclasses import dataclass

import numpy as np

from knngraph.backends.paged.backend import block_rows
from knngraph.backends.protocol import Lists
from knngraph.data.arrays import Array, namespace, tally, to_device, to_host
from knngraph.engine import quantize, sizing
from knngraph.engine.copies import set_copies_aside
from knngraph.engine.kmeans import QUICK, ROUGH, USUAL
from knngraph.engine.ordering import order_centres
from knngraph.engine.partition import (
    LONGEST,
    Clusters,
    cluster,
    cut_lists,
    find_outlying,
    list_count,
)
from knngraph.engine.randomness import (
    RandomState,
    first_state,
    generator_at,
    spread_sample,
    state_of,
)
from knngraph.engine.sizing import LEAST_TRAINING_ROWS
from knngraph.engine.space import Space
from knngraph.engine.state import BASE, State
from knngraph.parts.runner import Runner
from knngraph.parts.store import Record

ORDERED_GROUPS = 1024
"""A job in parts orders its centres into this many groups of near centres. A part then consists of
several such groups."""
MOST_UNORDERED = 1024
"""A search within a radius probes few lists, so it gains little from ordered centres. If it runs in
memory and has at most this many, they are not ordered."""
LEAST_EXACT_CENTRES, QUERIES_PER_EXACT_CENTRE = 256, 8
"""An exact search of separate queries gets one centre for every QUERIES_PER_EXACT_CENTRE queries,
though no fewer than LEAST_EXACT_CENTRES. Each centre costs as much time as one exact query."""


@dataclass(frozen=True)
class IndexFacts:
    rows: int
    """The number of rows in the lists: all the rows of the base except the surplus copies."""
    copies: int
    repeats: int
    """How many rows equal an earlier row. This is 0 unless some copies are surplus."""
    lists: int
    is_exact: bool
    """The index was made for an exact search."""
    pq_dim: int | None
    """None if the rows were not coded."""
    random: RandomState


def build_index(run: Runner, exact: bool = False) -> IndexFacts:
    settings = run.settings
    with run.stage("prepare"):
        found = run.once(set_copies_aside)
    copies, repeats = found["count"], found.get("repeats", 0)
    rows = run.task.inputs[BASE].shape[0] - copies
    chunks = range(len(run.task.chunks(rows)))
    exact = exact or settings.algo == "exact" or rows < LEAST_TRAINING_ROWS
    with run.stage("partition"):
        last = trained = run.once(train, exact=exact, random=first_state(settings.seed))
        if not trained["covers_all_rows"]:
            run.each(assign, chunks)
        lists = run.once(arrange)["lists"]
    if trained["is_coded"]:
        with run.stage("encode"):
            last = run.once(train_codebook, random=trained["random"])
            run.each(encode, chunks)
    return IndexFacts(rows, copies, repeats, lists, exact, last.get("pq_dim"), last["random"])


def train(state: State, exact: bool, random: RandomState) -> Record:
    """Finds the centres, from all the rows if they are in memory and otherwise from a sample."""
    state.drop_index()
    settings, base, rng, rows = (
        state.settings,
        state.base,
        generator_at(random),
        state.indexed_rows(),
    )
    n = len(rows)
    chosen = settings.n_lists if n >= LEAST_TRAINING_ROWS else None
    lists = centres = min(chosen or list_count(n, exact), n)
    # An exact query scans every list. The centres then serve only to keep the residuals short, so a
    # few rough centres are enough.
    if rough := exact and not state.skip_self:
        affordable = len(state.queries) // QUERIES_PER_EXACT_CENTRE
        centres = min(centres, max(affordable, LEAST_EXACT_CENTRES))
    # A search within a radius needs each row to be in the list of its nearest centre. `cluster`
    # does not guarantee that, so the rows are assigned in a separate step.
    assigns_later = settings.within_radius and not exact
    if assigns_later or not state.plan.whole:
        size, affordable = sizing.training_sample(state.plan, n, centres, base.row_bytes)
        if size < n:
            drawn = spread_sample(n, size, rng).astype(np.int32)
            rows = state.indexed_rows(to_device(drawn, state.xp))
        if not chosen and affordable < centres:
            lists = centres = affordable

    sample = base
    if not state.plan.whole or len(rows) < len(base):
        sample = Space(
            state.backend, base.backend.take(base.x, rows), state.metric, drawn_from=base
        )
    state.backend.anticipate(sample.x, state.metric)
    rounds = ROUGH if rough else QUICK if assigns_later else USUAL
    clusters = cluster(sample, min(centres, len(rows)), rng, rounds)
    covers_all_rows = len(rows) == n and not assigns_later
    return (clusters._asdict() if covers_all_rows else {"centres": clusters.centres}) | {
        "covers_all_rows": covers_all_rows,
        "mean_length": n / lists,
        "is_coded": not exact and settings.may_use_codes,
        "random": state_of(rng),
    }


def assign(state: State, chunk: int) -> Record:
    base = state.base
    rows = state.indexed_rows(state.task.chunks(len(base))[chunk])
    found = state.assigning_table("train").nearest(base.x, rows, 1)
    return {"labels": found.ids[:, 0], "residuals": found.scores[:, 0]}


def arrange(state: State) -> Record:
    """Sorts the rows into lists. Within a list, the rows nearest to the centre come first.

    This step holds several arrays with an entry for every row, so it frees each one early.
    """
    xp, take, base, rows = state.xp, state.backend.take, state.base, state.indexed_rows()
    clusters, mean_length = _clusters(state, len(rows)), state.store.load("train")["mean_length"]
    centres, sizes = clusters.centres, tally(clusters.labels, len(clusters.centres))
    sequence = np.arange(len(centres))
    if not (state.settings.within_radius and state.plan.whole and len(centres) <= MOST_UNORDERED):
        sequence = order_centres(base, centres, 1 if state.plan.whole else ORDERED_GROUPS)
    outlying = None
    if state.skip_self and not state.settings.within_radius:
        outlying = find_outlying(base, rows, clusters, sizes, mean_length)
    keys = take(to_device(np.argsort(sequence) << 32, xp), clusters.labels)
    keys |= clusters.residuals.view(np.int32)
    del clusters
    order = xp.argsort(keys, kind="stable").astype(np.int32)

    if not state.plan.whole:  # A list must fit in one block.
        most = block_rows(state.plan.memory, base.row_bytes, base.x.shape[1])
        mean_length = min(mean_length, most / LONGEST)
    parent, starts = cut_lists(sizes[sequence], mean_length)
    farthest = take(keys, take(order, to_device(starts[1:] - 1, xp)))
    del keys
    record = {
        "centres": take(centres, to_device(sequence[parent], xp)),
        "starts": to_device(starts, xp),
        "radii": farthest.astype(np.int32).view(np.float32),
        "rows": state.indexed_rows(order),
        "labels": xp.zeros(len(base), np.int32),
        "lists": len(parent),
        "longest": int(np.diff(starts).max()),
    }
    owners = xp.searchsorted(record["starts"][1:], base.rows[: len(order)], side="right")
    state.backend.put(record["labels"], record["rows"], owners)
    return record if outlying is None else record | {"is_outlying": take(outlying, order)}


def _clusters(state: State, rows: int) -> Clusters:
    trained = state.store.load("train")
    if trained["covers_all_rows"]:
        return Clusters(*(state.xp.asarray(trained[name]) for name in Clusters._fields))
    assigned = (
        state.joined("assign", name, state.task.chunks(rows)) for name in ("labels", "residuals")
    )
    return Clusters(state.array("train", "centres"), *assigned)


def train_codebook(state: State, random: RandomState) -> Record:
    take, lists, rng = state.base.backend.take, state.lists, generator_at(random)
    count = min(len(lists.rows), sizing.codebook_sample(state.plan, state.base.x.shape[1]))
    drawn = rng.choice(len(lists.rows), count, replace=False).astype(np.int32)
    rows = state.indexed_rows(to_device(drawn, state.xp))
    centres = take(lists.centres, take(state.array("arrange", "labels"), rows))
    residuals = take(state.base.x, rows) - centres
    codebook = quantize.fit_codebook(state.backend, residuals, state.settings.pq_dim)
    return {"codebook": codebook, "pq_dim": len(codebook), "random": state_of(rng)}


def encode(state: State, chunk: int) -> Record:
    x, lists = state.base.x, state.lists
    positions = state.task.chunks(len(lists.rows))[chunk]
    if not state.plan.whole:
        x, lists = x[lists.rows[positions]], _lists_within(lists, positions, state.base.rows)
    codes = state.backend.encode(x, lists, state.array("train_codebook", "codebook"))
    arrays = {"codes": codes.codes, "lengths": codes.lengths}
    if state.plan.whole or not state.plan.resident:
        return arrays
    # Gathering from one array is much quicker than gathering from an array for each chunk.
    for name, values in arrays.items():
        if ("encode", name) not in state.tables:
            shape = len(state.lists.rows), *values.shape[1:]
            state.tables["encode", name] = state.xp.empty(shape, values.dtype)
        state.tables["encode", name][positions] = values
    return {}


def _lists_within(lists: Lists, positions: slice, counter: Array) -> Lists:
    """The parts of the lists that lie within `positions`, with their rows renumbered from 0."""
    starts, count = to_host(lists.starts), positions.stop - positions.start
    first, last = starts.searchsorted([positions.start + 1, positions.stop]).tolist()
    starts = np.clip(starts[first - 1 : last + 1] - positions.start, 0, count)
    centres = lists.centres[first - 1 : last]
    return Lists(centres, to_device(starts, namespace(centres)), counter[:count], lists.longest)
