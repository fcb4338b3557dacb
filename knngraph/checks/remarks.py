"""What is worth knowing about a graph and is no fault: its conventions, and observations."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from knngraph.checks.conventions import UNRELATED_ERROR
from knngraph.checks.distances import OUR_FORMS
from knngraph.checks.examination import Examination
from knngraph.checks.faults import ONE_BASED, counted, describe_unreachable
from knngraph.data.arrays import Array

HUB_FACTOR = 5
"""A hub has more than this many times the mean in-degree."""


class Remark(NamedTuple):
    name: str
    message: str
    rows: Array = ()


def name_conventions(exam: Examination) -> Iterator[Remark]:
    subject, conventions = exam.subject, exam.conventions
    form, lengths, labels = conventions.form, subject.links.lengths, subject.graph.labels
    if conventions.includes_self:
        holders = np.count_nonzero(exam.scan.rows["self_edge"])
        yield Remark(
            "self_included",
            f"Rows hold their own id ({holders:,} of {subject.n:,}), as in scikit-learn, UMAP and "
            "faiss. It does not count as a neighbour.",
        )
    if form and conventions.form_error < UNRELATED_ERROR:
        if form is not OUR_FORMS[form.metric]:
            yield Remark("values", f"The values are {form.name}, and were checked as such.")
    elif conventions.falling:
        yield Remark("values", "The values fall along each row, so they are read as similarities.")
    if conventions.space and subject.metric is None:
        metric = conventions.space.metric
        yield Remark("metric", f"No metric was given, and {metric} fits best. --metric sets it.")
    if lengths is not None and lengths.min() < lengths.max():
        yield Remark("unequal_rows", f"Rows hold {lengths.min():,} to {lengths.max():,} entries.")
    if labels is not None and not np.array_equal(labels, np.arange(subject.n)):
        yield Remark("labels", "Labels differ from positions. Rows are named by label here.")
    if subject.kind == "search" and subject.layers:
        layers = counted(len(subject.layers), "upper layer")
        yield Remark("search_start", f"A search descends from the entry point through {layers}.")
    elif subject.kind == "search" and subject.entry_point is None:
        yield Remark("search_start", "There is no entry point, so searches start at random rows.")


def gather_statistics(exam: Examination) -> dict[str, float]:
    in_degree = exam.scan.in_degree
    statistics = {
        "mean_in_degree": float(in_degree.mean()),
        "max_in_degree": int(in_degree.max()),
        "no_incoming_edge": int(np.count_nonzero(in_degree == 0)),
        "hubs": int(np.count_nonzero(in_degree > HUB_FACTOR * in_degree.mean())),
        "mutual_share": exam.mutual_share,
    }
    if exam.components:
        statistics["components"] = len(exam.components.pieces)
        statistics["strong_components"] = exam.components.between.shape[0]
    if exam.unreachable is not None:
        statistics["unreachable"] = int(np.count_nonzero(exam.unreachable))
    if exam.surveyed:
        statistics["duplicate_rows"] = exam.surveyed.duplicate_rows
        statistics["zero_rows"] = int(np.count_nonzero(exam.surveyed.lengths == 0))
    if exam.sample:
        statistics["sampled_rows"] = len(exam.sample.rows)
        statistics["outlying_rows"] = exam.sample.outlying.size
    return statistics


def observe(exam: Examination, faults: dict[str, int]) -> Iterator[Remark]:
    yield from (Remark("file", note) for note in exam.subject.graph.notes)
    if exam.is_one_based and not faults["out_of_range"]:
        yield Remark("one_based", ONE_BASED)
    yield from _observe_edges(exam)
    if exam.unreachable is not None and exam.unreachable.any() and not faults["unreachable"]:
        rows = np.flatnonzero(exam.unreachable)
        yield Remark("unreachable", describe_unreachable(exam, len(rows)), rows)
    yield from _observe_data(exam)


def _observe_edges(exam: Examination) -> Iterator[Remark]:
    in_degree, components = exam.scan.in_degree, exam.components
    low, middle, high = np.quantile(in_degree, [0.01, 0.5, 0.99], method="nearest")
    yield Remark(
        "in_degree",
        f"Median {middle:,}, largest {in_degree.max():,}; 98% of rows have {low:,} to {high:,}.",
    )
    if len(hubs := np.flatnonzero(in_degree > HUB_FACTOR * in_degree.mean())):
        share = in_degree[hubs].sum() / in_degree.sum()
        yield Remark(
            "hubs",
            f"{counted(len(hubs), 'row')} with over {HUB_FACTOR} times the mean in-degree, "
            f"drawing {share:.1%} of the edges.",
            hubs[np.argsort(-in_degree[hubs], stable=True)],
        )
    if len(orphans := np.flatnonzero(in_degree == 0)):
        yield Remark(
            "no_incoming_edge", f"No edge leads to {counted(len(orphans), 'row')}.", orphans
        )
    yield Remark("mutual_edges", f"About {exam.mutual_share:.0%} of the edges go both ways.")
    if components is None:
        yield Remark("components", "Not counted in a graph this large.")
    else:
        strong = np.bincount(components.labels)
        yield Remark(
            "components",
            f"{_pieces(components.pieces, 'component')}; following the edges' direction, "
            f"{_pieces(strong, 'strong component')}.",
        )


def _pieces(sizes: Array, noun: str) -> str:
    largest = f" (the largest of {counted(sizes.max(), 'row')})" if len(sizes) > 1 else ""
    return counted(len(sizes), noun) + largest


def _observe_data(exam: Examination) -> Iterator[Remark]:
    subject, surveyed, sample = exam.subject, exam.surveyed, exam.sample
    if subject.deleted is not None:
        rows = np.flatnonzero(subject.deleted)
        yield Remark("deleted_rows", f"{counted(len(rows), 'row')} deleted, and not sought.", rows)
    if surveyed is None:
        lacking = subject.graph.unsupported_metric
        need = f"{lacking!r}, a metric that knngraph lacks" if lacking else "the graph's --data"
        yield Remark("not_checked", f"Recall and the distances' values need {need}.")
        return
    if 0 < exam.scan.compared_rows < subject.n:
        compared = counted(exam.scan.compared_rows, "random row")
        yield Remark("not_checked", f"Distances were recomputed for {compared}, not for all.")
    if surveyed.duplicate_rows:
        copies = counted(surveyed.duplicate_rows, "row")
        yield Remark("duplicate_rows", f"The data has {copies} equal to an earlier one.")
    if len(zeros := np.flatnonzero(surveyed.lengths == 0)):
        yield Remark("zero_rows", f"The data has {counted(len(zeros), 'row')} of zeros.", zeros)
    if sample and sample.outlying.size:
        far = counted(sample.outlying.size, "row")
        yield Remark("outlying_rows", f"The data has {far} far from the rest, sampled apart.")
    if sample and sample.recalls.min() < 1:
        rows, recalls = sample.worst()
        yield Remark(
            "worst_rows",
            f"{len(rows):,} of {counted(len(sample.rows), 'sampled row')} missed a neighbour. "
            f"The lowest recall is {recalls[0]:.2f}.",
            rows,
        )
