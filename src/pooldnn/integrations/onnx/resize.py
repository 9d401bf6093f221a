"""Which pixels Resize reads.

ONNX's own interpolates a whole pixel off where a position is within rounding of an integer. It also
finds sizes and nearest neighbours in f64, where 5 pixels times the f32 scale 1.4 make 6, not 7.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pooldnn.core import checks
from pooldnn.core.dtypes import Array, DType
from pooldnn.core.errors import invalid
from pooldnn.core.symbols import called, same
from pooldnn.integrations.onnx.attributes import Attributes, chosen
from pooldnn.resampling.geometry import AxisMap, Coordinates, NearestMode

_RADII = {"nearest": 0, "linear": 1, "cubic": 2}
_SMALL_FACTOR, _EXACT_IN_F32, _BEYOND_ANY_SIZE = 64, 1 << 24, 1 << 62
DEFAULTS = {
    "mode": "nearest",
    "nearest_mode": "round_prefer_floor",
    "coordinate_transformation_mode": "half_pixel",
    "cubic_coeff_a": -0.75,
    "antialias": 0,
    "exclude_outside": 0,
    "extrapolation_value": 0.0,
}
_POLICIES = {"stretch": None, "not_larger": min, "not_smaller": max}


@dataclass(frozen=True)
class ResizedAxis:
    """One axis of a Resize: its place, and its sizes before and after."""

    index: int
    size: int
    out: int
    given_scale: float | None = None
    region: tuple[float, float] = 0.0, 1.0  # what `tf_crop_and_resize` keeps

    @property
    def scale(self) -> float:
        """The given scale, or else the ratio of the sizes."""
        return self.given_scale or (self.out / self.size if self.size else 1.0)

    @property
    def is_kept(self) -> bool:
        """Whether nothing changes along it."""
        return self.given_scale in (None, 1) and self.region == (0, 1) and self.out == self.size

    @property
    def is_surely_kept(self) -> bool:
        """Whether nothing changes along it, whatever the open sizes are."""
        return same(self.out, self.size) and self.is_kept

    @property
    def shrinks(self) -> bool:
        """Whether its scale is below 1."""
        return self.given_scale < 1 if self.given_scale else self.out < self.size

    def tap_count(self, attributes: Attributes) -> int:
        """How many pixels each output reads."""
        return 2 * math.ceil(_radius(attributes) / self._squeeze(attributes)) or 1

    def taps(self, attributes: Attributes) -> tuple[Array, Array, Array]:
        """The pixels read and their weights, a row a tap, and which outputs lie outside a crop."""
        radius, reach = _radius(attributes), self.tap_count(attributes) // 2
        rounding = checks.choice("nearest_mode", attributes["nearest_mode"], NearestMode)
        transformation = attributes["coordinate_transformation_mode"]
        positions = self._positions(transformation, DType.f64 if radius else DType.f32)
        is_cropped = transformation == "tf_crop_and_resize"
        outside = ((positions < 0) | (positions > self.size - 1)) & is_cropped
        if not radius:
            nearest = rounding.pixels(positions, DType.f32).clip(0, self.size - 1)
            return nearest[None], np.ones((1, self.out)), outside
        pixels = np.floor(positions).astype(np.intp) + np.arange(1 - reach, reach + 1)[:, None]
        d = np.abs(pixels - positions) * self._squeeze(attributes)
        weights = 1 - d if radius == 1 else _keys_kernel(d, attributes["cubic_coeff_a"])
        weights[d >= radius] = 0
        if attributes["exclude_outside"]:
            weights[(pixels < 0) | (pixels >= self.size)] = 0
        totals = weights.sum(0)
        return pixels.clip(0, self.size - 1), weights / np.where(totals == 0, 1, totals), outside

    def _squeeze(self, attributes: Attributes) -> float:
        return min(self.scale, 1) if attributes["antialias"] and self.out else 1

    def _positions(self, transformation: str, precision: DType) -> Array:
        """Where in the input each output lies."""
        if transformation != "tf_crop_and_resize":
            mode = checks.choice("coordinate_transformation_mode", transformation, Coordinates)
            make = AxisMap.in_f32 if precision == DType.f32 else AxisMap.of
            return make(self.size, self.out, mode, self.scale).positions()
        (start, end), last = self.region, self.size - 1
        steps = np.arange(self.out, dtype=precision.numpy) + (0 if self.out > 1 else 0.5)
        return np.asarray(start * last + steps * (end - start) * last / max(self.out - 1, 1))


def _keys_kernel(d: Array, a: float) -> Array:
    """The cubic weights of pixels at these distances, which are below 2."""
    near, far = (d - 1) * ((a + 2) * d * d - d - 1), a * (d - 1) * (d - 2) ** 2
    return np.asarray(np.where(d < 1, near, far))


def resized_axes(
    shape: tuple[int, ...], roi: Any, scales: Any, sizes: Any, attributes: Attributes
) -> list[ResizedAxis]:
    """Every axis, from the node's optional inputs. The shape and `sizes` may be open."""
    roi, scales, sizes = ([] if x is None else np.ravel(x).tolist() for x in (roi, scales, sizes))
    axes = attributes.get("axes") or range(len(shape))
    if len({axis % len(shape) for axis in axes if -len(shape) <= axis < len(shape)}) != len(axes):
        raise invalid("axes", axes, f"must be distinct axes of the shape {shape}")
    if len(sizes or scales) != len(axes) or not all(0 <= n < math.inf for n in sizes or scales):
        raise invalid("scales or sizes", sizes or scales, f"needs {len(axes)} positive values")
    ins = [shape[axis] for axis in axes]
    if not sizes:
        sizes = list(map(_scaled, ins, scales))
    elif pick := _POLICIES[chosen(attributes, "keep_aspect_ratio_policy", _POLICIES)]:
        common = pick(out / size if size else 1.0 for size, out in zip(ins, sizes, strict=True))
        scales, sizes = [common] * len(axes), [int(size * common + 0.5) for size in ins]
    else:
        scales = [None] * len(axes)
    regions = [(0.0, 1.0)] * len(axes)
    if attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        if len(roi) != 2 * len(axes):
            raise invalid("roi", roi, f"needs a start and an end for each of {len(axes)} axes")
        regions = list(zip(roi[: len(axes)], roi[len(axes) :], strict=True))
    named = map(ResizedAxis, (axis % len(shape) for axis in axes), ins, sizes, scales, regions)
    by_index = {each.index: each for each in named}
    return [by_index.get(i) or ResizedAxis(i, size, size) for i, size in enumerate(shape)]


def _scaled(size: int, scale: float) -> int:
    """A size times a scale in f32, cut to an integer. If that is exact, a plain expression."""
    top, bottom = float(scale).as_integer_ratio()
    if top <= _SMALL_FACTOR and size * top <= _EXACT_IN_F32:
        return size * top // bottom
    return called(_product_in_f32, size, float(scale))


@np.errstate(over="ignore")
def _product_in_f32(size: int, scale: float) -> int:
    return int(min(float(np.float32(size) * np.float32(scale)), _BEYOND_ANY_SIZE))


def _radius(attributes: Attributes) -> int:
    """How many pixels on each side of its position an output reads. It is 0 for `nearest`."""
    return _RADII[chosen(attributes, "mode", _RADII)]


def count_of_taps(axis: ResizedAxis, given: Attributes, size: int, out: int) -> int:
    return replace(axis, size=size, out=out).tap_count(given)


def part_of_taps(axis: ResizedAxis, given: Attributes, number: int, size: int, out: int) -> Array:
    return replace(axis, size=size, out=out).taps(given)[number]
