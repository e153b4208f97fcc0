"""The `lampost` command. Each module here holds one command and imports its heavy parts only when run."""

import contextlib
import gc
import sys
from importlib import import_module
from typing import Any

import click

from lampost import __version__
from lampost.announcing import PlainText
from lampost.errors import LampostError

_COMMANDS = (
    "run",
    "plan",
    "list",
    "eval",
    "status",
    "verify",
    "pack",
    "clean",
    "debug",
    "import",
    "merge",
    "query",
    "view",
    "plot",
    "report",
    "law",
    "suggest",
    "fit",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> "list[str]":
        return [*_COMMANDS]  # `list` is one of this package's modules

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"lampost.cli.{cmd_name}").command if cmd_name in _COMMANDS else None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="lampost")
def commands() -> None:
    """Sweep solvable neural-network models into Zarr cubes, and report their scaling laws.

    Exit status: 0 done; 1 failed cells, damage or a failed check; 2 bad input; 130 interrupted.
    """


def main() -> None:
    """Runs a command, and turns lampost's errors into one line and an exit status."""
    gc.set_threshold(10_000)  # by default, collecting while libraries load takes a tenth of a short command
    with (
        contextlib.redirect_stdout(PlainText(sys.stdout)),
        contextlib.redirect_stderr(PlainText(sys.stderr)),
    ):
        status = _run()
    sys.exit(status)


def _run() -> Any:
    # A model that parses its own command line must not find this one.
    arguments, sys.argv = sys.argv[1:], sys.argv[:1]
    try:
        status = commands.main(arguments, prog_name="lampost", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        status = error.exit_code
    except (click.Abort, KeyboardInterrupt):
        status = 130
    except LampostError as error:
        click.echo(f"error: {error}", err=True)
        status = error.exit_status
    except OSError as error:
        click.echo(f"error: {error}", err=True)
        status = 1
    return status
