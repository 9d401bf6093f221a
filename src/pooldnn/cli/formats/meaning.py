"""A file's array, and what its values and axes mean, in terms that every format shares.

A reader fills in a `Meaning`, pooling gives a new one, and a writer stores it or refuses.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pooldnn.cli.formats.grid import Grid
from pooldnn.core.dtypes import Array, parse_dtype
from pooldnn.core.errors import InvalidArguments
from pooldnn.core.window import Axis
from pooldnn.pooling.gaps import held_by

Where = tuple[slice, ...]

# How a warning names each part. A writer returns those that it has kept.
PLACE, SPACING, HEADER = "the georeferencing", "the pixel size", "the dataset's attributes"
NAMES, BANDS, ATTRIBUTES = "the dimension names", "the bands' labels", "the attributes"
PALETTE, PROFILE, INKS = "the palette", "the colour profile", "the colour space"

FULL_SCALE = {"bool": 1, "uint8": 255, "uint16": 65535}  # white, or opaque

_LETTERS = {
    **dict.fromkeys(("y", "lat", "latitude", "rlat", "northing"), "Y"),
    **dict.fromkeys(("x", "lon", "longitude", "rlon", "easting"), "X"),
    **dict.fromkeys(("z", "depth", "lev", "level"), "Z"),
    **dict.fromkeys(("t", "time"), "T"),
    **dict.fromkeys(("c", "channel", "channels", "band", "bands"), "C"),
}


class Spacing(NamedTuple):
    """The distance between neighbours along an axis, and where the first one's centre is."""

    size: float
    unit: str
    start: float = 0

    def moved(self, axis: Axis) -> Spacing:
        start = self.start + self.size * ((axis.extent - 1) / 2 - axis.before)
        return Spacing(self.size * axis.stride, self.unit, start)


class Band(NamedTuple):
    """The labels of one band of a raster."""

    name: str | None
    units: str | None
    role: str  # GDAL's colour interpretation
    tags: dict[str, str]


class ScaleOffset(NamedTuple):
    """A stored number stands for `number * scale + offset`. Either may vary by sample."""

    scale: Array
    offset: Array


@dataclass(frozen=True)
class Meaning:
    """All that a file says about an array."""

    letters: str = ""  # of an image's axes: Y, X, Z, T, C for channels, S for a pixel's samples
    dims: tuple[str, ...] = ()
    name: str | None = None

    missing: tuple[float, ...] = ()  # the stored numbers that mark a gap; a result has at most one
    is_marker_declared: bool = True  # and not just the format's default
    valid_range: tuple[float, float] | None = None  # of stored numbers; the rest are gaps
    packing: ScaleOffset | None = None
    holds_classes: bool = False

    colour: str = ""  # grey, rgb or cmyk, if the file says what its first samples are
    is_picture: bool = False  # whether values are brightnesses, from 0 to the dtype's full scale
    alpha: int | None = None  # which sample is opacity
    is_premultiplied: bool = False
    palette: Array | None = None  # a row of RGBA for each index
    profile: bytes | None = None

    grid: Grid | None = None
    spacing: dict[str, Spacing] = field(default_factory=dict)  # by letter
    coords: Any = None  # an xarray Dataset of the variables that label the array

    bands: tuple[Band, ...] = ()
    attrs: dict[str, Any] = field(default_factory=dict)
    # What only its own format can keep, or nothing can, by the words that a warning has for it.
    native: dict[str, Any] = field(default_factory=dict)

    @property
    def samples_axis(self) -> int | None:
        return self.letters.index("S") if "S" in self.letters else None

    @property
    def marker(self) -> float | None:
        return self.missing[0] if self.missing else None

    @property
    def has_band_labels(self) -> bool:
        return any(band.name or band.units or band.tags for band in self.bands)

    @property
    def coordinate_words(self) -> set[str]:
        return set() if self.coords is None else set(map(variable_words, self.coords.variables))

    def lost(self, kept: Iterable[str]) -> list[str]:
        """The words for each part that is not `kept`."""
        parts = {
            PLACE: self.grid,
            HEADER: self.coords is not None and self.coords.attrs,
            SPACING: self.spacing,
            NAMES: self.dims,
            BANDS: self.has_band_labels,
            PALETTE: self.palette is not None,
            PROFILE: self.profile,
            INKS: self.colour == "cmyk",
            ATTRIBUTES: self.attrs,
        }
        parts |= dict.fromkeys([*sorted(self.coordinate_words), *self.native], True)
        words = {ATTRIBUTES: f"{ATTRIBUTES} {', '.join(map(repr, self.attrs))}"}
        return [words.get(part, part) for part in parts if parts[part] and part not in kept]


@dataclass(frozen=True)
class Lazy:
    """An array that is read or computed only where it is sliced, with a slice for every axis."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fetch: Callable[[Where], Array]
    chunks: tuple[int, ...] | None = None

    def __getitem__(self, where: Where) -> Array:
        return self.fetch(where)


@dataclass(frozen=True)
class Source:
    """One array of an input file."""

    path: Path
    data: Any  # it has a shape and a dtype, and takes slices
    meaning: Meaning = field(default_factory=Meaning)
    mask: Lazy | None = None  # of the same shape, and true at a gap


def letter_of(dim: str) -> str:
    """The letter for a dimension of this name, or Q if the name tells nothing."""
    return _LETTERS.get(dim.lower(), "Q")


def variable_words(name: object) -> str:
    return f"the variable {name!r}"


def markers(dtype: np.dtype[Any], declared: Iterable[Any]) -> tuple[float, ...]:
    """The `declared` marks of a gap as `dtype` stores them. One that it cannot never occurs."""
    held: dict[str, float] = {}
    for number in declared:
        with suppress(InvalidArguments):
            stored = held_by(parse_dtype(dtype.newbyteorder("=")), "nodata", number)
            held[repr(stored)] = stored  # as NaN equals no other NaN
    return tuple(held.values())
