"""Drops each row that matches an earlier kept row, or any row of a separate base."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from knngraph.data.arrays import Array, device_of, namespace, to_device
from knngraph.data.priority import ranks_by
from knngraph.engine.radius.decisions import decide
from knngraph.engine.radius.matches import Matches
from knngraph.errors import InputError
from knngraph.formats import match_files
from knngraph.formats.output import atomic_output
from knngraph.jobs.threshold_page import render_page
from knngraph.jobs.threshold_study import Study, study_threshold
from knngraph.jobs.within_radius import Request, indexed, summarize
from knngraph.results import DedupResult


class Outputs(NamedTuple):
    decisions: Path
    kept_rows: Path | None
    page: Path | None
    shown_column: str | None


class Decisions(NamedTuple):
    """One entry for each row."""

    keep: Array
    duplicate_of: Array
    distances: Array

    @classmethod
    def of(cls, dropped: Matches, count: int, xp: Any) -> "Decisions":
        duplicate_of, distances = xp.full(count, -1, np.int32), xp.full(count, np.nan, np.float32)
        rows, neighbors, values = (to_device(array, xp) for array in dropped)
        duplicate_of[rows], distances[rows] = neighbors, values
        return cls(duplicate_of < 0, duplicate_of, distances)


def dedup_result(request: Request, priority: object) -> DedupResult:
    dropped, summary, _ = _deduplicate(request, priority)
    with device_of(values := request.data.values):
        decisions = Decisions.of(dropped, len(values), namespace(values))
    return DedupResult(*decisions, summary, *request.ids())


def write_dedup_files(request: Request, priority: str | None, outputs: Outputs) -> dict[str, Any]:
    """Returns the summary."""
    output, folder, page, shown_column = outputs
    if folder:
        from knngraph.formats.kept_rows import check_destination, write_kept

        others = *(request.against.files if request.against else ()), request.resources.work_dir
        check_destination(request.data, folder, output, page, *others)
    ids = request.id_columns(output)
    dropped, summary, study = _deduplicate(request, priority, outputs)
    decisions = Decisions.of(dropped, len(request.data.values), np)

    request.progress.stage("write")
    with atomic_output(output) as draft:
        match_files.write_decisions(draft, output.suffix, decisions._asdict(), *ids, summary)
    if page and study:
        with atomic_output(page) as draft:
            text = render_page(request, study, summary, shown_column)
            draft.write_text(text, "utf-8", errors="replace")
    if folder:
        write_kept(request.data, decisions.keep, folder, request.progress)
    return summary


def _deduplicate(
    request: Request, priority: object, outputs: Outputs | None = None
) -> tuple[Matches, dict[str, Any], Study | None]:
    if priority is not None and request.against:
        raise InputError(
            "--keep-highest chooses among rows that match each other, and with --against they are "
            "not compared. Leave out one of the two."
        )
    ranks = ranks_by(priority, request.data, request.progress)
    with indexed(request, outputs.decisions if outputs else None) as search:
        dropped, recall = decide(search, request.threshold.radius, ranks)
        study = None
        if outputs and outputs.page:
            study = study_threshold(search, request.threshold, ranks, dropped)
        counts = {"kept": search.query_rows - len(dropped.rows), "dropped": len(dropped.rows)}
        return dropped, summarize(request, search, counts, recall), study
