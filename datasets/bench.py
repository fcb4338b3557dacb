"""Times knngraph beside each installed peer, at equal recall."""

import json
import math
import statistics
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import click
import numpy as np

import knngraph
import sets
from beam import SearchTest
from knngraph.data.arrays import Array, to_host
from knngraph.formats.table import read_vectors
from knngraph.settings import Algo, Device, MetricName
from meter import Meter, device_option
from peers import PEERS, Peer, Shape, Task, usual_lists
from report import Record, write_report
from scoring import Truth, knn_truth, unit_rows

SCORED_ROWS = 2000
SEARCH_BEAM = 32
TUNING_ROUNDS = 6
OURS: dict[str, Algo] = {"knngraph": "auto", "knngraph-ivf-flat": "ivf-flat"}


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
    """By the peer's module: a setting known to just reach the recall, which saves the search."""
    queries: int = sets.QUERIES

    @property
    def degree(self) -> int:
        return 10 if self.has_queries else 64 if self.task == "search" else 32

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
    "sift-truth": Job("sift", "exact-query", queries=10_000),
    "sift-transform": Job("sift", "transform", queries=10),
    "m128-query": Job("m128", "query", queries=1_000_000, efforts=gpu_probes(20)),
    "m384": Job("m384", peers=False),
    "m768": Job("m768", efforts=gpu_probes(24)),
    "m768-cosine": Job("m768", metric="cosine", peers=False),
    "extreme": Job("extreme", recall=0.99),
    "fashion": Job("fashion", lists=128, efforts=gpu_probes(6)),
    "m200k": Job("m200k"),
    "m96": Job("m96", efforts=gpu_probes(30)),
    "m96-search": Job("m96", "search"),
}
DEFAULT_JOBS = {"cpu": ["fashion", "m200k"], "gpu": [name for name in JOBS if name != "m200k"]}


