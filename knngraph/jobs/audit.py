"""Judges a graph or the answers to queries, and writes the page."""

import os
from numbers import Integral, Real
from pathlib import Path

from knngraph.checks.mistakes import RecognisedMistake, refuse_wrong_layout
from knngraph.checks.page import render_page
from knngraph.checks.report import Report
from knngraph.checks.subject import Subject
from knngraph.checks.verdict import assess, report_mistake
from knngraph.errors import InputError
from knngraph.formats.output import atomic_output, check_output
from knngraph.formats.suffixes import check_suffix
from knngraph.progress import Progress


def audit_subject(
    subject: Subject,
    sources: tuple[object, object, object],
    min_recall: float | None,
    samples: int,
    html: str | os.PathLike[str] | None,
    progress: Progress,
) -> Report:
    """`sources` are the graph, the data and the base as they were given, for the page to name."""
    if not (isinstance(samples, Integral) and samples > 0):
        raise InputError(f"--samples must be a whole number above 0, not {samples!r}.")
    if min_recall is not None:
        if not (isinstance(min_recall, Real) and 0 <= min_recall <= 1):
            raise InputError(f"--min-recall must be from 0 to 1, not {min_recall!r}.")
        if subject.pairing.vectors is None and subject.data is None:
            raise InputError("--min-recall needs the vectors. Pass them as --data.")
    roles = ("Graph", "Data", "Base") if subject.is_graph else ("Answers", "Queries", "Base")
    files = {
        role: Path(source)
        for role, source in zip(roles, sources, strict=True)
        if isinstance(source, str | os.PathLike)
    }
    if html is not None:
        check_output(Path(html), *files.values(), *subject.files)
        check_suffix(Path(html), "html")

    try:
        refuse_wrong_layout(subject)
        exam, report = assess(subject, progress, samples, min_recall)
    except RecognisedMistake as mistake:
        exam, report = None, report_mistake(subject, mistake)
    if html is not None:
        with atomic_output(Path(html)) as draft:
            draft.write_text(render_page(report, exam, files), "utf-8", errors="replace")
    return report
