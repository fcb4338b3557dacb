"""What `pairs` and `dedup` share: their inputs, their start and their summary."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from knngraph.data.arrays import Array
from knngraph.data.columns import Column, ids_for_users
from knngraph.data.dataset import Dataset
from knngraph.data.inputs import open_dataset, open_queries_and_base
from knngraph.engine.radius.recall import Recall
from knngraph.engine.radius.verified import VerifiedSearch
from knngraph.engine.state import BASE, QUERIES
from knngraph.errors import InputError
from knngraph.jobs.start import check_sizes, choose_metric, dimensions_of, start
from knngraph.parts.resources import Resources
from knngraph.progress import Progress
from knngraph.settings import MetricName, Settings, own_spelling
from knngraph.threshold import Threshold, check_threshold
from knngraph.version import VERSION


class Request(NamedTuple):
    data: Dataset
    against: Dataset | None
    threshold: Threshold
    settings: Settings
    resources: Resources
    progress: Progress

    def ids(self) -> tuple[Array | None, Array | None]:
        """A result's `ids` and `against_ids`."""
        return ids_for_users(self.data), ids_for_users(self.against) if self.against else None

    def id_columns(self, output: Path) -> tuple[Column | None, Column | None]:
        """The id columns to write: one for the data's rows, and one for the rows that they
        match."""
        matched = self.against or self.data
        if output.suffix.lower() == ".parquet":
            return self.data.ids, matched.ids
        if self.data.id_column or matched.id_column:
            self.progress.notice(
                f"{output.name} will hold row numbers alone. A .parquet output has the ids"
            )
        return None, None


def open_request(
    data: object, against: object, similarity: float | None, radius: float | None,
    metric: MetricName | None, key: str | None, id_column: str | None, against_key: str | None,
    against_id_column: str | None, memory_limit: int | str | None,
    work_dir: str | os.PathLike[str] | None, scheduler: str | None, progress: Progress,
    other_columns: Iterable[str] = (), n_pcs: int | None = None, **flags: Any,
) -> Request:  # fmt: skip
    """`other_columns` are further columns to read from the data. `flags` go to `Settings`."""
    check_threshold(similarity, radius, own_spelling(metric))
    resources, base = Resources.of(memory_limit, work_dir, scheduler), None
    if against is not None:
        rows, base = open_queries_and_base(
            data, key, against, against_key, progress, id_column, against_id_column, other_columns,
            n_pcs,
        )  # fmt: skip
    elif against_key is not None or against_id_column is not None:
        raise InputError("--against-key and --against-id-column are for a base. Give --against.")
    else:
        rows = open_dataset(
            data, key, progress, id_column=id_column, other_columns=other_columns, n_pcs=n_pcs
        )

    if similarity is None:
        metric = choose_metric(metric, progress, rows, base or rows)
    settings = Settings(1, "knn", metric=metric or "cosine", within_radius=True, **flags)
    threshold = (
        Threshold.at_radius(radius or 0, settings.metric)
        if similarity is None
        else Threshold.at_similarity(similarity)
    )
    return Request(rows, base, threshold, settings, resources, progress)


@contextmanager
def indexed(request: Request, output: Path | None = None) -> Iterator[VerifiedSearch]:
    data, against, _, settings, resources, progress = request
    datasets = {BASE: data} if against is None else {BASE: against, QUERIES: data}
    check_sizes(datasets, settings, least_rows=1)
    if settings.metric == "inner-product" and settings.algo != "exact":
        progress.notice(
            "under the inner product every pair is compared. If the rows have length 1, "
            "--similarity is much quicker"
        )
    elif settings.algo == "ivf-pq":
        progress.notice("--algo ivf-pq is too coarse for a threshold, so ivf-flat is used")
    if settings.metric == "inner-product" or settings.recall == 1:
        settings = replace(settings, algo="exact")
    with start(datasets, settings, resources, progress, output) as run:
        yield VerifiedSearch(run)


def summarize(
    request: Request, search: VerifiedSearch, counts: dict[str, int], recall: Recall
) -> dict[str, Any]:
    """Returns the summary. Call this last, because it also checks that the inputs are unchanged."""
    run, threshold = search.run, request.threshold
    with run.stage("verify"):
        run.check_inputs()
    if recall.mean is None:
        run.progress.notice(
            f"matches are too rare here for a sample of {recall.sampled_rows:,} rows to measure "
            f"the recall. The search was tuned to reach {run.settings.recall:g} on made-up pairs "
            "at the threshold; --algo exact would leave no doubt"
        )
    return {
        "device": run.plan.device,
        "hardware": run.executor.hardware,
        "metric": threshold.metric,
        "similarity": threshold.similarity,
        "radius": threshold.radius,
        "rows": len(request.data.values),
        "base_rows": len(request.against.values) if request.against else None,
        "dimensions": dimensions_of(request.data, run.settings),
        **counts,
        "algo": "exact" if recall.is_proven else "ivf-flat",
        "recall": recall.interval(),
        "sampled_rows": recall.sampled_rows,
        "scanned_pairs": search.scanned_pairs,
        "settings": {"recall": run.settings.recall, "n_lists": search.index.lists},
        "seconds": run.clock.seconds(),
        "seed": run.settings.seed,
        "version": VERSION,
    }
