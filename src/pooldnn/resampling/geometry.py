"""Where in the input each output lies, and which pixel is nearest to it."""

from __future__ import annotations

import struct
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import lru_cache
from typing import Any

import numpy as np

from pooldnn.core.dtypes import Array, DType

_TIE = 1e-6  # ONNX Runtime's tolerance for a position half way between two pixels


class Coordinates(StrEnum):
    half_pixel = "half_pixel"
    half_pixel_symmetric = "half_pixel_symmetric"
    pytorch_half_pixel = "pytorch_half_pixel"
    align_corners = "align_corners"
    asymmetric = "asymmetric"


class NearestMode(StrEnum):
    round_prefer_floor = "round_prefer_floor"
    round_prefer_ceil = "round_prefer_ceil"
    floor = "floor"
    ceil = "ceil"

    @property
    def takes_ceiling(self) -> bool:
        """Whether the nearest pixel is the ceiling of the nudged position, and not its floor."""
        return self in (NearestMode.ceil, NearestMode.round_prefer_floor)

    def nudge(self, precision: DType) -> float:
        half = 0.5 + _TIE * (precision == DType.f32)
        return {"round_prefer_floor": -half, "round_prefer_ceil": half}.get(self, 0.0)

    def pixels(self, positions: Array, precision: DType) -> Array:
        """The pixel nearest to each position. It may lie outside the input."""
        nudged = positions.astype(np.float64) + self.nudge(precision)
        return np.asarray(np.ceil(nudged) if self.takes_ceiling else np.floor(nudged), np.intp)


@dataclass(frozen=True)
class AxisMap:
    """Output i lies at `(i + centre) * times / over - centre + shift`.

    Without a scale, `times` and `over` are integers. The division is then the only step that can
    round, so in f64 a position on a pixel, or half way between two, comes out exactly.
    """

    size: int
    out: int
    centre: float
    times: float
    over: float
    shift: float = 0.0
    arithmetic: DType = DType.f64
    precision: DType = DType.f64  # to which the position is then rounded

    @classmethod
    def of(cls, size: int, out: int, coordinates: str, scale: float | None = None) -> AxisMap:
        if coordinates == Coordinates.align_corners:
            return cls(size, out, 0, size - 1, max(out - 1, 1))
        times, over = (size, out) if scale is None else (1, scale)
        is_one_pixel = coordinates == Coordinates.pytorch_half_pixel and out == 1
        if coordinates == Coordinates.asymmetric or is_one_pixel:
            return cls(size, out, 0, times, over)
        if coordinates == Coordinates.half_pixel_symmetric and scale is not None:
            return cls(size, out, 0.5, times, over, (size - out / scale) / 2)
        return cls(size, out, 0.5, times, over)

    @classmethod
    @np.errstate(all="ignore")
    def in_f32(cls, size: int, out: int, coordinates: str, scale: float) -> AxisMap:
        """The map with ONNX Runtime's roundings, which decide between pixels that nearly tie."""
        f32 = np.float32
        axis = replace(cls.of(size, out, coordinates, float(f32(scale))), precision=DType.f32)
        if coordinates != Coordinates.half_pixel_symmetric:
            return replace(axis, arithmetic=DType.f32)
        return replace(axis, shift=float(f32(size) / 2 * (1 - f32(out) / (f32(scale) * f32(size)))))

    @property
    def is_identity(self) -> bool:
        return self.size == self.out and (self.size == 1 or self.times == self.over)

    def position(self, outputs: Any) -> Any:
        """Where outputs lie. They are an array or a kernel's value, of the type `arithmetic`."""
        return (outputs + self.centre) * self.times / self.over - self.centre + self.shift

    @np.errstate(all="ignore")
    def positions(self) -> Array:
        exact = self.position(np.arange(self.out).astype(self.arithmetic.numpy))
        return np.asarray(exact.astype(self.precision.numpy), np.float64)


@dataclass(frozen=True)
class AxisRule:
    """How one axis is resampled, whatever its sizes."""

    coordinates: str
    scale: float | None
    scales_by_ratio: bool
    is_nearest: bool

    def at(self, size: int, out: int) -> AxisMap:
        """Its positions for these sizes."""
        scale = out / size if self.scales_by_ratio else self.scale
        # ONNX's scales are f32, and 5 pixels times the f32 1.4 make 7 only there.
        if scale and self.is_nearest:
            return AxisMap.in_f32(size, out, self.coordinates, scale)
        return AxisMap.of(size, out, self.coordinates, scale)


@lru_cache(8)  # each of the four is asked for on its own
def map_bits(rule: AxisRule, size: int, out: int) -> tuple[int, ...]:
    """The numbers of its map, as integers with the bits of f64."""
    at = rule.at(size, out)
    return struct.unpack("4q", struct.pack("4d", at.centre, at.times, at.over, at.shift))
