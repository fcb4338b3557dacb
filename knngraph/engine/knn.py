"""Steps 2 to 8 in order: from prepared vectors to a verified kNN graph and its account."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from knngraph.data.arrays import Array
from knngraph.engine.clock import Clock
from knngraph.engine.copies import Copies
from knngraph.engine.index import Index
from knngraph.engine.neighbors import LEAST_OUTLYING_SAMPLE, LEAST_SAMPLE, NeighborTable, Outcome
from knngraph.engine.partition import list_count, partition
from knngraph.engine.quantize import quantize
from knngraph.engine.recall import Estimate
from knngraph.engine.search import Mark, Search
from knngraph.engine.space import Space
from knngraph.errors import RecallWarning
from knngraph.progress import Progress
from knngraph.settings import Settings

LEAST_TRAINING_ROWS = 2048
WORTH_REPARTITIONING = {"cpu": 0, "gpu": 200_000}
"""From this many rows, a search that turns exact saves more on long lists than they cost."""


@dataclass(frozen=True)
class Knn:
    ids: Array
    distances: Array | None
    order: Array
    """The rows, near ones together."""
    account: dict[str, Any]
    """This stage's part of the summary."""


def nearest_neighbors(space: Space, copies: Copies | None, settings: Settings, clock: Clock) -> Knn:
    """`space` holds only the rows that `copies` kept."""
    rng, take = np.random.default_rng(settings.seed), space.backend.take
    space.backend.anticipate(space.x, space.metric)
    small = len(space) < LEAST_TRAINING_ROWS
    exact = small or settings.algo == "exact"
    with clock.stage("partition"):
        n_lists = None if small else settings.n_lists
        parts = partition(space, min(n_lists or list_count(len(space), exact), len(space)), rng)
        order = parts.lists.rows
        far = take(parts.outlying, order)
        ordinary, outlying = (take(order, space.xp.flatnonzero(mask)) for mask in (~far, far))
        if len(ordinary) < len(outlying):
            ordinary, outlying = order, order[:0]
    codes = None
    if not exact and settings.algo != "ivf-flat":
        with clock.stage("encode"):
            codes = quantize(space, parts, settings.pq_dim, rng)

    search = Search(Index(space, parts, codes), settings.k, clock)

    def with_long_lists() -> Search:
        nonlocal search
        if not (exact or n_lists) and len(space) >= WORTH_REPARTITIONING[space.backend.name]:
            with clock.stage("partition"):
                index = Index(space, partition(space, list_count(len(space), exact=True), rng))
            search = Search(index, settings.k, clock)
        return search

    table = NeighborTable(search, settings, clock, rng, with_long_lists)
    main = table.fill_stratum(ordinary, LEAST_SAMPLE, exact)
    explain_departures(settings, len(space), main, clock.progress)
    recalls = [main.recall]
    if len(outlying):
        recalls.append(table.fill_stratum(outlying, LEAST_OUTLYING_SAMPLE, main.exact).recall)
    warn_if_short(recalls, settings.recall)
    if copies is not None and table.distances is not None:
        # Each original stands for all its copies, so its answer has to be the true one.
        originals = space.xp.unique(copies.originals)
        unsure = originals if space.inner else originals[table.distances[originals, -1] > 0]
        if len(unsure) and not main.exact:
            table.fill(unsure, search.exact)
        recalls.append(Estimate(len(copies.surplus), 1.0, 0.0))

    account = account_of(
        settings, main, recalls, len(outlying), search.marked(),
        search.scanned_pairs, len(search.index.lists), len(codes.codebook) if codes else None,
    )  # fmt: skip
    return Knn(table.ids, table.distances, order, account)


def explain_departures(settings: Settings, rows: int, main: Outcome, progress: Progress) -> None:
    """Say why the algorithm that ran is not the one asked for."""
    tuned = settings.n_lists or settings.n_probes or settings.pq_dim or settings.refine_ratio
    if rows < LEAST_TRAINING_ROWS:
        if settings.algo != "exact" and (tuned or settings.algo != "auto"):
            progress.notice(f"{rows:,} rows are too few to train on: searching exactly")
    elif settings.algo in ("auto", "ivf-pq") and not (main.effort.coded or main.exact):
        progress.notice("the codes are too coarse for this data: scanning 16-bit residuals")


def account_of(
    settings: Settings, main: Outcome, recalls: list[Estimate], outlying_rows: int,
    marked: list[int], scanned_pairs: int, n_lists: int, pq_dim: int | None,
) -> dict[str, Any]:  # fmt: skip
    """`recalls` is by stratum: the ordinary rows, then any outlying ones, then any copies."""
    every_list_probed = settings.algo == "ivf-flat" and main.recall.rows >= LEAST_TRAINING_ROWS
    uncoded = "exact" if main.exact and not every_list_probed else "ivf-flat"
    return {
        "algo": "ivf-pq" if main.effort.coded else uncoded,
        "short_rows": marked[Mark.SHORT],
        "exact_rows": marked[Mark.EXACT],
        "rescanned_rows": marked[Mark.RESCANNED],
        "outlying_rows": outlying_rows,
        "knn_recall": Estimate.pooled(recalls).interval(),
        "outlying_recall": recalls[1].interval() if outlying_rows else None,
        "scanned_pairs": scanned_pairs,
        "settings": {
            "recall": settings.recall,
            "intermediate_degree": settings.intermediate_degree,
            "n_lists": n_lists,
            "n_probes": main.effort.probes,
            "pq_dim": pq_dim if main.effort.coded else None,
            "refine_ratio": (main.effort.candidates - 1) / settings.k,
        },
    }


def warn_if_short(recalls: list[Estimate], target: float) -> None:
    overall, worst = Estimate.pooled(recalls).mean, min(recall.mean for recall in recalls)
    if worst < target:
        apart = f" ({worst:.3f} on the outlying rows)" if worst < recalls[0].mean else ""
        warnings.warn(
            f"the measured recall is {overall:.3f}{apart}, short of the target of {target:g}. "
            "Raise --n-probes, --pq-dim or --refine-ratio, or leave them to the build.",
            RecallWarning,
            stacklevel=2,
        )
