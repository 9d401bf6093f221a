"""A dataset's coordinates and grid mapping as a raster's grid, for a result that is an image."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pooldnn.cli.formats.base import Result, cannot_store, reading
from pooldnn.cli.formats.coordinates import EAST
from pooldnn.cli.formats.grid import Grid, from_geotransform
from pooldnn.cli.formats.meaning import NAMES, Meaning, variable_words
from pooldnn.core.dtypes import Array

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
_SAME_UNIT = 1e-5  # `ft` often stands for the surveyor's foot of a CRS
_UNEVENNESS = 0.01  # of a pixel, that a raster's coordinates may have
_ELSEWHERE = "write a .nc or .zarr file"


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
    steps = [_start_and_step(variables[dim].values) if dim in variables else None for dim in plane]
    y, x = (steps[0], steps[-1]) if steps else (None, None)
    crs = mapping.get("crs_wkt", mapping.get("spatial_ref"))
    if meaning.letters and y and x:
        down, across = (_unit_in(path, crs, variables[dim].attrs.get("units")) for dim in plane)
        transform: tuple[float, ...] = x[1] * across, 0, x[0] * across, 0, y[1] * down, y[0] * down
    elif meaning.letters and "GeoTransform" in mapping:
        transform = from_geotransform(mapping["GeoTransform"])
    else:
        what = f"the coordinates of {', '.join(plane)}, which are no even grid of y and then x"
        raise cannot_store(path, what, _ELSEWHERE)
    if not crs and mapping.get("grid_mapping_name", "latitude_longitude") != "latitude_longitude":
        raise cannot_store(path, "a grid mapping with no crs_wkt", _ELSEWHERE)
    if not crs and x and variables[plane[1]].attrs.get("units") in EAST:
        crs = _WGS84
    links = "grid_mapping", "coordinates"
    attrs = {key: x for key, x in meaning.attrs.items() if key not in links}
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
        raise cannot_store(path, what, _ELSEWHERE)
    factor = float(count or 1) * _METRES[name] / metres
    return 1 if abs(factor - 1) < _SAME_UNIT else factor


def _start_and_step(centres: Array) -> tuple[float, float] | None:
    """The outer edge of the first pixel and a pixel's size, if all are alike."""
    if centres.size < 2 or centres.dtype.kind not in "iuf":
        return None
    even, step = np.linspace(float(centres[0]), float(centres[-1]), len(centres), retstep=True)
    slack = _UNEVENNESS * abs(step) + 2 * np.spacing(abs(centres).max())
    return (float(even[0] - step / 2), float(step)) if abs(centres - even).max() <= slack else None
