"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

from knngraph.formats.table import GRAPH_FORMATS
from knngraph.settings import Kind, MetricName

Command = TypeVar("Command", bound=Callable[..., Any])

# The readers and writers check paths themselves, and their messages give a remedy.
FILE = click.Path(path_type=Path, readable=False)

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
key_option = click.option(
    "--key",
    metavar="NAME",
    help="The array of vectors in an HDF5, .npz, .h5ad or .mat file.  "
    "[default: train, obsm/X_pca, or the only matrix]",
)


def output_option(metavar: str, help: str) -> Callable[[Command], Command]:
    return click.option("-o", "--output", type=FILE, required=True, metavar=metavar, help=help)


def source_options(command: Command) -> Command:
    """Pass `data`, `key`, `graph_key`, `format`, `metric` and `kind`, each None if not given."""
    options = [
        click.option("--data", type=FILE, metavar="DATA", help="The vectors behind the graph."),
        key_option,
        click.option(
            "--graph-key",
            metavar="NAME",
            help="The graph's array in an HDF5, .npz, .h5ad or .mat file.",
        ),
        click.option(
            "--from",
            "format",
            type=click.Choice(GRAPH_FORMATS),
            help="The graph's format, where its name and contents leave a doubt.",
        ),
        click.option(
            "--metric",
            type=click.Choice(get_args(MetricName)),
            help="The graph's metric, where its file does not say.",
        ),
        click.option(
            "--kind",
            type=click.Choice(get_args(Kind)),
            help="Whether the edges are for navigation or lead to the nearest rows, "
            "where the file does not say.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command
