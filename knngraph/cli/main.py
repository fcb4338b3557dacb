"""The `knngraph` command, and the one place where a failure becomes an exit status."""

import re
import signal
from typing import Any, NoReturn

import click

from knngraph.cli.audit_command import audit_command
from knngraph.cli.build_command import build_command
from knngraph.cli.export_command import export_command
from knngraph.cli.gen_blobs_command import gen_blobs_command
from knngraph.cli.repair_command import repair_command
from knngraph.errors import AuditError, InputError, MachineError
from knngraph.parts.signals import handled
from knngraph.version import VERSION

FAULTS_FOUND, BAD_INPUT, MACHINE_FAILED, SIGNALLED = 1, 2, 3, 128


class Terminated(KeyboardInterrupt):
    """What a batch system sends cleans up as Ctrl-C does."""


class Commands(click.Group):
    """Ends every foreseeable failure with one message and no traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with handled(signal.SIGTERM, _terminate):
                return super().invoke(ctx)
        except AuditError as error:
            _fail(FAULTS_FOUND, str(error))
        except InputError as error:
            _fail(BAD_INPUT, str(error))
        except MachineError as error:
            _fail(MACHINE_FAILED, str(error))
        except MemoryError as error:
            cause = f"out of memory ({error})" if str(error) else "out of memory"
            _fail(MACHINE_FAILED, f"{cause}. Free some, or use fewer rows or a smaller degree.")
        except BrokenPipeError:
            raise  # click ends quietly when the reader of its output has gone
        except OSError as error:
            _fail(MACHINE_FAILED, f"{error}. Check the disk and its free space.")
        except KeyboardInterrupt as stop:
            number = signal.SIGTERM if isinstance(stop, Terminated) else signal.SIGINT
            _fail(SIGNALLED + number, "interrupted. No partial output was left.")


def _terminate(*_: object) -> NoReturn:
    raise Terminated


def _fail(status: int, message: str) -> NoReturn:
    # A message may quote names from a file, which must not control the terminal.
    text = re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], message)
    click.echo(f"Error: {text}", err=True)
    raise SystemExit(status)


@click.group(
    cls=Commands,
    commands=[
        gen_blobs_command,
        build_command,
        audit_command,
        repair_command,
        export_command,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(VERSION, prog_name="knngraph")
def main() -> None:
    """Build and audit k-nearest-neighbour graphs, on the GPU or the CPU.

    Exit status: 0 success, 1 the audit found faults, 2 bad usage or input, 3 the machine failed.
    """
