"""Pooling one file into another, so that the result means what the input meant."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from pooldnn.cli.formats import coordinates, format_of, npy
from pooldnn.cli.formats.base import Format, Result, reading
from pooldnn.cli.formats.grid import is_moved, is_pooled
from pooldnn.cli.formats.meaning import Meaning, Source, variable_words
from pooldnn.cli.formats.palettes import with_colours
from pooldnn.cli.formats.values import SELECTING, Values
from pooldnn.cli.windows import along_shared_dims, with_axes
from pooldnn.core.errors import InvalidArguments
from pooldnn.core.window import Axis
from pooldnn.functional.axes import Keywords
from pooldnn.runtime.engine import Engine

# Attributes of no standard that we know, whose names say that they describe the input's grid.
_OF_THE_GRID = re.compile(r"transform|resolution|spacing|(pixel|voxel|cell)_?size|^res$", re.I)
# CF's attributes for decoding numbers. Only a raster's tags, or the like, still have them here.
_OF_THE_ENCODING = re.compile(
    r"(^|#)(scale_factor|add_offset|_FillValue|missing_value|valid_(range|min|max)|_Unsigned)$"
)


def pool_file(path: Path, target: Path, engine: Engine, options: Keywords) -> tuple[str, list[str]]:
    """Write `target`, and return the results' dtypes and shapes, and the labels that it lacks."""
    reader, writer = format_of(path), format_of(target, is_output=True)
    with reader.read(path) as sources:
        # NPY can keep Fortran's order, in which such a source is read far faster.
        is_transposed = reader is writer is npy and not sources[0].data.flags.c_contiguous
        results = []
        for source, own in _calls(sources, options):
            if is_transposed:
                own["axes"] = tuple(source.data.ndim - 1 - axis for axis in own["axes"])
                source = replace(source, data=source.data.T)
            results.append(_result(source, own, writer, target, engine, is_transposed))
        kept = writer.write(target, results)
    shapes = (f"{each.dtype} {each.shape[:: -1 if is_transposed else 1]}" for each in results)
    lost = (words for result in results for words in result.meaning.lost(kept))
    return ", ".join(dict.fromkeys(shapes)), list(dict.fromkeys(lost))


def _calls(sources: list[Source], options: Keywords) -> list[tuple[Source, Keywords]]:
    """Each array with its own options. A dataset's variables all follow the first."""
    calls: list[tuple[Source, Keywords]] = []
    for source in sources:
        meaning, own = source.meaning, options
        if meaning.palette is not None and not _pools_indices(meaning, options):
            source, own = with_colours(source, options["nodata"]), options | {"nodata": None}
        if calls and meaning.dims:
            calls.append((source, along_shared_dims(meaning.dims, *calls[0])))
        else:
            calls.append((source, with_axes(source, own)))
    return calls


def _pools_indices(meaning: Meaning, options: Keywords) -> bool:
    """Whether a palette's indices are classes, as in a map with a no-data index."""
    is_map = options["nodata"] is not None or bool(meaning.missing)
    return bool(options["alg"] == "mode" or (is_map and options["alg"] in SELECTING))


def _result(
    source: Source, options: Keywords, writer: Format, target: Path, engine: Engine, is_turned: bool
) -> Result:
    meaning = source.meaning
    if meaning.holds_classes and options["alg"] not in SELECTING:
        raise InvalidArguments(
            f"{meaning.name} of {source.path} holds flags, which --alg {options['alg']} would "
            "turn into other flags; pass --alg mode, or name another variable"
        )
    holds = writer.holds(target, source)
    values = Values(source, options, holds, engine)
    samples = meaning.samples_axis
    if samples is not None and is_pooled(values.tiling.axes[samples]):
        meaning = _without_samples(meaning)
        source = replace(source, meaning=meaning)
        values = Values(source, options, replace(holds, packing=False), engine)
    if holds.decodes or not values.keeps_encoding:
        meaning = _without_encoding(meaning)
    with reading(source.path, "dataset"):
        meaning = _moved(meaning, values)
    meaning = replace(
        meaning,
        missing=() if values.marker is None or values.hides_gaps else (values.marker,),
        valid_range=None,
        packing=values.packing,
    )
    meaning = _squared(meaning) if options["alg"] == "var" else meaning
    return Result(source, values, meaning, is_turned)


def _without_samples(meaning: Meaning) -> Meaning:
    """The meaning of samples that are pooled together: no longer colours, or labelled bands."""
    return replace(meaning, colour="", alpha=None, is_premultiplied=False, profile=None, bands=())


def _without_encoding(meaning: Meaning) -> Meaning:
    """The meaning without the tags that say how to decode the input's numbers."""
    every = meaning.attrs, *(band.tags for band in meaning.bands)
    stale = [name for tags in every for name in tags if _OF_THE_ENCODING.search(name)]
    attrs, *tags = ({name: x for name, x in each.items() if name not in stale} for each in every)
    bands = tuple(band._replace(tags=own) for band, own in zip(meaning.bands, tags, strict=True))
    native = meaning.native | dict.fromkeys(f"the attribute {name!r}" for name in stale)
    return replace(meaning, attrs=attrs, bands=bands, native=native)


def _moved(meaning: Meaning, values: Values) -> Meaning:
    """The meaning with the places of the outputs for those of the inputs."""
    axes = values.tiling.axes
    by_letter = dict(zip(meaning.letters, axes, strict=False))
    spacing = {at: step.moved(by_letter.get(at, Axis())) for at, step in meaning.spacing.items()}
    stale: list[str] = []

    def lasting(attrs: dict[str, Any]) -> dict[str, Any]:
        stale.extend(filter(_OF_THE_GRID.search, attrs) if any(map(is_moved, axes)) else ())
        return {name: value for name, value in attrs.items() if name not in stale}

    attrs, coords, left_out = lasting(meaning.attrs), meaning.coords, list[str]()
    if coords is not None:
        coords, left_out = coordinates.moved(meaning, axes)
        coords.attrs = lasting(coords.attrs)
    lost = *(f"the attribute {name!r}" for name in stale), *map(variable_words, left_out)
    native = meaning.native | dict.fromkeys(lost)
    grid = meaning.grid and meaning.grid.moved(by_letter["Y"], by_letter["X"])
    return replace(meaning, grid=grid, spacing=spacing, coords=coords, attrs=attrs, native=native)


def _squared(meaning: Meaning) -> Meaning:
    """The meaning of a variance, which is in the square of its values' units."""

    def square(units: Any) -> Any:
        return units and (f"{units}^2" if str(units).isalpha() else f"({units})^2")

    attrs = {name: square(x) if name == "units" else x for name, x in meaning.attrs.items()}
    bands = tuple(band._replace(units=square(band.units)) for band in meaning.bands)
    return replace(meaning, attrs=attrs, bands=bands)
