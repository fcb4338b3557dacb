"""Takes every measurement of a graph. `faults` and `remarks` say what they mean."""

from dataclasses import dataclass

from knngraph.checks.conventions import Conventions, find_conventions
from knngraph.checks.recall import RecallSample, sample_recall
from knngraph.checks.rowscan import RowScan
from knngraph.checks.space import Survey, survey
from knngraph.checks.subject import Subject
from knngraph.checks.topology import Components, find_components, find_unreachable, mutual_share
from knngraph.data.arrays import Array
from knngraph.progress import Progress

DEFAULT_SAMPLES = 1000
MOST_ROWS_FOR_COMPONENTS = 5_000_000
"""Past this, counting them would take most of the audit's time and memory."""


@dataclass(frozen=True)
class Examination:
    subject: Subject
    surveyed: Survey | None
    conventions: Conventions
    scan: RowScan
    components: Components | None
    unreachable: Array | None
    """Marked, in a search graph."""
    mutual_share: float
    is_one_based: bool
    sample: RecallSample | None


def examine(subject: Subject, samples: int, progress: Progress) -> Examination:
    progress.stage("conventions")
    vectors = subject.pairing.vectors
    surveyed = None if vectors is None else survey(vectors)
    conventions = find_conventions(subject, surveyed)
    scan = RowScan(subject, conventions, progress)

    progress.stage("components")
    is_small = subject.n <= MOST_ROWS_FOR_COMPONENTS
    components = find_components(subject.links, scan.in_degree) if is_small else None
    unreachable = find_unreachable(subject, components) if subject.kind == "search" else None
    mutual = mutual_share(subject.links)
    is_one_based = _is_one_based(subject, scan, mutual)

    sample = None
    if conventions.space and subject.has_recall:
        includes_self = conventions.includes_self
        sample = sample_recall(subject, conventions.space, includes_self, samples, progress)
    return Examination(
        subject, surveyed, conventions, scan, components, unreachable, mutual, is_one_based, sample
    )


def _is_one_based(subject: Subject, scan: RowScan, mutual: float) -> bool:
    """Id 0 never appears. That may be chance, and id n may be padding; but near rows tend to
    point at each other, and do so only if the ids are read rightly."""
    if scan.in_degree[0] or scan.rows["self_edge"][0]:
        return False
    shifted = mutual_share(subject.links, first_id=1)
    return shifted > mutual - 0.02 if subject.n in scan.stray_ids else shifted > 2 * mutual + 0.05
