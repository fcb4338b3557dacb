"""Finds the rows of a base that are nearest to each query."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

from knngraph.data.arrays import beside, namespace
from knngraph.data.columns import ids_for_users
from knngraph.data.dataset import Dataset
from knngraph.engine.indexing import build_index
from knngraph.engine.neighbors import find_neighbors
from knngraph.engine.prepare import prepare
from knngraph.engine.sampling import COPIES, ORDINARY, plan_sampling
from knngraph.engine.state import BASE, QUERIES
from knngraph.engine.summary import summarize
from knngraph.errors import InputError
from knngraph.formats.answers import WRITERS, writer_for
from knngraph.jobs import delivery
from knngraph.jobs.start import check_sizes, dimensions_of, start
from knngraph.parts.resources import Resources
from knngraph.parts.runner import Runner
from knngraph.progress import Progress
from knngraph.results import QueryResult
from knngraph.settings import Settings


def answer_queries(
    queries: Dataset, base: Dataset, k: int, settings: Settings, resources: Resources,
    progress: Progress,
) -> QueryResult:  # fmt: skip
    with _answered(queries, base, k, settings, resources, progress) as (run, summary):
        arrays = delivery.collect(run, summary, namespace(queries.values))
    neighbors, distances = (beside(array, queries.values) for array in arrays)
    return QueryResult(neighbors, distances, summary, ids_for_users(queries), ids_for_users(base))


def answer_queries_to_file(
    queries: Dataset, base: Dataset, k: int, settings: Settings, resources: Resources,
    progress: Progress, output: Path,
) -> dict[str, Any]:  # fmt: skip
    """Returns the summary."""
    writer = writer_for(output, queries.id_reader, base.id_reader)
    if (queries.id_reader or base.id_reader) and output.suffix.lower() in WRITERS:
        progress.notice(f"{output.name} will hold row numbers alone. A .parquet output has the ids")
    with _answered(queries, base, k, settings, resources, progress, output) as (run, summary):
        delivery.write(run, summary, delivery.Output(output, writer))
    return summary


@contextmanager
def _answered(
    queries: Dataset, base: Dataset, k: int, settings: Settings, resources: Resources,
    progress: Progress, output: Path | None = None,
) -> Iterator[tuple[Runner, dict[str, Any]]]:  # fmt: skip
    """Runs the search. Yields the run, which holds the answers, and the summary."""
    datasets = {BASE: base, QUERIES: queries}
    _check(datasets, k, settings)
    rows, base_rows = len(queries.values), len(base.values)
    dimensions = dimensions_of(base, settings)
    settings = replace(settings, kind="knn", degree=k)
    is_asked_to_calibrate = settings.algo not in ("auto", "exact")
    if _are_too_few(rows, settings):
        settings = replace(settings, algo="exact")

    with start(datasets, settings, resources, progress, output) as run:
        prepare(run)
        findings = find_neighbors(run, build_index(run))
        frequent = findings.queue.sizes[COPIES]
        if is_asked_to_calibrate and _are_too_few(rows - frequent, settings):
            why = ", because so many are equal" if frequent else ""
            progress.notice(f"{rows:,} queries are too few to calibrate on{why}: searching exactly")
        job = {"metric": settings.metric, "rows": rows, "base_rows": base_rows}
        job |= {"dimensions": dimensions, "k": settings.k}
        summary = summarize(run, findings, job, "recall")
        summary["exact_rows"] += frequent
        yield run, summary


def _are_too_few(queries: int, settings: Settings) -> bool:
    return not plan_sampling(settings, ORDINARY, queries, is_coded=False).verifications


def _check(datasets: dict[str, Dataset], k: int, settings: Settings) -> None:
    check_sizes(datasets, settings, least_rows=1)
    rows, most_k = len(datasets[BASE].values), settings.most_degree
    if not (isinstance(k, Integral) and 1 <= k <= most_k):
        raise InputError(f"-k must be a whole number from 1 to {most_k:,}, not {k!r}.")
    if k > rows:
        raise InputError(
            f"-k is {k:,}, and the base has only {rows:,} rows. Give {rows:,} or less."
        )
