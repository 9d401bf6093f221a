"""What the formats share."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import IO, Any, Protocol

import numpy as np

from pooldnn.cli.output import progress_bar
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import Error, InvalidArguments
from pooldnn.functional.tiling import Span, Tiling, place_of
from pooldnn.runtime.engine import Engine

TILE_BYTES = 1 << 25
PALETTE, PROFILE, NAMES = "the palette", "the colour profile", "the dimension names"


@dataclass(frozen=True)
class Source:
    path: Path
    data: Any  # it has a shape and a dtype, and takes slices
    letters: str = ""  # of a picture's axes: Y and X, S for a pixel's samples, others for pages
    metadata: dict[str, Any] = field(default_factory=dict)  # by the words that a warning has for it
    is_colour: bool = False  # whether the first samples are red, green and blue


@dataclass(frozen=True)
class Result:
    """A pooled source, which is computed as it is read."""

    source: Source
    tiling: Tiling
    engine: Engine
    nodata: float | None
    is_transposed: bool  # whether the tiling is that of the source's transpose

    def tiles(self, spans: Sequence[Sequence[Span]]) -> Iterator[tuple[tuple[slice, ...], Array]]:
        """Each with its place in the result."""
        x, count = self.source.data, math.prod(map(len, spans))
        with progress_bar(wanted=count > 1) as progress:
            task = progress.add_task("", total=count)
            for tile in product(*spans):
                with reading(self.source.path, "array"):
                    inputs = self.tiling.read(x.T if self.is_transposed else x, tile)
                yield place_of(tile), self.tiling.pool(inputs, tile, self.engine)
                progress.update(task, advance=1, refresh=True)

    def write_raw(self, file: IO[bytes]) -> None:
        """Written, not mapped: on a full disk a mapping kills the process, and a write fails."""
        for _, values in self.tiles(self._spans_in_order()):
            file.write(np.ascontiguousarray(values).data)

    def whole(self) -> Array:
        y = np.empty(self.tiling.shape, self.tiling.dtype)
        for place, values in self.tiles(self._spans_in_order()):
            y[place] = values
        return y

    def kept(self, name: str) -> Any:
        """Metadata that says what values mean holds only for values of the same dtype."""
        is_alike = self.tiling.dtype == self.source.data.dtype.newbyteorder("=")
        samples = self.source.letters.find("S")
        return self.source.metadata.get(name) if is_alike and samples not in self._resized else None

    @property
    def _resized(self) -> list[int]:
        pairs = enumerate(zip(self.tiling.shape, self.source.data.shape, strict=True))
        return [axis for axis, (new, old) in pairs if new != old]

    def _spans_in_order(self) -> list[list[Span]]:
        """Cut the outer axes first, so that the tiles follow one another in a file."""
        tiling, shape, spans = self.tiling, [axis.size for axis in self.tiling.axes], []
        itemsize = max(self.source.data.dtype.itemsize, tiling.dtype.itemsize)
        for dimension, axis in enumerate(tiling.axes):
            slab = itemsize * math.prod(shape[dimension + 1 :])
            step = max(1, TILE_BYTES // max(slab, 1) // axis.stride) * axis.stride
            is_whole = slab * axis.size <= TILE_BYTES
            spans.append(tiling.spans(dimension, [] if is_whole else range(step, axis.size, step)))
            # Inner axes may be cut only where every tile is one output thick along the outer ones.
            if any(len(span.outputs) > 1 for span in spans[-1]):
                spans += [tiling.spans(inner, []) for inner in range(dimension + 1, len(shape))]
                break
        return spans


class Format(Protocol):
    """A module of this package."""

    def read(self, path: Path, as_classes: bool) -> Source:
        """With `as_classes` a palette's indices are the values, and otherwise its colours."""

    def write(self, path: Path, result: Result) -> list[str]:
        """Returns the names of the metadata that the file keeps."""


def cannot_store(path: Path, what: str, instead: str) -> InvalidArguments:
    return InvalidArguments(f"{path} cannot hold {what}; {instead}")


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Decoders raise all manner of things for a damaged file."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.filename:
            raise  # it could not even be opened
        reason = str(error).partition("\n")[0] or type(error).__name__
        raise InvalidArguments(f"{path} is no usable {kind}: {reason}") from None


def upright(x: Array, letters: str, orientation: object) -> Array:
    """As a viewer shows a picture with this EXIF or TIFF orientation."""
    down, across = letters.index("Y"), letters.index("X")
    flips = {2: [across], 3: [down, across], 4: [down], 6: [across], 7: [down, across], 8: [down]}
    x = x.swapaxes(down, across) if orientation in (5, 6, 7, 8) else x
    return np.flip(x, tuple(next((axes for tag, axes in flips.items() if tag == orientation), [])))
