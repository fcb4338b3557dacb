"""`knngraph build`."""

import json
from pathlib import Path
from typing import Any, get_args

import click

from knngraph.cli.build_summary import render_summary
from knngraph.cli.options import FILE, json_option, key_option, output_option
from knngraph.errors import InputError
from knngraph.formats.output import check_output
from knngraph.formats.table import check_graph_name, read_vectors
from knngraph.settings import Algo, Device, Kind, MetricName


@click.command("build")
@click.argument("data", type=FILE)
@output_option("GRAPH", "The graph file to write (HDF5).")
@click.option("-k", "--degree", type=int, help="Neighbours in each row.  [default: 64]")
@click.option(
    "--kind",
    type=click.Choice(get_args(Kind)),
    default="search",
    show_default=True,
    help="search: edges chosen for navigation. knn: each row's nearest rows.",
)
@click.option(
    "--intermediate-degree",
    type=int,
    help="The degree of the kNN graph that a search graph is cut from.  [default: 2 x degree]",
)
@click.option(
    "--metric",
    type=click.Choice(get_args(MetricName)),
    help="[default: the one that an ann-benchmarks file names, else euclidean]",
)
@click.option(
    "--recall", default=0.95, show_default=True, help="The recall that the kNN stage must reach."
)
@click.option(
    "--algo",
    type=click.Choice(get_args(Algo)),
    default="auto",
    show_default=True,
    help="auto is ivf-pq, or exact where that is no more work.",
)
@click.option("--device", type=click.Choice(get_args(Device)), default="auto", show_default=True)
@click.option("--seed", default=0, show_default=True, help="The same seed gives the same graph.")
@key_option
@click.option("--n-lists", type=int, help="Tuning: how many lists the rows are sorted into.")
@click.option("--n-probes", type=int, help="Tuning: how many lists each row searches.")
@click.option("--pq-dim", type=int, help="Tuning: 8-bit PQ codes for each row.")
@click.option("--refine-ratio", type=float, help="Tuning: candidates refined for each neighbour.")
@click.option(
    "--memory-limit",
    metavar="SIZE",
    help="Working memory of the device, such as 8GiB. A larger build goes in parts.  "
    "[default: what is free]",
)
@click.option(
    "--work-dir",
    metavar="DIR",
    help="Keep finished parts here, so that the same command resumes after a crash.",
)
@click.option(
    "--scheduler",
    metavar="ADDRESS",
    help="Run the parts on this Dask cluster, or with 'local' on a new one on this machine.",
)
@json_option
@click.option("--quiet", is_flag=True, help="Print only warnings, errors and what --json asks for.")
def build_command(
    data: Path, output: Path, key: str | None, as_json: bool, quiet: bool, **flags: Any
) -> None:
    """Build a graph of the vectors in DATA, audit it, and write it.

    The default is a search graph, for nearest-neighbour search: some of its edges are not true
    neighbours. For UMAP, clustering or anything else that needs those, pass --kind knn.

    DATA is .npy, .npz, HDF5, .h5ad, .fvecs, .bvecs, .fbin, .f16bin, .u8bin or .i8bin. The build
    finds its own settings for --recall. A tuning flag that is given is obeyed instead.
    """
    check_output(output, data)
    check_graph_name(output)
    vectors = read_vectors(data, key)
    if vectors.unsupported_metric and not flags["metric"]:
        raise InputError(
            f"{data} is meant for the metric {vectors.unsupported_metric!r}, which knngraph "
            "lacks. Pass --metric to use another."
        )
    flags["metric"] = flags["metric"] or vectors.metric or "euclidean"

    from knngraph.cli.terminal import terminal_progress
    from knngraph.parts.resources import Files, Resources
    from knngraph.parts.route import build_within
    from knngraph.settings import Settings

    resources = Resources.of(*map(flags.pop, ("memory_limit", "work_dir", "scheduler")))
    files = Files(data.absolute(), key, output.absolute())
    with terminal_progress(quiet) as progress:
        graph = build_within(vectors.values, Settings(**flags), resources, progress, files)
    if as_json:
        click.echo(json.dumps(graph.summary, indent=2))
    elif not quiet:
        click.echo(render_summary(graph.summary, click.format_filename(output)))
