"""Which measurements are faults, what each will break, and how to mend it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from knngraph.checks.conventions import UNRELATED_ERROR
from knngraph.checks.examination import Examination
from knngraph.checks.recall import Recall
from knngraph.data.arrays import Array

LEAST_RECALL = 0.5
TOLERATED_UNREACHABLE = 0.01
"""Sound HNSW indexes strand a few rows. Our own search graphs strand none."""

REPAIR = "`knngraph repair` recomputes these rows."
CONSEQUENCES_AND_REMEDIES = {
    "out_of_range": (
        "Code that indexes with such an id crashes or reads the wrong row; NumPy takes -1 for the "
        "last one.",
        f"{REPAIR} At the source, probe more lists or ask for fewer neighbours.",
    ),
    "self_edge": (
        "These rows have one neighbour fewer than the rest, and code that drops the first column "
        "as self loses the others' nearest neighbour.",
        REPAIR,
    ),
    "repeated_id": (
        "A neighbour counts twice in votes and weights, a sparse matrix sums its distances, and a "
        "true neighbour is missing.",
        REPAIR,
    ),
    "bad_distance": (
        "Edge weights, radii and densities come out wrong, as in UMAP, t-SNE and DBSCAN.",
        "`knngraph repair` recomputes every distance, and the rows that hold fillers.",
    ),
    "unsorted": (
        "Code that takes the first columns as the nearest gets other rows.",
        "`knngraph repair` sorts them.",
    ),
    "unreachable": (
        "No search returns these rows, however wide its beam.",
        "`knngraph repair` reconnects the graph.",
    ),
    "low_recall": (
        "Clusters, embeddings and search results rest on rows that are not the nearest.",
        "Check that --data, --metric and --kind are those of the graph, and that the rows are in "
        "the same order. If so, make it again with more probes, or with `knngraph build`.",
    ),
    "wrong_data": (
        "The ids name other rows than those that the graph was built for.",
        "Give the data that the graph was built from, in the same order, or build a new graph.",
    ),
}
PADDING = {
    -1: "faiss, PyNNDescent and UMAP pad",
    2**31 - 1: "cuVS's NN-descent pads",
    2**32 - 2: "cuVS marks an unused list slot",
    2**32 - 1: "cuVS's CAGRA and Vamana pad, and what faiss's -1 becomes as uint32",
    2**63 - 1: "cuVS's IVF search pads",
    -(2**63): "cuVS pads under the inner product",
    2**64 - 1: "faiss pads, its -1 read as uint64",
}
ONE_BASED = "The ids look 1-based, as R, Julia and MATLAB write them: subtract 1."


class Outcome(NamedTuple):
    """The result of one check. With no `failures`, the rest means nothing."""

    check: str
    failures: int
    message: str = ""
    rows: Array = ()


def run_checks(exam: Examination, recall: Recall | None, least: float) -> Iterator[Outcome]:
    subject, scan = exam.subject, exam.scan

    def entries(check: str, what: str, hints: str = "", *parts: str) -> Outcome:
        count = sum(scan.counts[part] for part in parts or [check])
        rows = np.flatnonzero(np.any([scan.rows[part] for part in parts or [check]], axis=0))
        message = f"{counted(count, 'entry', 'entries')} in {counted(len(rows), 'row')}: {what}."
        return Outcome(check, count, f"{message} {hints}".strip(), rows)

    yield entries("out_of_range", f"an id outside 0 to {subject.n - 1:,}", _stray_hints(exam))
    if exam.conventions.includes_self:
        yield Outcome("self_edge", 0)
    else:
        yield entries("self_edge", "the row's own id, which the other rows leave out")
    yield entries("repeated_id", "an id that the row already holds")
    if subject.distances is not None:
        parts = "filler_distance", "wrong_distance"
        yield entries("bad_distance", "not the true distance", _distance_hints(exam), *parts)
    if scan.is_ordered:
        order = "by (distance, id)" if subject.is_ours else "nearest first"
        yield entries("unsorted", f"out of order, where rows run {order}")
    if exam.unreachable is not None:
        rows = np.flatnonzero(exam.unreachable)
        is_promised = subject.is_ours and subject.entry_point is not None
        tolerated = 0 if is_promised else TOLERATED_UNREACHABLE * subject.n
        failures = len(rows) if len(rows) > tolerated else 0
        yield Outcome("unreachable", failures, describe_unreachable(exam, len(rows)), rows)
    if recall and exam.sample:
        is_low = recall["mean"] < least - 1e-12  # the sum of the rows' shares is rounded
        message = f"Recall is {recall['mean']:.4f}, and at least {least:g} is needed."
        yield Outcome("low_recall", int(is_low), message, exam.sample.worst()[0])
    if subject.data is not None:
        mismatch = subject.pairing.mismatch
        message = f"The graph was built from other data: {mismatch}."
        yield Outcome("wrong_data", int(mismatch is not None), message)


def counted(count: int | np.integer, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def describe_unreachable(exam: Examination, count: int) -> str:
    entry = exam.subject.entry_point
    if exam.subject.has_lost_its_entry:
        return f"The entry point, {entry}, is not a row of the graph."
    start = "random starts" if entry is None else "the entry point"
    return f"No path leads from {start} to {counted(count, 'row')} ({count / exam.subject.n:.2%})."


def _stray_hints(exam: Examination) -> str:
    n, scan = exam.subject.n, exam.scan
    padding = PADDING if exam.is_one_based else PADDING | {n: "SciPy's cKDTree pads"}
    commonest = sorted(scan.stray_ids.items(), key=lambda item: (-item[1], item[0]))[:4]
    hints = [
        f"Id {id_} appears {counted(count, 'time')}"
        + (f", which is how {padding[id_]}." if id_ in padding else ".")
        for id_, count in commonest
    ]
    padded = int(np.cumprod(scan.strays_by_column[::-1] == n).sum())
    if padded:
        hints.append(
            f"The graph ends in {counted(padded, 'padded column')}, with no id in any row."
        )
    return " ".join([ONE_BASED, *hints] if exam.is_one_based else hints)


def _distance_hints(exam: Examination) -> str:
    counts, form, error = exam.scan.counts, exam.conventions.form, exam.conventions.form_error
    hints = []
    if counts["filler_distance"]:
        hints.append(
            f"NaN, infinity or the largest float stands in {counts['filler_distance']:,} of them: "
            "so usearch and cuVS's NN-descent mark a filler whose id looks valid."
        )
    if not counts["wrong_distance"]:
        return " ".join(hints)
    if form is None:
        hints.append(f"A negative value stands in {counts['wrong_distance']:,} of them.")
    elif error >= UNRELATED_ERROR:
        hints.append(
            "The values fit no known convention. They may be an index's coarse estimates, or be "
            "of other data, another order of rows or another --metric."
        )
    elif error > 0.002:
        hints.append(
            f"They are near to {form.name}, but typically off by {error:.1%}, as the estimates "
            "of a quantised index are."
        )
    else:
        hints.append(f"The other values are {form.name}.")
    return " ".join(hints)
