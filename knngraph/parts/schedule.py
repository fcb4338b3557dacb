"""The order of the steps, whoever runs them."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from knngraph.engine.copies import COPIES_NOTICE
from knngraph.engine.knn import account_of, explain_departures, warn_if_short
from knngraph.engine.neighbors import Outcome
from knngraph.engine.prepare import ZERO_ROWS_NOTICE, not_finite
from knngraph.engine.recall import Estimate
from knngraph.engine.search import Effort
from knngraph.parts.layout import COPIES, ORDINARY, OUTLYING
from knngraph.parts.site import Job
from knngraph.parts.store import Piece
from knngraph.progress import Progress

Run = Callable[[str, Iterable[int]], Iterator[Piece]]

STAGES = {"survey": "prepare", "train": "partition", "assign": "partition", "arrange": "partition"}


def run_steps(
    job: Job, survey_with: Run, run_with: Run, progress: Progress
) -> tuple[int | None, dict[str, Any], dict[str, float]]:
    """The entry point, the kNN stage's account, and each stage's seconds."""
    settings, seconds = job.settings, defaultdict[str, float](float)

    def run(step: str, parts: Iterable[int]) -> list[Piece]:
        parts, stage, start, pieces = list(parts), STAGES.get(step, step), time.perf_counter(), []
        progress.stage(stage, len(parts) if len(parts) > 1 else None)
        for piece in (survey_with if step == "survey" else run_with)(step, parts):
            pieces.append(piece)
            progress.advance(1)
        seconds[stage] += time.perf_counter() - start
        return pieces

    surveyed = run("survey", range(len(job.chunks())))
    if bad := [piece["not_finite"] for piece in surveyed if "not_finite" in piece]:
        raise not_finite(sum(each[0] for each in bad), *bad[0][1:])
    if settings.metric == "cosine" and (zeros := sum(piece["zero_rows"] for piece in surveyed)):
        progress.notice(ZERO_ROWS_NOTICE.format(zeros))
    (trained,) = run("train", [0])
    run("assign", range(len(job.chunks())))
    (layout,) = run("arrange", [0])
    counts = layout["strata"]
    if counts[COPIES]:
        progress.notice(COPIES_NOTICE.format(counts[COPIES]))
    if layout["coded"]:
        run("encode", range(len(job.chunks(job.shape[0] - counts[COPIES]))))

    # In a search graph, the surplus copies take their originals' edges.
    strata = [
        each
        for each, rows in enumerate(counts)
        if rows and (each != COPIES or settings.kind == "knn")
    ]
    parts = [part for part, stratum in enumerate(layout["part_strata"]) if stratum in strata]
    (tuned,) = run("calibrate", [ORDINARY])
    main = Outcome(Effort(**tuned["effort"]), tuned["exact"], Estimate(**tuned["recall"]))
    explain_departures(settings, job.shape[0] - counts[COPIES], main, progress)
    run("calibrate", strata[1:])
    searched = run("search", parts)
    recalls = [Estimate(**piece) for piece in run("verify", strata)]
    warn_if_short(recalls, settings.recall)
    if settings.kind == "search":
        run("prune", parts)
        run("merge", range(len(layout["part_strata"])))
    account = account_of(
        settings, main, recalls, counts[OUTLYING],
        np.sum([piece["marked"] for piece in searched], axis=0).tolist(),
        sum(piece["scanned_pairs"] for piece in searched), layout["lists"], trained.get("pq_dim"),
    )  # fmt: skip
    return layout.get("entry_point"), account, dict(seconds)
