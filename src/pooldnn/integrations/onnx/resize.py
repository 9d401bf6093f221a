"""Resize, in place of the evaluator's.

That one interpolates a whole pixel off where a position is within rounding of an integer. It also
finds sizes and nearest neighbours in f64, where 5 pixels times the f32 scale 1.4 make 6, not 7.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx.numpy_helper import saturate_cast
from onnx.reference.op_run import OpRun

from pooldnn.core.dtypes import Array
from pooldnn.core.errors import invalid

_TIE = 1e-6  # ONNX Runtime's tolerance for a position half way between two pixels
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda position: np.ceil(position - 0.5 - _TIE),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5 + _TIE),
}
_RADII = {"nearest": 0, "linear": 1, "cubic": 2}
_POLICIES = {"stretch": None, "not_larger": min, "not_smaller": max}


@dataclass(frozen=True)
class ResizedAxis:
    index: int
    size: int
    out: int
    scale: float
    region: tuple[float, float]  # what `tf_crop_and_resize` keeps, from 0 to 1

    def positions(self, transformation: str, dtype: type[np.floating[Any]]) -> Array:
        """Where in the input each output lies."""
        outputs, last, gaps = np.arange(self.out, dtype=dtype), self.size - 1, max(self.out - 1, 1)
        centres = (outputs + 0.5) / self.scale - 0.5
        match transformation:
            case "half_pixel":
                return centres
            case "pytorch_half_pixel":
                return centres if self.out > 1 else outputs
            case "half_pixel_symmetric":
                return centres + (self.size - self.out / self.scale) / 2
            case "asymmetric":
                return outputs / self.scale
            case "align_corners":
                return outputs * last / gaps
            case "tf_crop_and_resize":
                start, end = self.region
                steps = outputs if self.out > 1 else outputs + 0.5
                return start * last + steps * (end - start) * last / gaps
        raise invalid("coordinate_transformation_mode", transformation, "is unknown")


def resized_axes(
    shape: tuple[int, ...], inputs: tuple[Array | None, ...], attributes: Mapping[str, Any]
) -> list[ResizedAxis]:
    """The axes that change, from the node's `roi`, `scales` and `sizes`."""
    padded = (*inputs, None, None, None)[:3]
    lists: list[list[Any]] = [[] if each is None else np.ravel(each).tolist() for each in padded]
    roi, scales, sizes = lists
    axes = attributes.get("axes") or range(len(shape))
    if len({axis % len(shape) for axis in axes if -len(shape) <= axis < len(shape)}) != len(axes):
        raise invalid("axes", axes, f"must be distinct axes of the shape {shape}")
    if len(sizes or scales) != len(axes) or not all(0 <= n < math.inf for n in sizes or scales):
        raise invalid("scales or sizes", sizes or scales, f"needs {len(axes)} positive values")
    ins = [shape[axis] for axis in axes]
    if sizes:
        scales = [out / size if size else 1.0 for size, out in zip(ins, sizes, strict=True)]
        if pick := _chosen(attributes, "keep_aspect_ratio_policy", "stretch", _POLICIES):
            scales = [pick(scales)] * len(axes)
            sizes = [int(size * scales[0] + 0.5) for size in ins]
    else:
        sizes = (np.array(ins, np.float32) * np.array(scales, np.float32)).astype(int).tolist()
    regions = [(0.0, 1.0)] * len(axes)
    if attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        if len(roi) != 2 * len(axes):
            raise invalid("roi", roi, f"needs a start and an end for each of {len(axes)} axes")
        regions = list(zip(roi[: len(axes)], roi[len(axes) :], strict=True))
    every = map(ResizedAxis, (axis % len(shape) for axis in axes), ins, sizes, scales, regions)
    return [each for each in every if (each.out, each.scale, each.region) != (each.size, 1, (0, 1))]


def _chosen(attributes: Mapping[str, Any], name: str, default: str, table: dict[str, Any]) -> Any:
    if (choice := attributes.get(name, default)) not in table:
        raise invalid(name, choice, f"must be one of {', '.join(table)}")
    return table[choice]


def _taps(
    axis: ResizedAxis, positions: Array, radius: int, attributes: Mapping[str, Any]
) -> tuple[Array, Array]:
    """The pixels that the outputs read and their weights, one row a tap."""
    squeeze = min(axis.scale, 1) if attributes["antialias"] and axis.out else 1
    reach = math.ceil(radius / squeeze)
    pixels = np.floor(positions).astype(np.intp) + np.arange(1 - reach, reach + 1)[:, None]
    d, a = np.abs(pixels - positions) * squeeze, attributes["cubic_coeff_a"]
    if radius == 1:
        weights = 1 - d
    else:  # Keys's kernel
        weights = np.where(d < 1, (d - 1) * ((a + 2) * d * d - d - 1), a * (d - 1) * (d - 2) ** 2)
    weights[d >= radius] = 0
    if attributes["exclude_outside"]:
        weights[(pixels < 0) | (pixels >= axis.size)] = 0
    totals = weights.sum(0)
    return pixels, weights / np.where(totals == 0, 1, totals)


class Resize(OpRun):
    def _run(self, x: Array, *inputs: Array | None, **attributes: Any) -> tuple[Array]:
        radius = _chosen(attributes, "mode", "nearest", _RADII)
        rounding = _chosen(attributes, "nearest_mode", "round_prefer_floor", _ROUNDINGS)
        transformation = attributes["coordinate_transformation_mode"]
        y, outside = x, np.zeros((), bool)
        for axis in resized_axes(x.shape, inputs, attributes):
            positions = axis.positions(transformation, np.float64 if radius else np.float32)
            along = (axis.out,) + (1,) * (x.ndim - 1 - axis.index)
            if transformation == "tf_crop_and_resize":
                outside = outside | ((positions < 0) | (positions > axis.size - 1)).reshape(along)
            if not radius:
                pixels = rounding(positions.astype(np.float64)).astype(np.intp)
                y = y.take(pixels, axis.index, mode="clip")
                continue
            taps = zip(*_taps(axis, positions, radius, attributes), strict=True)
            terms = (y.take(at, axis.index, mode="clip") * w.reshape(along) for at, w in taps)
            y = np.asarray(sum(terms))
        if outside.any():
            y = np.where(outside, attributes["extrapolation_value"], y)
        return (y if y.dtype == x.dtype else saturate_cast(y, x.dtype),)
