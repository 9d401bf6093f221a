"""The files beside an image in which GDAL keeps its place, mask or labels."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from pooldnn.cli.output import destination, replacing
from pooldnn.core.errors import InvalidArguments

_OF_ANY_FORMAT = ".wld", ".tab", ".rpb", "_rpc.txt"  # each places every image of its stem


def has_sidecar(path: Path) -> bool:
    """Whether GDAL would read another file with this one, and so is worth importing."""
    others = _beside(path, *_OF_ANY_FORMAT, f"{path.suffix}.aux.xml", f"{path.suffix}.msk")
    return bool(_world_files(path) or others)


@contextmanager
def replacing_image(
    path: Path, source: Path, sidecar: bytes, is_placed: bool
) -> Iterator[IO[bytes]]:
    """A file as from `replacing`, with an `.aux.xml` beside it if `sidecar` has any text for one.

    The sidecars of an earlier image go with it: GDAL would believe them of the new one. One that
    may be another image's stays, and only a result with a place of its own may lie beside it.
    """
    own, *stale = (Path(f"{path}{suffix}") for suffix in (".aux.xml", ".ovr", ".msk"))
    if path.exists():
        needed = list(map(destination, _world_files(source)))
        stale += [each for each in _world_files(path) if destination(each) not in needed]
    for other in _world_files(path) + _beside(path, *_OF_ANY_FORMAT):
        if not (is_placed or other in stale):
            raise InvalidArguments(f"{other} would georeference {path}; choose another output")
    with ExitStack() as stack:
        if sidecar:
            stack.enter_context(replacing(own, [source])).write(sidecar)
        yield stack.enter_context(replacing(path, [source]))
    for each in filter(Path.is_file, stale if sidecar else [own, *stale]):
        each.unlink()


def _world_files(path: Path) -> list[Path]:
    kind = path.suffix[1:].lower()
    return _beside(path, f".{kind[0]}{kind[-1]}w", f".{kind}w") if kind else []


def _beside(path: Path, *endings: str) -> list[Path]:
    """The files that have the stem of `path` and one of these endings, in either case."""
    names = (f"{path.stem}{each}" for ending in endings for each in (ending, ending.upper()))
    return list(filter(Path.is_file, map(path.with_name, names)))
