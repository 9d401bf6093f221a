"""A dataset's coordinates: those of a result, and the raster's grid that they come to."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pooldnn.cli.formats.base import Result, cannot_store, reading
from pooldnn.cli.formats.grid import Grid, is_moved, is_pooled
from pooldnn.cli.formats.meaning import NAMES, Meaning, variable_words
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import InvalidArguments
from pooldnn.core.window import Axis

_EAST = "degrees_east", "degree_east", "degrees_E", "degree_E"
_WGS84 = (
    'GEOGCS["WGS 84",DATUM["WGS_1984",SPHEROID["WGS 84",6378137,298.257223563]],'
    'PRIMEM["Greenwich",0],UNIT["degree",0.0174532925199433],AUTHORITY["EPSG","4326"]]'
)
_METRES = {
    **dict.fromkeys(("m", "metre", "meter"), 1),
    **dict.fromkeys(("km", "kilometre", "kilometer"), 1000),
    **dict.fromkeys(("ft", "foot", "feet"), 0.3048),
    **dict.fromkeys(("us_survey_foot", "us_survey_feet"), 1200 / 3937),
}
_GDAL_ORDER = 2, 0, 1, 5, 3, 4  # of a `Grid`'s numbers, in a GeoTransform attribute
_SAME_UNIT = 1e-5  # `ft` often stands for the surveyor's foot of a CRS
_UNEVENNESS = 0.01  # of a pixel, that a raster's coordinates may have


def moved(meaning: Meaning, axes: Sequence[Axis]) -> tuple[Any, list[str]]:
    """The result's coordinates, and the names of those that cannot be pooled, such as text."""
    coords = meaning.coords
    windows = {dim: axis for dim, axis in zip(meaning.dims, axes, strict=True) if is_pooled(axis)}
    bounds = {
        x.attrs.get(key) for x in coords.variables.values() for key in ("bounds", "climatology")
    }
    areas = str(meaning.attrs.get("cell_measures", "")).split()
    new, left_out = {}, []
    for name, variable in coords.variables.items():
        attrs = {key: x for key, x in variable.attrs.items() if key != "actual_range"}
        if "GeoTransform" in attrs and any(map(is_moved, axes)):
            attrs.pop("GeoTransform")
            if meaning.letters:
                rows = meaning.letters.index("Y")
                grid = Grid(transform=_transform(variable.attrs["GeoTransform"]))
                attrs["GeoTransform"] = geotransform(grid.moved(*axes[rows : rows + 2]))
            new[name] = variable.dims, variable.values, attrs
        along = [(n, windows[dim]) for n, dim in enumerate(variable.dims) if dim in windows]
        if not along:
            continue
        x = variable.values
        if name in bounds and x.shape[1:] == (2,):
            new[name] = variable.dims, _bounds(x, along[0][1]), attrs
        elif not any(is_moved(axis) for _, axis in along):
            continue
        elif name in bounds or name in areas or x.dtype.kind not in "iuf":
            left_out.append(name)
        else:
            for dimension, axis in along:
                is_round = attrs.get("units") in _EAST or str(name).lower() in ("lon", "longitude")
                x = np.moveaxis(
                    _centres(np.moveaxis(x, dimension, -1), axis, is_round), -1, dimension
                )
            new[name] = variable.dims, x, attrs
    return coords.drop_vars([*new, *left_out]).assign(new), left_out


