"""The benchmark's jobs: what is computed, on which data, and to what recall."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import click

import sets
from knngraph.settings import MetricName
from peers import Task


@dataclass(frozen=True)
class Job:
    dataset: str | Path
    task: Task = "knn"
    recall: float = 0.95
    metric: MetricName | None = None
    """By default the dataset's own."""
    peers: bool = True
    lists: int | None = None
    efforts: Mapping[str, int] = field(default_factory=dict)
    """For each peer's module, an effort that is known to just reach the recall. It saves tuning."""
    queries: int = sets.QUERIES
    on_host: bool = False
    """Whether the rows and the graph are NumPy arrays, whatever the device."""

    @property
    def degree(self) -> int:
        return 10 if self.has_queries else {"search": 64, "points": 16}.get(self.task, 32)

    @property
    def has_queries(self) -> bool:
        return self.task in ("query", "exact-query", "transform")


def gpu_probes(probes: int) -> dict[str, int]:
    return {"flashlib": probes, "cuvs": probes}


JOBS = {
    "sift": Job("sift", efforts=gpu_probes(32)),
    "sift-99": Job("sift", recall=0.99, efforts=gpu_probes(72)),
    "sift-exact": Job("sift", "exact"),
    "sift-search": Job("sift", "search"),
    "sift-host": Job("sift", peers=False, on_host=True),
    "sift-audit": Job("sift", "audit"),
    "sift-truth": Job("sift", "exact-query", queries=10_000),
    "sift-transform": Job("sift", "transform", queries=10),
    "m128-query": Job("m128", "query", queries=1_000_000, efforts=gpu_probes(20)),
    "m384": Job("m384", peers=False),
    "m768": Job("m768", efforts=gpu_probes(24)),
    "m768-cosine": Job("m768", metric="cosine", peers=False),
    "extreme": Job("extreme", recall=0.99),
    "fashion": Job(
        "fashion",
        lists=128,
        efforts=gpu_probes(6) | {"ann_search": 2, "pipnn": 16, "pynndescent": 10},
    ),
    "m200k": Job("m200k", efforts={"ann_search": 6, "pipnn": 44, "pynndescent": 15}),
    "text": Job(
        "text",
        efforts=gpu_probes(48) | {"evoc": 28, "ann_search": 12, "pipnn": 100, "pynndescent": 26},
    ),
    "text-99": Job("text", recall=0.99, efforts=gpu_probes(157)),
    "points": Job("points", "points"),
    "m96": Job("m96", efforts=gpu_probes(30)),
    "m96-search": Job("m96", "search"),
}
DEFAULT_JOBS = {
    "cpu": ["fashion", "m200k"],
    "gpu": [name for name in JOBS if name not in ("m200k", "points")],
}


def jobs_named(name: str) -> dict[str, Job]:
    if name in JOBS:
        return {name: JOBS[name]}
    path = Path(name)
    if not path.is_file():
        raise click.UsageError(f"{name} is neither a file nor one of the jobs: {', '.join(JOBS)}")
    return {path.stem: Job(path), f"{path.stem}-search": Job(path, "search")}
