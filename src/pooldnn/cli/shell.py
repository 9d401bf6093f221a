"""What surrounds every command: the parser, messages for failures, signals and `--version`."""

from __future__ import annotations

import io
import signal
import sys
from collections.abc import Callable
from functools import wraps
from importlib import metadata
from typing import Annotated, Any

import typer
from typer import Option

from pooldnn.core import system
from pooldnn.core.errors import Error

MISMATCH, BAD_INPUT = 1, 2

app = typer.Typer(
    help="Neural networks and their primitives, compiled for the CPU at hand.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def command(function: Callable[..., None]) -> Callable[..., None]:
    """A command whose expected failures end in a message, not a traceback."""

    @wraps(function)
    def reporting(**arguments: Any) -> None:
        try:
            return function(**arguments)
        except BrokenPipeError:
            raise  # typer ends quietly when the reader has gone
        except OSError as error:
            message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        except (Error, MemoryError, ModuleNotFoundError) as error:
            message = str(error)
        typer.echo(f"pooldnn: {message}", err=True)
        raise typer.Exit(BAD_INPUT)

    return app.command()(reporting)


def version_of(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"pooldnn {version_of('pooldnn')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """What may stand before a command."""


def main() -> None:
    """Run the command line. Being terminated unwinds it, so no partial file stays behind."""
    for number in system.TERMINATIONS:
        if signal.getsignal(number) == signal.SIG_DFL:  # `nohup` has it ignored
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a locale may lack a name's letters
    app(prog_name="pooldnn")
