"""`knngraph.build`."""

import os

from knngraph.graph import Graph
from knngraph.parts.resources import Resources
from knngraph.parts.route import build_within
from knngraph.progress import LoggedProgress
from knngraph.settings import Algo, Device, Kind, MetricName, Settings


def build(
    x: object,
    degree: int | None = None,
    *,
    kind: Kind = "search",
    intermediate_degree: int | None = None,
    metric: MetricName = "euclidean",
    recall: float = 0.95,
    algo: Algo = "auto",
    device: Device = "auto",
    seed: int = 0,
    n_lists: int | None = None,
    n_probes: int | None = None,
    pq_dim: int | None = None,
    refine_ratio: float | None = None,
    memory_limit: int | str | None = None,
    work_dir: str | os.PathLike[str] | None = None,
    scheduler: str | None = None,
) -> Graph:
    """Build an audited graph over the rows of the matrix `x`, with `degree` edges a row (64).

    A "search" graph's edges are chosen for navigation; `kind="knn"` gives each row's nearest rows.
    `recall` is the share of true neighbours that the kNN stage must find. `n_lists`, `n_probes`,
    `pq_dim` and `refine_ratio` override what the build would choose; if they put `recall` out of
    reach, it warns with `RecallWarning`. A GPU array gives a graph of CuPy arrays, and anything
    else NumPy arrays. Notices go to the "knngraph" logger, at level INFO.

    A build that does not fit `memory_limit` (bytes, or a size such as "8GiB"; by default what is
    free) goes in parts. `work_dir` keeps those, so that the same call resumes after a crash, and
    `scheduler` runs them on a Dask cluster: give its address, or "local".
    """
    settings = Settings(
        degree, kind, intermediate_degree, metric, recall, algo, device, seed,
        n_lists, n_probes, pq_dim, refine_ratio,
    )  # fmt: skip
    resources = Resources.of(memory_limit, work_dir, scheduler)
    return build_within(x, settings, resources, LoggedProgress())
