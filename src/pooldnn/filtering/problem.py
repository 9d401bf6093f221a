"""A separable filter as its kernel sees it: planes of rows of pixels with interleaved channels."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import StrEnum

from pooldnn.codegen.builder import Builder
from pooldnn.codegen.conversions import divide_exactly, from_float, round_to_integer, storage
from pooldnn.codegen.isa import Isa
from pooldnn.codegen.values import F32, I32, I64, Type, Value
from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.core.attributes import Rounding
from pooldnn.core.dtypes import DType
from pooldnn.core.window import PaddingMode
from pooldnn.kernel.view import View

# Where the tensor of numbers has src's constant padding, a line's, and the weights of both axes.
SRC_FILL, LINE_FILL, WEIGHTS = 0, 8, 16


class Reduction(StrEnum):
    max = "max"
    min = "min"
    mean = "mean"
    weighted = "weighted"

    @property
    def is_extremum(self) -> bool:
        return self in ("max", "min")

    def neutral(self, element: Type) -> float:
        least, greatest = (-math.inf, math.inf) if element.is_float else element.bounds
        return {"max": least, "min": greatest}.get(self, 0)

    def combine(self, b: Builder, x: Value, y: Value) -> Value:
        """A NaN on either side is kept."""
        if not self.is_extremum:
            return x + y
        extreme = b.max(x, y) if self == "max" else b.min(x, y)
        return b.select(x.eq(x), extreme, x) if x.type.is_float else extreme


@dataclass(frozen=True)
class Window:
    """Output o of `out` reads `taps` positions from `o - before`, on an axis of `size`."""

    size: int
    out: int
    taps: int = 1
    before: int = 0
    mode: PaddingMode = PaddingMode.edge
    is_symmetric: bool = False  # its weights read the same in both directions


@dataclass(frozen=True)
class Problem:
    isa: Isa
    reduction: Reduction
    planes: tuple[int, ...]
    views: tuple[View, ...]  # src and dst, each with the stride of its rows, then the numbers
    down: Window
    across: Window
    channels: int
    partial: DType  # of what lies between the two axes

    @property
    def label(self) -> str:
        return f"filter_{self.reduction}_{self.views[0].dtype}"

    @property
    def element(self) -> Type:
        return storage(self.partial)

    def finish(self, b: VectorBuilder, x: Value) -> Value:
        """As dst stores it. An integer is rounded, and wraps if it does not fit."""
        dtype, count = self.views[1].dtype, self.down.taps * self.across.taps
        if self.reduction.is_extremum:
            return x
        if not (x.type.is_float or dtype.is_float):
            return self._quotient(b, x, count).to(storage(dtype))
        if self.reduction == "mean":
            x = (x if x.type.is_float else x.to(storage(dtype))) * (1 / count)
        if dtype.is_float:
            return from_float(b, x, dtype)
        if dtype == DType.u64:  # its upper half has the bits of negative numbers
            x = b.select(x < 2.0**63, x, x - 2.0**64)
        whole = I32 if x.type.element == F32 else I64
        return round_to_integer(b, x, whole, Rounding.half_even).to(storage(dtype))

    def _quotient(self, b: VectorBuilder, total: Value, count: int) -> Value:
        magnitude = count * max(map(abs, self.views[0].dtype.bounds))
        if total.type.bits == 32 and count % 2 and magnitude < 2**22:  # no tie is within its error
            mean = total.view(I32).to(F32) * (1 / count)
            return round_to_integer(b, mean, I32, Rounding.half_even)
        if total.type.kind == "s":
            return divide_exactly(b, total, count, Rounding.half_even, magnitude)
        raised = total + count // 2
        quotient = raised // count
        return (
            quotient
            if count % 2
            else b.select(raised.eq(quotient * count), quotient & -2, quotient)
        )


def sum_dtype(src: DType, count: int) -> DType | None:
    """The narrowest integers that hold a sum of so many, with room to round it."""
    low, high = src.bounds
    kinds = (DType.s32, DType.s64) if low else (DType.u16, DType.u32, DType.s64)
    return next((kind for kind in kinds if count * (high + 1) <= kind.bounds[1]), None)


def real_dtype(src: DType, dst: DType, gain: float, taps: int) -> DType:
    """f32 where it holds src, and its errors stay far below one unit of an integer result.

    `gain` is the most by which the filter can multiply a value.
    """
    if src.is_float:
        is_enough = src.size <= 4 and dst.is_float
    else:
        is_enough = src.size <= 2 and gain * src.bounds[1] < 2**18
    is_enough &= dst != DType.f64 and taps <= 1024 and (gain == 0 or abs(math.log2(gain)) < 60)
    return DType.f32 if is_enough else DType.f64
