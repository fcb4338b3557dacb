"""Times `dedup` beside other ways to do its job, and measures the true recall of each."""

import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import dedup_peers
import knngraph
import sets
from knngraph.data.arrays import Array, namespace, spans, to_host
from knngraph.results import DedupResult
from knngraph.settings import Device
from meter import Meter, device_option
from report import Record, markdown
from scoring import dedup_recall, unit_rows

SIMILARITY, FILES = 0.95, 40
PEERS = {
    "gpu": {"torch": dedup_peers.torch_all_pairs},
    "cpu": {"semhash": dedup_peers.semhash},
}


@dataclass(frozen=True)
class Lab:
    meter: Meter
    most_rows: int | None
    sources: Path
    repeats: int

    def rows(self, usual: int) -> int:
        return min(usual, self.most_rows or usual)

    def dedup(self, x: Array) -> DedupResult:
        return knngraph.dedup(x, similarity=SIMILARITY, device=self.meter.device)

    def timed(self, work: Callable[[], Any]) -> tuple[Any, Record]:
        """The result of a warm-up run, with its growth in memory and the median time of later
        runs."""
        result, growth = self.meter.watched(work)
        seconds = statistics.median(self.meter.timed(work)[1] for _ in range(self.repeats))
        return result, {"Seconds": f"{seconds:.3f}", "Added GB": f"{growth / 1e9:.2f}"}

    def ours(self, x: Array) -> Record:
        result, figures = self.timed(partial(self.dedup, x))
        return {
            "Method": "knngraph",
            **figures,
            **scored(x, result.keep),
            **printed(result.summary),
        }


def scored(x: Array, keep: Array) -> Record:
    recall = dedup_recall(x, to_host(keep), SIMILARITY)
    return {"Dropped": f"{int((~keep).sum()):,}", "True recall": f"{recall:.4f}"}


def printed(summary: dict[str, Any]) -> Record:
    mean, low, high = summary["recall"].values()
    return {"Printed": "not measured" if mean is None else f"{mean:.4f} ({low:.4f} to {high:.4f})"}


def moved(x: Array, similarities: Array) -> Array:
    """Rows of length 1 that have these cosine similarities with the rows of `x`."""
    xp, x = namespace(x), unit_rows(x.astype(np.float32))
    steps = xp.random.default_rng(3).standard_normal(x.shape, dtype=np.float32)
    steps = unit_rows(steps - x * (steps * x).sum(axis=1, keepdims=True))
    cosines = xp.asarray(similarities, np.float32)[:, None]
    return cosines * x + xp.sqrt(1 - cosines**2) * steps