def _centres(x: Array, axis: Axis, is_longitude: bool) -> Array:
    """The mean place of each window along the last axis, which runs straight on past its ends."""
    places = x.astype(np.float64)
    line = np.unwrap(places, period=360) if is_longitude and np.isfinite(places).all() else places
    starts, last = axis.start(np.arange(axis.out)), x.shape[-1] - 1
    # A sliding window stays on its middle element, however uneven its neighbours are.
    middle = [(axis.extent - 1) // 2, axis.extent // 2]
    taps = middle if axis.stride == 1 else range(0, axis.extent, axis.dilation)
    total = np.zeros((*x.shape[:-1], axis.out))
    for tap in taps:
        at = starts + tap
        inside = at.clip(0, last)
        total += line[..., inside]
        for end, inner, beyond in (0, min(1, last), at < 0), (last, max(last - 1, 0), at > last):
            total[..., beyond] += (line[..., [end]] - line[..., [inner]]) * abs(at - end)[beyond]
    centres = total / len(taps)
    if line is not places and (line != places).any():
        west = -180 if places.min() < 0 else 0
        centres = (centres - west) % 360 + west
    with np.errstate(invalid="ignore"):
        narrow = centres.astype(x.dtype)
    return narrow if x.dtype.kind == "f" or (narrow == centres).all() else centres


def _bounds(x: Array, axis: Axis) -> Array:
    """From the far edge of each window's first cell to that of its last."""
    starts = axis.start(np.arange(axis.out))
    first, last = (x[at.clip(0, len(x) - 1)] for at in (starts, starts + axis.extent - 1))
    ends = np.sort(np.hstack([first, last]), axis=1)[:, [0, -1]]
    return ends if x[0, 0] <= x[0, 1] else ends[:, ::-1]


def _transform(attribute: Any) -> tuple[float, ...]:
    """A `Grid`'s numbers, from a GeoTransform of text or of numbers."""
    numbers = attribute.replace(",", " ").split() if isinstance(attribute, str) else attribute
    try:
        c, a, b, f, d, e = map(float, numbers)
    except (TypeError, ValueError):
        raise InvalidArguments(f"the GeoTransform {attribute} is not six numbers") from None
    return a, b, c, d, e, f


def geotransform(grid: Grid) -> str:
    """As GDAL and rioxarray put it into a grid mapping's attributes."""
    assert grid.transform
    return " ".join(repr(float(grid.transform[n])) for n in _GDAL_ORDER)


def as_image(path: Path, result: Result) -> tuple[Meaning, set[str]]:
    """The meaning with a grid for its coordinates, and the words for what an image so keeps."""
    with reading(result.source.path, "dataset"):
        return _with_grid(path, result.meaning)


def _with_grid(path: Path, meaning: Meaning) -> tuple[Meaning, set[str]]:
    kept = {NAMES} if meaning.letters else set()
    if meaning.coords is None:
        return meaning, kept
    variables = meaning.coords.variables
    at = meaning.letters.index("Y") if meaning.letters else max(len(meaning.dims) - 2, 0)
    plane, mapping_name = meaning.dims[at : at + 2], meaning.attrs.get("grid_mapping")
    mapping = variables[mapping_name].attrs if mapping_name in variables else {}
    placing = [name for name, x in variables.items() if set(x.dims) & set(plane)]
    if not (placing or mapping):
        return meaning, kept
    y, x = (
        _start_and_step(variables[dim].values) if dim in variables else None
        for dim in (plane * 2)[:2]
    )
    crs = mapping.get("crs_wkt", mapping.get("spatial_ref"))
    if meaning.letters and y and x:
        down, across = (_unit_in(path, crs, variables[dim].attrs.get("units")) for dim in plane)
        transform: tuple[float, ...] = x[1] * across, 0, x[0] * across, 0, y[1] * down, y[0] * down
    elif meaning.letters and "GeoTransform" in mapping:
        transform = _transform(mapping["GeoTransform"])
    else:
        what = f"the coordinates of {', '.join(plane)}, which are no even grid of y and then x"
        raise cannot_store(path, what, "write a .nc or .zarr file")
    if not crs and mapping.get("grid_mapping_name", "latitude_longitude") != "latitude_longitude":
        raise cannot_store(path, "a grid mapping with no crs_wkt", "write a .nc or .zarr file")
    if not crs and x and variables[plane[1]].attrs.get("units") in _EAST:
        crs = _WGS84
    attrs = {
        key: x for key, x in meaning.attrs.items() if key not in ("grid_mapping", "coordinates")
    }
    kept |= set(map(variable_words, [*plane, mapping_name]))
    return replace(meaning, grid=Grid(crs, transform), attrs=attrs), kept


def _unit_in(path: Path, crs: str | None, units: Any) -> float:
    """One of a coordinate's `units`, such as `km` or `0.3048 metre`, in those of the CRS."""
    if not (crs and units):
        return 1
    from pooldnn.cli.formats import raster  # which imports GDAL

    own, metres = raster.unit_of(crs)
    count, name = re.findall(r"([\d.]*) *(.*)", str(units).strip().lower())[0]
    name = name.replace(" ", "_").removesuffix("s")
    if name.startswith("deg") and own.lower().startswith("deg"):
        return 1
    if metres is None or name not in _METRES:
        what = f"coordinates in {units!r} with a CRS in {own!r}"
        raise cannot_store(path, what, "write a .nc or .zarr file")
    factor = float(count or 1) * _METRES[name] / metres
    return 1 if abs(factor - 1) < _SAME_UNIT else factor


def _start_and_step(centres: Array) -> tuple[float, float] | None:
    """The outer edge of the first pixel and a pixel's size, if all are alike."""
    if centres.size < 2 or centres.dtype.kind not in "iuf":
        return None
    even, step = np.linspace(float(centres[0]), float(centres[-1]), len(centres), retstep=True)
    slack = _UNEVENNESS * abs(step) + 2 * np.spacing(abs(centres).max())
    return (float(even[0] - step / 2), float(step)) if abs(centres - even).max() <= slack else None
