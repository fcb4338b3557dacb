"""`knngraph export`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any, get_args

import click

from knngraph.cli.options import FILE, Data, output_option, source_options
from knngraph.errors import InputError
from knngraph.formats.output import atomic_output, check_output
from knngraph.formats.suffixes import check_suffix
from knngraph.formats.table import format_module
from knngraph.settings import Device, Settings

TARGETS = ("npz", "ivecs", "ibin", "parquet", "csr", "h5ad", "hnswlib", "faiss", "diskann")
TARGET_BY_SUFFIX = {f".{target}": target for target in TARGETS} | {".hnsw": "hnswlib"}


@click.command("export")
@click.argument("graph_path", metavar="GRAPH", type=FILE)
@output_option("OUT", "The file to write.")
@click.option(
    "--to", type=click.Choice(TARGETS), help="The format to write.  [default: by the suffix of OUT]"
)
@click.option(
    "-k",
    type=click.IntRange(min=1),
    metavar="N",
    help="Keep only the N nearest neighbours in each row of a kNN graph.",
)
@click.option(
    "--flat",
    is_flag=True,
    help="Write an index with the graph's edges unchanged, in one layer. "
    "By default, an index gets newly chosen edges.",
)
@click.option(
    "--device",
    type=click.Choice(get_args(Device)),
    default="auto",
    show_default=True,
    help="Where to find and prune the candidates for an index's new edges.",
)
@click.option("--seed", default=0, show_default=True, help="The same seed gives the same index.")
@source_options
def export_command(
    graph_path: Path,
    output: Path,
    to: str | None,
    k: int | None,
    flat: bool,
    device: Device,
    seed: int,
    data: Data | None,
    key: str | None,
    **source: Any,
) -> None:
    """Check GRAPH, and write it in another tool's format.

    \b
    npz, ivecs, ibin  plain arrays
    parquet           a table of edges, with the ids of --id-column
    csr               a kNN graph as a SciPy sparse .npz, for scikit-learn
    h5ad              a copy of --data with a kNN graph added, for scanpy
    hnswlib, faiss    an HNSW index made of a search graph and --data
    diskann           a Vamana index: OUT, OUT.data and OUT_metadata.bin
    """
    target = to or TARGET_BY_SUFFIX.get(output.suffix.lower())
    if target is None:
        raise InputError(
            f"cannot tell the format of {output}. Pass --to with one of: {', '.join(TARGETS)}."
        )
    anew = None if flat else Settings(device=device, seed=seed)
    outputs = [output, *(format_module(target).files_beside(output) if target == "diskann" else ())]
    for each in outputs:
        check_output(each, graph_path, data)
    check_suffix(output, target)

    from knngraph.cli.terminal import terminal_progress
    from knngraph.jobs.export import export_graph
    from knngraph.jobs.sources import open_subject

    with terminal_progress() as progress, ExitStack() as stack:
        drafts = [stack.enter_context(atomic_output(each)) for each in outputs]
        subject = open_subject(graph_path, data, key, **source, progress=progress)
        one_file = data if isinstance(data, Path) and data.is_file() else None
        written = export_graph(drafts, subject, target, k, one_file, key, anew, progress)
    rows, degree = written.neighbors.shape
    shown = click.format_filename(output)
    edges = f"{degree} neighbours"
    if written.lengths is not None and written.lengths.min() < degree:
        edges = f"{written.lengths.mean():.1f} neighbours on average"
    if written.upper_layers:
        edges += f", in {1 + len(written.upper_layers)} layers"
    click.echo(f"Wrote {shown}: {rows:,} rows of {edges}, as {target}")
