"""What the commands write: files that appear whole or not at all, and progress."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

from pooldnn.core.errors import InvalidArguments


@contextmanager
def replacing(path: Path, inputs: Iterable[Path]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only if the block ends well."""
    if str(path) == "-" or _is_standard_output(path):
        raise InvalidArguments(f"{path} is where messages go; name a file for the result")
    if path.exists():
        if not path.is_file():
            raise InvalidArguments(f"{path} is not a regular file, so it cannot be replaced")
        if any(map(path.samefile, inputs)):
            raise InvalidArguments(f"{path} is also an input; choose another output")
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".pooldnn-{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
        partial.replace(target)
    except OSError as error:
        if error.filename not in (None, str(partial)) or isinstance(error, BrokenPipeError):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def _is_standard_output(path: Path) -> bool:
    """With output redirected, `/dev/stdout` leads to a log that replacing would destroy."""
    return path.exists() and any(os.path.samestat(path.stat(), os.fstat(fd)) for fd in (1, 2))


def progress_bar(*, wanted: bool = True) -> Progress:
    """On standard error, if that is a terminal. It has no thread that could disturb a timing."""
    console = Console(stderr=True)
    return Progress(
        BarColumn(), TaskProgressColumn(), TimeRemainingColumn(),
        console=console, disable=not (wanted and console.is_terminal), transient=True,
        auto_refresh=False, redirect_stdout=os.isatty(1),
    )  # fmt: skip
