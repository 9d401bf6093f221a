"""A model as bytes: those of its own file, and those that it takes from the files beside it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pooldnn.core.dtypes import Array
from pooldnn.core.errors import InvalidArguments, invalid, printable
from pooldnn.core.mapped import Bytes, chunks_of
from pooldnn.core.memory import ALIGNMENT
from pooldnn.integrations.onnx.snapshot import MappedSnapshot, Snapshot
from pooldnn.runtime.disk import DiskCache

if TYPE_CHECKING:
    from onnx import ModelProto

    Source = str | os.PathLike[str] | bytes | bytearray | memoryview | ModelProto

_LARGEST_FILE = 2**31  # protobuf's limit


class Piece(NamedTuple):
    """Where a model says that an external tensor lies."""

    location: str
    offset: int
    length: int  # at most


class ModelFiles:
    """A model's bytes as they were when it was loaded. Of other files it holds only its pieces.

    One that `is_public` came from a path, and so may be written to disk.
    """

    def __init__(
        self, main: Snapshot, subject: str = "the bytes are", cache: DiskCache | None = None
    ) -> None:
        self.main, self.subject = main, subject  # which begins an error about them
        self.is_public = isinstance(main, MappedSnapshot)
        self.external = Snapshot(np.empty(0, np.uint8))
        self.spans: dict[Piece, tuple[int, int]] = {}  # the start and the end of each in that
        self._folder: _Folder | None = None
        self.cache = cache

    @classmethod
    def of(
        cls, source: Any, cache: DiskCache | None = None, meanwhile: Callable[[], object] = tuple
    ) -> ModelFiles:
        """The files of a path or of bytes. `cache` and `meanwhile` are `MappedSnapshot`'s."""
        if isinstance(source, bytes | bytearray | memoryview):
            return cls(Snapshot(np.frombuffer(bytes(source), np.uint8)))
        if not isinstance(source, str | os.PathLike):
            raise invalid("model", source, "must be a path, a file's bytes or a ModelProto")
        name = printable(str(path := Path(os.fsdecode(source))))
        try:
            if not path.is_file():  # a pipe can be read only once
                main = Snapshot(np.frombuffer(path.read_bytes(), np.uint8))
            elif (size := path.stat().st_size) > _LARGEST_FILE:
                raise InvalidArguments("it is no ONNX model, whose own file holds at most 2 GB")
            else:
                read = partial(_read, [(path.absolute(), 0, size, 0)])
                main = MappedSnapshot(read, cache, meanwhile)
        except (OSError, ValueError) as error:
            raise InvalidArguments(f"{name}: {getattr(error, 'strerror', error)}") from None
        files = cls(main, f"{name} is", cache)
        files._folder = _Folder(path)
        return files

    @property
    def has_folder(self) -> bool:
        """Whether it can have external tensors."""
        return bool(self._folder or self.spans)

    def check(self, piece: Piece) -> None:
        """Raise `OSError` or `ValueError` unless the model may read it."""
        if piece not in self.spans:
            self._length(piece)

    def fetch(self, pieces: Sequence[Piece]) -> None:
        """Take these pieces from their files, unless it has them."""
        if self.spans.keys() >= {*pieces}:
            return
        assert self._folder
        spans, parts, start = {}, [], 0
        for piece in dict.fromkeys(pieces):
            length = self._length(piece)
            padding = -length % ALIGNMENT
            parts.append((self._folder.file(piece.location), piece.offset, length, padding))
            spans[piece], start = (start, start + length), start + length + padding
        self.external, self.spans = MappedSnapshot(partial(_read, parts), self.cache), spans

    def bytes_of(self, piece: Piece) -> Array:
        """The bytes of a piece that was fetched."""
        return self.external.data[slice(*self.spans[piece])]

    def _length(self, piece: Piece) -> int:
        assert self._folder
        size = self._folder.file(piece.location).stat().st_size
        if not 0 <= piece.offset <= size:
            raise ValueError(f"its offset is {piece.offset}, and the file has {size} bytes")
        return min(piece.length, size - piece.offset)


def _read(parts: Sequence[tuple[Path, int, int, int]]) -> Iterator[Bytes]:
    for path, offset, length, padding in parts:
        with path.open("rb", buffering=0) as file:
            file.seek(offset)
            yield from chunks_of(file, length)
            if file.tell() < offset + length:
                raise ValueError("it was cut short while it was read")
        yield bytes(padding)


class _Folder:
    """The files that a model may read.

    A model that is a link has two folders: in Hugging Face's cache, `snapshots/abc/model.onnx` and
    its weights are both links into `blobs/`. ONNX's own reader refuses every link.
    """

    def __init__(self, model: Path) -> None:
        self._roots = model.parent.resolve(), model.resolve().parent
        self._files: dict[str, Path] = {}

    def file(self, location: str) -> Path:
        if location not in self._files:
            if Path(location).anchor:
                raise ValueError("its path must be relative to the model's folder")
            beside, beside_target = (root / location for root in self._roots)
            file = (beside if os.path.lexists(beside) else beside_target).resolve()
            if not any(map(file.is_relative_to, self._roots)):
                raise ValueError("it lies outside the model's folder")
            if not file.is_file():
                raise ValueError("it is missing, or is not a plain file")
            self._files[location] = file
        return self._files[location]
