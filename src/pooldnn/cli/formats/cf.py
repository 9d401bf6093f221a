"""The CF attributes, by which Zarr and netCDF arrays say what their numbers mean."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pooldnn.cli.formats import meaning as parts
from pooldnn.cli.formats.base import Result
from pooldnn.cli.formats.meaning import (
    Lazy,
    Meaning,
    ScaleOffset,
    Source,
    Where,
    letter_of,
    markers,
)
from pooldnn.cli.formats.values import Holds
from pooldnn.core.dtypes import Array

_NAMES = {"T": "time", "Z": "z", "C": "channel", "S": "band", "Y": "y", "X": "x"}
USUAL_NAME = "data"  # of a variable that had none
_FLAGS = "flag_values", "flag_masks"


def source(
    path: Path, name: str | None, data: Any, dims: Iterable[Any], attrs: Mapping[str, Any]
) -> Source:
    """An array as it is stored, with the meaning that its attributes give it."""
    attrs, stored, dims = dict(attrs), data.dtype.newbyteorder("="), tuple(map(str, dims))
    dtype, sign = stored, str(attrs.pop("_Unsigned", "")).lower()
    if stored.kind in "iu" and sign in ("true", "false"):  # netCDF 3 has only signed integers
        dtype = np.dtype(f"{'u' if sign == 'true' else 'i'}{stored.itemsize}")
    elif attrs.get("dtype") == "bool":  # and none has these
        dtype = np.dtype(attrs.pop("dtype"))

    def numbers(*names: str) -> list[Any]:
        found = [x for name in names for x in np.ravel(attrs.pop(name, [])).tolist()]
        found = [float(x) if isinstance(x, str) else x for x in found]
        return found if dtype == stored else np.array(found).astype(dtype).tolist()

    packing = None
    if attrs.keys() & {"scale_factor", "add_offset"}:
        scale = _floating(attrs.pop("scale_factor", np.float32(1)))
        offset = _floating(attrs.pop("add_offset", np.float32(0)))
        packing = ScaleOffset(scale, offset)
    low, high = numbers("valid_min") or [-math.inf], numbers("valid_max") or [math.inf]
    limits = numbers("valid_range") or [*low, *high]
    has_real_limit = any(isinstance(x, float) and math.isfinite(x) for x in limits)
    if packing and has_real_limit and dtype.kind != "f":
        # Against CF, but common: the range is that of the unpacked values.
        limits = sorted(np.rint((np.array(limits) - packing.offset) / packing.scale).tolist())
    attrs.pop("actual_range", None)
    meaning = Meaning(
        letters=letters_of(dims),
        dims=dims,
        name=name,
        missing=markers(dtype, numbers("_FillValue", "missing_value")),
        valid_range=None if limits == [-math.inf, math.inf] else (limits[0], limits[1]),
        packing=packing,
        holds_classes=any(flags in attrs for flags in _FLAGS),
        attrs=attrs,
    )
    encoding = getattr(data, "encoding", {})  # which xarray's arrays have, and Zarr's lack
    chunks = data.chunks or encoding.get("chunks") or encoding.get("chunksizes")

    def fetch(where: Where) -> Array:
        return np.asarray(data[where]).astype(dtype, copy=False)

    return Source(path, Lazy(data.shape, dtype, fetch, chunks), meaning)


def _floating(number: Any) -> Any:
    x = np.asarray(number).reshape(())
    return x if x.dtype.kind == "f" else x.astype(float)


def letters_of(dims: tuple[str, ...]) -> str:
    """An image's letters, if the names show rows and then columns, with at most samples after."""
    letters = "".join(map(letter_of, dims))
    if letters[:-1].endswith("YX") and letters[-1] in "CQ":
        letters = f"{letters[:-1]}S"
    is_image = letters.endswith(("YX", "YXS")) and letters.count("Y") == letters.count("X") == 1
    return letters if is_image else ""


def dims_of(meaning: Meaning) -> tuple[str, ...]:
    """The names of an array's dimensions: its own, or names for its letters."""
    letters = meaning.letters
    named = (_NAMES.get(letter, f"dim_{n}") for n, letter in enumerate(letters))
    return meaning.dims or tuple(named)


def holds(path: Path, source: Source) -> Holds:
    """What CF can say of the values. It has one scale and one offset for a whole variable."""
    is_even = all(np.unique(numbers).size == 1 for numbers in source.meaning.packing or ())
    return Holds(marker=True, packing=is_even, decodes=True)


def attributes(result: Result) -> dict[str, Any]:
    """All that the result's variable says of itself, but for its fill value."""
    meaning, attrs = result.meaning, dict(result.meaning.attrs)
    if meaning.packing:
        attrs["scale_factor"], attrs["add_offset"] = (x.flat[0] for x in meaning.packing)
    for name, labels in ("long_name", "name"), ("units", "units"):
        found = [getattr(band, labels) or "" for band in meaning.bands]
        if any(found):
            attrs[name] = found[0] if len(set(found)) == 1 else found
    if meaning.grid:
        attrs |= {"grid_mapping": "spatial_ref", "coordinates": "spatial_ref"}
    return attrs


def kept(result: Result) -> set[str]:
    """The words for the parts of a result's meaning that a dataset keeps."""
    has_tags = any(band.tags for band in result.meaning.bands)
    words = {parts.PLACE, parts.SPACING, parts.NAMES, parts.ATTRIBUTES}
    if result.meaning.coords is not None:
        words |= {parts.HEADER, *result.meaning.coordinate_words}
    return words if has_tags else words | {parts.BANDS}


def declared_marker(result: Result) -> float | None:
    """The `_FillValue` to write. A default gets none, or xarray would read integers as floats."""
    meaning = result.meaning
    is_default = not meaning.is_marker_declared and meaning.marker == result.source.meaning.marker
    return None if is_default and result.dtype.kind != "f" else meaning.marker


def as_json(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: x.tolist() if hasattr(x, "tolist") else x for name, x in attrs.items()}