def with_near_copies(n: int, xp: Any, dtype: type) -> Array:
    """n rows of 768 dimensions. 5% are near-copies, at a similarity of 0.95 to 1 to another row.

    The `manifold` recipe alone is so dense that its own rows would match, so noise is added.
    """
    x = xp.empty((n, 768), dtype)
    for seed, span in enumerate(spans(n, 500_000), start=1):
        rows = sets.manifold(span.stop - span.start, 768, xp, seed)
        rows += 0.2 * xp.random.default_rng(-seed % 2**32).standard_normal(rows.shape, np.float32)
        x[span] = unit_rows(rows)
    random = np.random.default_rng(0)
    copies, originals = random.permutation(n)[: n // 20 * 2].reshape(2, -1)
    x[copies] = moved(x[originals], random.uniform(SIMILARITY, 1, len(copies)))
    return x


def text(lab: Lab) -> Iterator[Record]:
    """Real sentences, beside each installed peer and the one-cluster method."""
    x = sets.load("text", lab.meter.xp, lab.most_rows, lab.sources).rows
    yield lab.ours(x)
    for name, peer in PEERS[lab.meter.device].items():
        if find_spec(name):
            keep, figures = lab.timed(partial(peer, x, SIMILARITY))
            yield {"Method": name, **figures, **scored(x, keep)}
    yield {"Method": "one cluster", **scored(x, dedup_peers.one_cluster(x, SIMILARITY))}


def large(lab: Lab) -> Iterator[Record]:
    """10M x 768 in float16, with 5% near-copies."""
    yield lab.ours(with_near_copies(lab.rows(10_000_000), lab.meter.xp, np.float16))


def parquet(lab: Lab) -> Iterator[Record]:
    """The whole command, on 5M x 768 in float32 in 40 Parquet files, beside reading them."""
    x = with_near_copies(lab.rows(5_000_000), lab.meter.xp, np.float32)
    with tempfile.TemporaryDirectory() as name:
        folder, output = Path(name, "in"), Path(name, "out.parquet")
        write_shards(x, folder)
        line = [sys.executable, "-m", "knngraph", "dedup", folder, "-o", output, "--json"]
        line += ["--similarity", SIMILARITY, "--id-column", "id", "--device", lab.meter.device]
        done, figures = lab.timed(partial(subprocess.check_output, list(map(str, line))))
        keep = pq.read_table(output)["keep"].to_numpy()
        about = {"Seconds": figures["Seconds"], **scored(x, keep), **printed(json.loads(done))}
        yield {"Method": "knngraph", **about}
        _, figures = lab.timed(lambda: len(pq.read_table(folder)))
        yield {"Method": "`read_table`", "Seconds": figures["Seconds"]}


def write_shards(x: Array, folder: Path) -> None:
    """Writes Parquet files with pyarrow's defaults: a column of lists, compressed with Snappy."""

    def write(number: int, span: slice) -> None:
        rows = to_host(x[span])
        lists = pa.ListArray.from_arrays(np.arange(len(rows) + 1) * x.shape[1], rows.ravel())
        table = pa.table({"id": np.arange(span.start, span.stop), "embedding": lists})
        pq.write_table(table, folder / f"part-{number}.parquet")

    folder.mkdir()
    with ThreadPoolExecutor() as pool:
        list(pool.map(write, range(FILES), spans(len(x), -(-len(x) // FILES))))


def rare(lab: Lab) -> Iterator[Record]:
    """200 pairs just inside the threshold, among 1M x 128."""
    x = sets.manifold(lab.rows(1_000_000), 128, lab.meter.xp)
    x[-200:] = moved(x[:200], np.full(200, 0.9901))
    result = knngraph.pairs(x, similarity=0.99, device=lab.meter.device)
    planted = (result.neighbors - result.rows == len(x) - 200) & (result.rows < 200)
    yield {"Found": int(planted.sum()), "Pairs": len(result.rows), **printed(result.summary)}


def group(lab: Lab) -> Iterator[Record]:
    """200,000 x 768: ordinary rows, and rows that all match each other."""
    x = with_near_copies(lab.rows(200_000), lab.meter.xp, np.float32)
    one = x[np.zeros(len(x), int)]
    for name, rows in {
        "ordinary": x,
        "alike": moved(one, np.full(len(x), 0.99)),
        "equal": one,
    }.items():
        result, figures = lab.timed(partial(lab.dedup, rows))
        yield {"Rows": name, **figures, "Dropped": f"{result.summary['dropped']:,}"}


PARTS = {part.__name__: part for part in (text, large, parquet, rare, group)}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@device_option
@click.option("--repeats", default=5, show_default=True, help="Timed runs, after one to warm up.")
@sets.rows_option
@sets.sources_option
def main(
    parts: tuple[str, ...], device: Device, repeats: int, most_rows: int | None, sources: Path
) -> None:
    """Print the named tables, by default all, as Markdown."""
    lab = Lab(Meter(device), most_rows, sources, repeats)
    for name in parts or PARTS:
        # Data that was cut from an earlier table's cached block would keep that whole block in the
        # pool. The job could then use the rest of it without its memory being counted.
        lab.meter.release_unused()
        table = markdown(list(PARTS[name](lab)))
        click.echo(f"## {name}\n\n{PARTS[name].__doc__} {lab.meter.hardware}.\n\n{table}")


if __name__ == "__main__":
    main()
