"""What the commands write: files that appear whole or not at all, and progress."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

from pooldnn.core import files
from pooldnn.core.errors import InvalidArguments


def destination(path: Path) -> Path:
    """Where a file written as `path` ends up, past every link and `..`."""
    return Path(os.path.realpath(path))


@contextmanager
def replacing(path: Path, inputs: Sequence[Path]) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only if the block ends well."""
    target = destination(path)
    # Either may exist alone: `missing/../x` has a destination, and a pipe has none.
    found = [each for each in (path, target) if each.exists()]
    if str(path) == "-" or any(map(_is_standard_output, found)):
        raise InvalidArguments(f"{path} is where messages go; name a file for the result")
    for existing in found:
        if not existing.is_file():
            raise InvalidArguments(f"{path} is not a regular file, so it cannot be replaced")
        if any(map(existing.samefile, inputs)):
            raise InvalidArguments(f"{path} is also an input; choose another output")
    try:
        with files.replacing([target]) as (file,):
            yield file
    except OSError as error:
        is_ours = error.filename is None or Path(error.filename).parent == target.parent
        if not is_ours or isinstance(error, BrokenPipeError):
            raise
        raise InvalidArguments(f"{path}: {error.strerror or error}") from None


def _is_standard_output(path: Path) -> bool:
    """With output redirected, `/dev/stdout` leads to a log that replacing would destroy."""
    return any(os.path.samestat(path.stat(), os.fstat(fd)) for fd in (1, 2))


def progress_bar(*, wanted: bool = True) -> Progress:
    """On standard error, if that is a terminal. It has no thread that could disturb a timing."""
    console = Console(stderr=True)
    console.quiet = not (wanted and console.is_terminal)  # a disabled bar may still end its line
    return Progress(
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=console,
        disable=console.quiet,
        transient=True,
        auto_refresh=False,
        redirect_stdout=os.isatty(1),
    )
