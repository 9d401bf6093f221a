"""Files that appear whole or not at all, however the process that writes them ends."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from pooldnn.core import system

STAGED_PREFIX = ".pooldnn-"


@contextmanager
def replacing(paths: Sequence[Path]) -> Iterator[list[IO[bytes]]]:
    """Files that take the places of `paths` if the block ends well, once all are complete.

    Until then the system deletes them with the process, even one that is killed outright. A path
    that is a link is itself replaced.
    """
    staged = [path.with_name(STAGED_PREFIX + os.urandom(8).hex()) for path in paths]
    try:
        with ExitStack() as stack:
            files = [stack.enter_context(system.transient_file(path.parent)) for path in paths]
            yield files
            for file, name in zip(files, staged, strict=True):
                _keep(file, name)
        for name, path in zip(staged, paths, strict=True):
            if path.exists():
                shutil.copymode(path, name)
            name.replace(path)
    finally:
        for name in filter(os.path.lexists, staged):
            name.unlink()


def add(file: IO[bytes], path: Path) -> None:
    """Give a transient file a name, unless a file has that already: others may have mapped it."""
    file.flush()
    try:
        system.link(file, path)
    except FileExistsError:
        return
    except OSError:
        file.seek(0)
        with replacing([path]) as (copy,):
            shutil.copyfileobj(file, copy)


def _keep(file: IO[bytes], name: Path) -> None:
    """Give a transient file a lasting name: by a link, or by a copy where that cannot be made."""
    file.flush()
    try:
        system.link(file, name)
    except OSError:
        file.seek(0)
        with name.open("xb") as copy:
            shutil.copyfileobj(file, copy)
