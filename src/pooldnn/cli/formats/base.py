"""What a format must offer, the result that it is given to write, and its errors."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import IO, Any, Protocol

import numpy as np

from pooldnn.cli.formats.meaning import Meaning, Source, Where
from pooldnn.cli.formats.values import Holds, Values
from pooldnn.cli.progress import progress_bar
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import Error, InvalidArguments
from pooldnn.core.layouts import dense_strides
from pooldnn.functional.tiling import Span, place_of

TILE_BYTES, _CHUNK_BYTES = 1 << 25, 1 << 22


@dataclass(frozen=True)
class Result:
    """A pooled source, which is computed as it is read."""

    source: Source
    values: Values
    meaning: Meaning
    is_transposed: bool = False  # whether the source is the transpose of the file's array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.tiling.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    def tiles(
        self, spans: Sequence[Sequence[Span]] | None = None, mask: Array | None = None
    ) -> Iterator[tuple[Where, Array]]:
        """Each tile's place and values. A gap that no number marks is set in `mask`, or refused."""
        spans = spans or self.blocks(TILE_BYTES)
        count = math.prod(map(len, spans))
        with progress_bar(wanted=count > 1) as progress:
            for tile in progress.track(product(*spans), count):
                with reading(self.source.path, "array"):
                    y = self.values.of(tile)
                if np.ma.is_masked(y) and mask is not None:
                    mask[place_of(tile)] = np.ma.getmaskarray(y)
                elif np.ma.is_masked(y) or (self.values.hides_gaps and self.values.marker in y):
                    marker = "VALUE" if self.values.marker is None else self.values.marker
                    raise InvalidArguments(
                        f"the result of {self.source.path} has gaps, which the output cannot mark "
                        f"in {self.dtype}; pass --dt f32 for NaN, or --nodata {marker} to fill them"
                    )
                yield place_of(tile), np.asarray(y)

    def blocks(self, nbytes: int = _CHUNK_BYTES) -> list[list[Span]]:
        """Tiles of whole chunks of the source, or of about `nbytes` if it has none."""
        rank, grain = len(self.shape), getattr(self.source.data, "chunks", None)
        nbytes = TILE_BYTES if grain else nbytes
        return self.values.tiling.blocks(nbytes, range(rank), grain or [1] * rank)

    def write_raw(self, file: IO[bytes], mask: Array | None = None) -> None:
        """Write the values in C order. On a full disk, a mapping would kill the process."""
        start, strides = file.tell(), np.array(dense_strides(self.shape)) * self.dtype.itemsize
        for place, values in self.tiles(mask=mask):
            corner = start + strides @ [along.start for along in place]
            # From the last axis that is cut, a tile's values follow one another in the file.
            cut = max(np.flatnonzero(np.not_equal(values.shape, self.shape)), default=0)
            for index in np.ndindex(values.shape[:cut]):
                file.seek(int(corner + strides[:cut] @ index))
                file.write(np.ascontiguousarray(values[index]).data)

    def whole(self) -> Array:
        y = np.empty(self.shape, self.dtype)
        for place, values in self.tiles():
            y[place] = values
        return y


class Format(Protocol):
    """What the module of each file format offers."""

    def read(self, path: Path) -> AbstractContextManager[list[Source]]:
        """The file's arrays, which can be read until the block ends."""

    def holds(self, path: Path, source: Source) -> Holds:
        """What a file at `path` could say about the values of this source."""

    def write(self, path: Path, results: Sequence[Result]) -> set[str]:
        """Write the file, and return the words for the parts of their meanings that it keeps."""


def cannot_store(path: Path, what: str, instead: str) -> InvalidArguments:
    return InvalidArguments(f"{path} cannot hold {what}; {instead}")


def only(path: Path, results: Sequence[Result]) -> Result:
    """The one result, for a format that holds no more."""
    if len(results) == 1:
        return results[0]
    source = results[0].source.path
    if not results[0].meaning.dims:
        raise cannot_store(path, f"the {len(results)} images of {source}", "write a .tif file")
    names = ", ".join(str(result.meaning.name) for result in results)
    raise cannot_store(path, f"the variables {names}", f"name one, as {source / 'NAME'}")


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turn whatever a decoder raises for a damaged file into `InvalidArguments`."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.filename and (error.errno or 0) > 0:
            raise  # it could not even be opened
        reason = str(error.__cause__ or error).partition("\n")[0] or type(error).__name__
        raise InvalidArguments(f"{path} is no usable {kind}: {reason}") from None