class Race:
    """One job, with its truth worked out once for all contenders."""

    def __init__(
        self, job: Job, data: sets.Dataset, meter: Meter, repeats: int, patience: float
    ) -> None:
        self.job, self.meter, self.repeats, self.patience = job, meter, repeats, patience
        self.x, self.metric = data.rows, job.metric or data.metric
        self.queries = data.queries if job.has_queries else None
        self.score: Callable[[Array], Array]
        if job.task == "search":
            test = SearchTest(self.x, data.queries, self.metric)
            self.score = partial(test.recalls, beam=SEARCH_BEAM)
        elif job.has_queries:
            scored = Truth(self.x, data.queries[:SCORED_ROWS], job.degree, self.metric)
            self.score = lambda ids: scored.recalls(ids[:SCORED_ROWS])
        else:
            sample = sets.sample(len(self.x), SCORED_ROWS)
            truth = knn_truth(self.x, job.degree, self.metric, sample)
            self.score = lambda ids: truth.recalls(ids[truth.own])

    def contenders(self) -> Iterator[tuple[str, Callable[[], Record]]]:
        if self.job.task == "transform":
            yield "knngraph", self.run_transformer
        elif self.job.task in ("exact", "exact-query"):
            yield "knngraph", partial(self.run_ours, "exact")
        else:
            yield from ((name, partial(self.run_ours, algo)) for name, algo in OURS.items())
        if self.job.peers and self.metric != "inner-product":
            for name, peer in PEERS.items():
                if peer.device == self.meter.device and self.job.task in peer.tasks:
                    if peer.installed():
                        yield name, partial(self.run_peer, peer)
                    else:
                        click.echo(f"  {name}: not installed", err=True)

    def run_ours(self, algo: Algo) -> Record:
        job = self.job
        build: Callable[[], Any]
        flags: dict[str, Any] = {
            "algo": algo,
            "metric": self.metric,
            "recall": job.recall,
            "device": self.meter.device,
        }
        if job.has_queries:
            build = partial(knngraph.query, self.queries, self.x, job.degree, **flags)
        else:
            flags["kind"] = "search" if job.task == "search" else "knn"
            build = partial(knngraph.build, self.x, job.degree, **flags)
        recall, peak = self.warm_up(lambda: build().neighbors)
        patience = self.patience if algo == "ivf-flat" else math.inf
        runs = self.repeat(lambda: build().summary, patience)
        summary, _ = sorted(runs, key=lambda run: run[1])[(len(runs) - 1) // 2]
        operations = 2 * summary["scanned_pairs"] * self.x.shape[1]
        scanning = summary["seconds"].get("scan")
        return timed_record(runs, recall, peak, summary["algo"]) | {
            "scan_tflops": operations / scanning / 1e12 if scanning else None,
            "summary": summary,
        }

    def run_transformer(self) -> Record:
        """Only `transform` is timed, with queries on the host as a pipeline would give them."""
        fitted = knngraph.KNeighborsTransformer(
            self.job.degree, mode="connectivity", metric=self.metric, device=self.meter.device
        ).fit(self.x)
        transform = partial(fitted.transform, to_host(self.queries))
        recall, peak = self.warm_up(lambda: transform().indices.reshape(-1, self.job.degree))
        return timed_record(self.repeat(transform, math.inf), recall, peak, "exact")

    def run_peer(self, peer: Peer) -> Record:
        # The peers all run under the Euclidean metric, which orders unit rows as cosine does.
        x = unit_rows(self.x) if self.metric == "cosine" else self.x
        shape = Shape(self.job.degree, self.job.lists or usual_lists(len(x)), self.queries)
        effort = peer.effort and self.job.efforts.get(peer.module, peer.effort)
        for rounds_left in reversed(range(TUNING_ROUNDS)):
            peer.prepare()
            recall, peak = self.warm_up(partial(peer.build, x, shape, effort))
            if recall >= self.job.recall or not (effort and rounds_left):
                break
            # Misses fall about as the square of the effort.
            effort = math.ceil(effort * min(2, math.sqrt((1 - recall) / (1 - self.job.recall))))
        runs = self.repeat(lambda: len(peer.build(x, shape, effort)), self.patience)
        return timed_record(runs, recall, peak, f"effort {effort}" if effort else "")

    def warm_up(self, build: Callable[[], Array]) -> tuple[float, int]:
        """The recall and the peak memory, with the data, of a run that is not timed."""
        ids, peak = self.meter.watched(build)
        return float(self.score(ids).mean()), peak + self.x.nbytes

    def repeat(self, work: Callable[[], Any], patience: float) -> list[tuple[Any, float]]:
        runs = [self.meter.timed(work)]
        while len(runs) < self.repeats and sum(seconds for _, seconds in runs) < patience:
            runs.append(self.meter.timed(work))
        return runs


def timed_record(runs: list[tuple[Any, float]], recall: float, peak: int, setting: str) -> Record:
    times = [seconds for _, seconds in runs]
    return {
        "seconds": statistics.median_low(times),
        "runs": times,
        "recall": recall,
        "peak_bytes": peak,
        "setting": setting,
    }


def jobs_named(name: str) -> dict[str, Job]:
    if name in JOBS:
        return {name: JOBS[name]}
    path = Path(name)
    if not path.is_file():
        raise click.UsageError(f"{name} is neither a file nor one of the jobs: {', '.join(JOBS)}")
    return {path.stem: Job(path), f"{path.stem}-search": Job(path, "search")}


def read_ann_benchmarks(path: Path, xp: Any, most_rows: int | None) -> sets.Dataset:
    train, test = read_vectors(path, "train"), read_vectors(path, "test")
    return sets.Dataset(
        xp.asarray(train.values[:most_rows], np.float32),
        xp.asarray(test.values[: sets.QUERIES], np.float32),
        train.metric or "euclidean",
    )


@click.command(epilog=f"Jobs: {', '.join(JOBS)}.")
@click.argument("names", nargs=-1, metavar="[JOB | FILE.hdf5]...")
@device_option
@click.option(
    "--only", multiple=True, type=click.Choice([*OURS, *PEERS]), help="Contenders to run."
)
@click.option("--repeats", default=5, show_default=True, help="Timed runs, after one to warm up.")
@click.option(
    "--patience",
    default=3.0,
    show_default=True,
    help="Seconds after which any contender but knngraph's default stops repeating.",
)
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    default=sets.DATA / "bench.json",
    help="The results. The table and the plot go beside them, as .md and .png.",
)
@sets.rows_option
@sets.sources_option
def main(
    names: tuple[str, ...], device: Device, only: tuple[str, ...], repeats: int, patience: float,
    out: Path, most_rows: int | None, sources: Path,
) -> None:  # fmt: skip
    """Run the named jobs and ann-benchmarks files; by default, the jobs that suit the device."""
    meter = Meter(device)
    jobs = [job for name in names or DEFAULT_JOBS[meter.device] for job in jobs_named(name).items()]
    out.parent.mkdir(parents=True, exist_ok=True)
    machine = {"hardware": meter.hardware, "product_tflops": meter.product_tflops()}

    @lru_cache(maxsize=1)
    def load(dataset: str | Path, queries: int) -> sets.Dataset:
        if isinstance(dataset, Path):
            return read_ann_benchmarks(dataset, meter.xp, most_rows)
        return sets.load(dataset, meter.xp, most_rows, sources, min(queries, most_rows or queries))

    records: list[Record] = []
    for name, job in jobs:
        race = Race(job, load(job.dataset, job.queries), meter, repeats, patience)
        click.echo(f"{name}: {len(race.x):,} x {race.x.shape[1]}", err=True)
        about = {"job": name, "task": job.task, "target": job.recall, "shape": race.x.shape}
        for contender, run in race.contenders():
            if only and contender not in only:
                continue
            try:
                result = run()
                outcome = f"{result['seconds']:.3f} s, recall {result['recall']:.4f}"
            except Exception as error:  # One library's failure must not cost the others' results.
                outcome = f"{type(error).__name__}: {error}"
                result = {"error": outcome}
            click.echo(f"  {contender}: {outcome}", err=True)
            records.append({**about, **machine, "contender": contender, **result})
            out.write_text(json.dumps(records, indent=1))
    click.echo(write_report(records, out))


if __name__ == "__main__":
    main()
