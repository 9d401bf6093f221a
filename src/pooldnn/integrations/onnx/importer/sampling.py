"""Resizing, and reading pictures at places that are tensors."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from pooldnn.core import checks
from pooldnn.core.dtypes import DType
from pooldnn.core.errors import InvalidArguments
from pooldnn.core.formula import Constant, Formula, select
from pooldnn.core.symbols import called, exact_quotient, is_open
from pooldnn.graph.ir import kernels
from pooldnn.graph.ir.builder import Builder
from pooldnn.graph.ir.values import Recipe, Shape, Value, inverse
from pooldnn.graph.operators import indexing, sampling, views
from pooldnn.graph.operators.elementwise import computed_in, mapped
from pooldnn.graph.operators.quantization import rounded
from pooldnn.graph.operators.windows import windowed
from pooldnn.integrations.onnx.importer.call import Call, Importer
from pooldnn.integrations.onnx.resize import (
    DEFAULTS,
    ResizedAxis,
    count_of_taps,
    part_of_taps,
    resized_axes,
)


def _resize(call: Call) -> Value:
    x, given = call.data, DEFAULTS | call.attributes
    mode = call.choice("mode", ("nearest", "linear", "cubic"))
    coordinates = given["coordinate_transformation_mode"]
    region = call.constant_or(1, None) if coordinates == "tf_crop_and_resize" else None
    axes = resized_axes(x.shape, region, call.constant_or(2, None), call.sizes(3), given)
    if all(not is_open(axis.out - axis.size) and axis.is_kept for axis in axes):
        return x
    sampled = [axis for axis in axes if axis.index >= 2 or not axis.is_surely_kept]
    for axis in sampled:
        if axis.size == 0 and axis.out != 0:
            raise InvalidArguments(f"axis {axis.index} has no element to resize")
    if any(axis.out == 0 for axis in sampled):
        return views.filled(call.graph, tuple(a.out for a in axes), np.zeros((), x.dtype.numpy))
    has_kernel = (
        (x.dtype.is_float or x.dtype in (DType.u8, DType.s8))
        and 3 <= len(axes) <= 5
        and mode != "cubic"
        and region is None
        and all(axis.is_kept for axis in axes[:2])
        and not (mode == "linear" and given["antialias"] and any(axis.shrinks for axis in axes))
    )
    if not has_kernel:
        return _by_taps(call, [axis for axis in axes if not axis.is_surely_kept], given)
    scales = tuple(map(_fixed_scale, axes[2:]))  # with them, the nearest pixels are ONNX Runtime's
    return windowed(
        call.graph,
        kernels.Resample if all(scales) else kernels.ResampleByRatio,
        x,
        output_size=tuple(axis.out for axis in axes[2:]),
        alg=mode,
        coordinates=coordinates,
        nearest_mode=given["nearest_mode"],
        scales=scales if all(scales) else None,
    )


def _fixed_scale(axis: ResizedAxis) -> float | None:
    """An axis's scale, or None where it changes with the open sizes."""
    if axis.given_scale or not (is_open(axis.out) or is_open(axis.size)):
        return axis.scale
    whole = exact_quotient(axis.out, axis.size)
    return None if whole is None or is_open(whole) else float(whole)


def _by_taps(call: Call, axes: list[ResizedAxis], given: Mapping[str, Any]) -> Value:
    """Resize an axis at a time, with each output a weighted sum of the pixels that it reads."""
    graph, x, dtype = call.graph, call.data, call.data.dtype
    real, outside = computed_in(x) if dtype.size < 4 or dtype.is_float else DType.f64, []
    for axis in axes:
        taps, is_outside = _taps_of(axis, given, real, len(x.shape))
        if given["coordinate_transformation_mode"] == "tf_crop_and_resize":
            outside.append(is_outside)
        if given["mode"] == "nearest":
            x = indexing.take(graph, x, views.reshape(graph, taps.indices, (axis.out,)), axis.index)
        else:
            x = _blended_along(graph, x, axis.index, taps, real)

    def finished(y: Formula, *are_outside: Formula) -> Formula:
        for each in are_outside:
            y = select(each, Constant.of(given["extrapolation_value"], y.dtype), y)
        return rounded(y, dtype) if y.dtype.is_float and not dtype.is_float else y

    return mapped(graph, finished, x, *outside, dtype=dtype if dtype.is_float else None)


def _taps_of(
    axis: ResizedAxis, given: Mapping[str, Any], real: DType, rank: int
) -> tuple[sampling.Taps, Value]:
    """`ResizedAxis.taps`, as values that are worked out anew for each set of sizes."""
    own, sizes = replace(axis, size=1, out=1), (axis.size, axis.out)  # `own` has no open size
    own.taps(given)  # which checks the attributes now

    def part(number: int, shape: Shape, dtype: DType) -> Value:
        recipe = Recipe(partial(part_of_taps, own, given, number), sizes)
        return Value(shape, dtype, contents=recipe)

    shape = 1, called(partial(count_of_taps, own, given), *sizes), axis.out
    along = axis.out, *(1,) * (rank - 1 - axis.index)
    taps = sampling.Taps(part(0, shape, DType.s32), part(1, shape, real))
    return taps, part(2, along, DType.boolean)


def _blended_along(graph: Builder, x: Value, axis: int, taps: sampling.Taps, real: DType) -> Value:
    """Blend along one axis. The channels are the axes after it, or else those before it."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    y = views.reshape(graph, x, (prod(before), x.shape[axis], prod(after)))
    order = (0, 2, 1) if after else (2, 0, 1)
    y = sampling.blended(graph, views.transpose(graph, y, order), taps, real)
    shape = *before, y.shape[2], *after
    return views.reshape(graph, views.transpose(graph, y, inverse(order)), shape)


def _pictures(call: Call) -> Value:
    if prod(call.x.shape[2:]) == 0:
        raise InvalidArguments(f"the shape {call.x.shape} has no pixel to read")
    return call.x


def _grid_sample(call: Call) -> Value:
    x, grid = _pictures(call), call.floats(1)
    rank, mode = len(x.shape), call.choice("mode", ("linear", "nearest", "cubic"))
    if not 3 <= rank == len(grid.shape) or grid.shape[:: rank - 1] != (x.shape[0], rank - 2):
        raise InvalidArguments(f"a grid of the shape {grid.shape} does not fit {x.shape}")
    border, corners = call.choice("padding_mode", sampling.BORDERS), call.get("align_corners", 0)
    return sampling.grid_sample(call.graph, x, grid, mode, border, corners=bool(corners))


def _roi_align(call: Call) -> Value:
    x, regions, images = _pictures(call), call.floats(1), call.value(2)
    if len(x.shape) != 4 or len(images.shape) != 1 or regions.shape != (*images.shape, 4):
        shapes = f"{x.shape}, {regions.shape} and {images.shape}"
        raise InvalidArguments(f"the shapes {shapes} do not fit")
    placing = call.choice("coordinate_transformation_mode", ("half_pixel", "output_half_pixel"))
    return sampling.align_regions(
        call.graph,
        *(x, regions, images),
        [checks.integer(name, call.get(name, 1)) for name in ("output_height", "output_width")],
        scale=call.get("spatial_scale", 1.0),
        ratio=call.get("sampling_ratio", 0),
        is_max=call.choice("mode", ("avg", "max")) == "max",
        is_aligned=placing == "half_pixel",
    )


IMPORTERS: dict[str, Importer] = {
    "GridSample": _grid_sample,
    "Resize": _resize,
    "RoiAlign": _roi_align,
}
