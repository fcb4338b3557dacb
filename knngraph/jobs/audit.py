"""`knngraph.audit`."""

import os
from numbers import Integral, Real
from pathlib import Path

from knngraph.checks.examination import DEFAULT_SAMPLES
from knngraph.checks.mistakes import RecognisedMistake, refuse_wrong_layout
from knngraph.checks.page import render_page
from knngraph.checks.report import Report
from knngraph.checks.subject import Subject
from knngraph.checks.verdict import assess, report_mistake
from knngraph.errors import InputError
from knngraph.formats.output import atomic_output, check_output
from knngraph.jobs.sources import open_subject
from knngraph.progress import LoggedProgress, Progress
from knngraph.settings import Kind, MetricName


def audit(
    graph: object,
    data: object = None,
    *,
    against: object = None,
    key: str | None = None,
    against_key: str | None = None,
    graph_key: str | None = None,
    format: str | None = None,
    metric: MetricName | None = None,
    kind: Kind | None = None,
    min_recall: float | None = None,
    samples: int = DEFAULT_SAMPLES,
    html: str | os.PathLike[str] | None = None,
) -> Report:
    """Tell whether a graph from any library can be trusted. A fault is reported, not raised.

    `graph` is a `Graph`, a path, a matrix of ids, a pair of ids and distances in either order, or
    a SciPy sparse matrix. `data` is the vectors or their path. With it the distances are checked,
    and recall is measured on `samples` rows and must be at least `min_recall` (0.5).

    With `against`, `graph` holds the answers to the queries `data`, and its ids are rows of
    `against`.

    Arrays may be on a GPU. `html` names a page to write. The other arguments are the flags of
    `knngraph audit`, `format` being `--from`.
    """
    progress = LoggedProgress()
    subject = open_subject(
        graph, data, key, graph_key, format, metric, kind,
        against=against, against_key=against_key, progress=progress,
    )  # fmt: skip
    return audit_subject(subject, (graph, data, against), min_recall, samples, html, progress)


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

    try:
        refuse_wrong_layout(subject)
        exam, report = assess(subject, progress, samples, min_recall)
    except RecognisedMistake as mistake:
        exam, report = None, report_mistake(subject, mistake)
    if html is not None:
        with atomic_output(Path(html)) as draft:
            draft.write_text(render_page(report, exam, files), "utf-8", errors="replace")
    return report
