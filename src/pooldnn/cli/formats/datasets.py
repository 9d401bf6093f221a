"""The variables of a Zarr group or a netCDF file and their coordinates, through xarray."""

from __future__ import annotations

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pooldnn.cli.formats import cf
from pooldnn.cli.formats.base import Result, cannot_store
from pooldnn.cli.formats.coordinates import BOUNDS
from pooldnn.cli.formats.grid import as_geotransform
from pooldnn.cli.formats.meaning import Source
from pooldnn.core.errors import InvalidArguments
from pooldnn.integrations.extras import requiring

with requiring("xarray", "a dataset with coordinates"):
    import xarray as xr

_AS_NUMBERS: dict[str, Any] = {"decode_times": False, "decode_timedelta": False}


def opened(path: Path, **options: Any) -> Any:
    """The dataset as it is stored. Nothing is read until it is sliced."""
    return xr.open_dataset(path, decode_cf=False, cache=False, **options)


def sources(path: Path, stored: Any, name: str | None) -> list[Source]:
    """The variable `name`, or all that hold data. The largest is first, and has the coordinates."""
    with warnings.catch_warnings(action="ignore"):  # of attributes that name absent variables
        linked = xr.decode_cf(stored.copy(), decode_coords="all", **_AS_NUMBERS)
        decoded = xr.decode_cf(stored.copy(), decode_coords=False, **_AS_NUMBERS)
    numbers = [key for key, x in stored.variables.items() if x.dtype.kind in "biuf"]
    arrays = [key for key, x in linked.data_vars.items() if x.ndim and key in numbers]
    if not (name in numbers if name else arrays):
        found = ", ".join(map(str, arrays)) or "none"
        wanted = f"variable {name!r}" if name else "variable"
        raise InvalidArguments(f"{path} has no {wanted} of numbers to pool; it has {found}")
    if name is None:
        arrays.sort(key=lambda key: (stored[key].ndim, stored[key].size), reverse=True)
        labels = [key for key in stored.variables if key not in arrays]
    else:
        arrays, labels = [name], [key for key in linked[name].coords if key != name]
        labels += [stored[key].attrs.get(link) for key in labels for link in BOUNDS]
    coords = decoded.drop_vars([key for key in decoded.variables if key not in labels])
    variables = {str(key): stored.variables[key] for key in arrays}
    first, *others = (cf.source(path, key, x, x.dims, x.attrs) for key, x in variables.items())
    return [replace(first, meaning=replace(first.meaning, coords=coords)), *others]


def coordinates_of(path: Path, result: Result) -> Any:
    """The dataset that labels a result: its own, or one made from its grid or its pixel size."""
    meaning, variables = result.meaning, dict[str, Any]()
    if meaning.coords is not None:
        coords = meaning.coords.drop_encoding().copy()
        for variable in coords.variables.values():
            if variable.dtype.kind == "f" and not np.isnan(variable.values).any():
                variable.encoding["_FillValue"] = None
        return coords
    dims = dict(zip(meaning.letters, cf.dims_of(meaning), strict=False))
    counts = dict(zip(meaning.letters, map(np.arange, result.shape), strict=False))
    for letter, step in meaning.spacing.items():
        if letter in dims:
            places = step.start + step.size * counts[letter]
            variables[dims[letter]] = dims[letter], places, {"units": step.unit}
    if grid := meaning.grid:
        if grid.rpcs or not grid.transform:
            raise cannot_store(path, "control points or RPCs", "write a .tif file")
        a, b, c, d, e, f = grid.transform
        if not (b or d):
            variables["y"] = "y", f + e * (counts["Y"] + 0.5), {"axis": "Y"}
            variables["x"] = "x", c + a * (counts["X"] + 0.5), {"axis": "X"}
        crs = {"crs_wkt": grid.crs, "spatial_ref": grid.crs} if grid.crs else {}
        variables["spatial_ref"] = (), 0, crs | {"GeoTransform": as_geotransform(grid)}
    return xr.Dataset(variables)
