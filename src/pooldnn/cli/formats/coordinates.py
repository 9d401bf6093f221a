"""The coordinates of a pooled dataset: the centre and the bounds of each window."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pooldnn.cli.formats.grid import Grid, as_geotransform, from_geotransform, is_moved, is_pooled
from pooldnn.cli.formats.meaning import Meaning
from pooldnn.core.dtypes import Array
from pooldnn.core.window import Axis

EAST = "degrees_east", "degree_east", "degrees_E", "degree_E"
BOUNDS = "bounds", "climatology"  # the attributes that name a coordinate's bounds


def moved(meaning: Meaning, axes: Sequence[Axis]) -> tuple[Any, list[str]]:
    """The result's coordinates, and the names of those that cannot be pooled, such as text."""
    coords = meaning.coords
    windows = {dim: axis for dim, axis in zip(meaning.dims, axes, strict=True) if is_pooled(axis)}
    bounds = {x.attrs.get(key) for x in coords.variables.values() for key in BOUNDS}
    areas = str(meaning.attrs.get("cell_measures", "")).split()
    new, left_out = {}, []
    for name, variable in coords.variables.items():
        attrs = {key: x for key, x in variable.attrs.items() if key != "actual_range"}
        if "GeoTransform" in attrs and any(map(is_moved, axes)):
            attrs.pop("GeoTransform")
            if meaning.letters:
                rows = meaning.letters.index("Y")
                grid = Grid(transform=from_geotransform(variable.attrs["GeoTransform"]))
                attrs["GeoTransform"] = as_geotransform(grid.moved(*axes[rows : rows + 2]))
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
            is_longitude = attrs.get("units") in EAST or str(name).lower() in ("lon", "longitude")
            for dimension, axis in along:
                centres = _centres(np.moveaxis(x, dimension, -1), axis, is_longitude)
                x = np.moveaxis(centres, -1, dimension)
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
    """Each window's bounds: from the far edge of its first cell to that of its last."""
    starts = axis.start(np.arange(axis.out))
    first, last = (x[at.clip(0, len(x) - 1)] for at in (starts, starts + axis.extent - 1))
    ends = np.sort(np.hstack([first, last]), axis=1)[:, [0, -1]]
    return ends if x[0, 0] <= x[0, 1] else ends[:, ::-1]
