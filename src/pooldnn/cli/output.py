"""The commands' output files, which appear whole or not at all, and never replace an input."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from pooldnn.core import files
from pooldnn.core.errors import InvalidArguments


def destination(path: Path) -> Path:
    """Where a file written as `path` ends up, past every link and `..`."""
    return Path(os.path.realpath(path))


@contextmanager
def replacing(path: Path, inputs: Sequence[Path]) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only if the block ends well."""
    _require_replaceable(path, inputs)
    target = destination(path)
    try:
        with files.replacing([target]) as (file,):
            yield file
    except OSError as error:
        is_ours = error.filename is None or Path(error.filename).parent == target.parent
        if not is_ours or isinstance(error, BrokenPipeError):
            raise
        raise InvalidArguments(f"{path}: {error.strerror or error}") from None


@contextmanager
def replacing_by_name(path: Path, inputs: Sequence[Path]) -> Iterator[Path]:
    """A name that takes the place of `path` as in `replacing`, for a library that creates files."""
    _require_replaceable(path, inputs)
    with _staged(path) as new:
        yield new


@contextmanager
def replacing_folder(path: Path, inputs: Sequence[Path]) -> Iterator[Path]:
    """A folder that takes the place of `path`, and all in it, only if the block ends well."""
    target = destination(path)
    if target.exists() and not target.is_dir():
        raise InvalidArguments(f"{path} is not a folder, so it cannot be replaced by one")
    if any(_lies_in(each, target) for each in inputs):
        raise InvalidArguments(f"{path} is also an input, or holds one; choose another output")
    _require_outside(path, inputs)
    with _staged(path) as new:
        new.mkdir()
        yield new


@contextmanager
def _staged(path: Path) -> Iterator[Path]:
    """A name in a hidden folder. What the block puts there then takes the place of `path`."""
    target = destination(path)
    staging = target.with_name(files.STAGED_PREFIX + os.urandom(8).hex())
    new, old = staging / "new", staging / "old"
    try:
        staging.mkdir()
    except OSError as error:
        raise InvalidArguments(f"{path}: {error.strerror}") from None
    try:
        yield new
        if target.exists():
            shutil.copymode(target, new)
        if target.is_dir():
            target.rename(old)
        new.replace(target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        shutil.rmtree(staging)


def _require_replaceable(path: Path, inputs: Sequence[Path]) -> None:
    # Either may exist alone: `missing/../x` has a destination, and a pipe has none.
    found = [each for each in (path, destination(path)) if each.exists()]
    if str(path) == "-" or any(map(_is_standard_output, found)):
        raise InvalidArguments(f"{path} is where messages go; name a file for the result")
    _require_outside(path, inputs)
    for existing in found:
        if not existing.is_file():
            raise InvalidArguments(f"{path} is not a regular file, so it cannot be replaced")
        if any(map(existing.samefile, inputs)):
            raise InvalidArguments(f"{path} is also an input; choose another output")


def _require_outside(path: Path, inputs: Sequence[Path]) -> None:
    for folder in filter(Path.is_dir, inputs):
        if _lies_in(path, folder):
            raise InvalidArguments(f"{path} lies in the input {folder}; choose another output")


def _lies_in(path: Path, folder: Path) -> bool:
    """Whether `path` is `folder` or lies in it. Names cannot tell, where case is ignored."""
    places = destination(path), *destination(path).parents
    return folder.exists() and any(each.exists() and each.samefile(folder) for each in places)


def _is_standard_output(path: Path) -> bool:
    """Whether messages go to `path`: `/dev/stdout` may lead to a log, which must not be lost."""
    return any(os.path.samestat(path.stat(), os.fstat(fd)) for fd in (1, 2))
