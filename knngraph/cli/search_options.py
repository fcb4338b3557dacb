"""The options of the commands that search: `build` and `query`."""

from collections.abc import Callable
from typing import get_args

import click

from knngraph.cli.options import Command, json_option
from knngraph.settings import Algo, Device, MetricName


def _together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def add(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return add


search_options = _together(
    click.option(
        "--metric",
        type=click.Choice(get_args(MetricName)),
        help="[default: the one that an ann-benchmarks file names, else euclidean]",
    ),
    click.option(
        "--recall",
        default=0.95,
        show_default=True,
        help="The share of the true nearest neighbours that must be found.",
    ),
    click.option(
        "--algo",
        type=click.Choice(get_args(Algo)),
        default="auto",
        show_default=True,
        help="auto is ivf-pq, or exact where that is no more work.",
    ),
    click.option(
        "--device", type=click.Choice(get_args(Device)), default="auto", show_default=True
    ),
    click.option(
        "--seed", default=0, show_default=True, help="The same seed gives the same result."
    ),
)

run_options = _together(
    click.option(
        "--memory-limit",
        metavar="SIZE",
        help="Working memory of the device, such as 8GiB. A larger job goes in parts.  "
        "[default: what is free]",
    ),
    click.option(
        "--work-dir",
        metavar="DIR",
        help="Keep finished parts here, so that the same command resumes after a crash.",
    ),
    click.option(
        "--scheduler",
        metavar="ADDRESS",
        help="Run the parts on this Dask cluster, or with 'local' on a new one on this machine.",
    ),
    json_option,
    click.option(
        "--quiet", is_flag=True, help="Print only warnings, errors and what --json asks for."
    ),
)
