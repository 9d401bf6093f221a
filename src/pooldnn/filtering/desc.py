"""A filter, apart from the arrays that it runs on."""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from pooldnn.core.dtypes import DType
from pooldnn.core.window import PaddingMode

_MOST_CHANNELS = 32  # a longer pixel fills vectors as a row of its own


class Reduction(StrEnum):
    max = "max"
    min = "min"
    mean = "mean"
    weighted = "weighted"

    @property
    def is_extremum(self) -> bool:
        return self in ("max", "min")


class Span(NamedTuple):
    """The window on one axis: `taps` elements, of which `before` precede the output's own."""

    axis: int
    taps: int = 1
    before: int = 0
    mode: PaddingMode = PaddingMode.edge
    weights: tuple[float, ...] = ()  # of a separable filter
    places: tuple[int, ...] = ()  # of a stencil: where on this axis each of its terms lies


class Filter(NamedTuple):
    """Either separable, and the spans are applied in turn, or a stencil: a list of terms."""

    reduction: Reduction
    spans: tuple[Span, ...]
    fill: float  # what constant padding holds
    numbers: tuple[float, ...] = ()  # a term's multiplies it in a sum, and raises it in an extremum

    @property
    def is_stencil(self) -> bool:
        return any(span.places for span in self.spans)

    def dense_axis(self, shape: Sequence[int]) -> int | None:
        """From which axis on one kernel needs its arrays dense. None if one is too few."""
        last = self.spans[-1].axis
        is_along = math.prod(shape[last + 1 :]) <= _MOST_CHANNELS
        return None if len(self.spans) > 1 + is_along else last + (not is_along)

    def partial_dtype(self, src: DType, dst: DType) -> DType:
        """What it computes in: for an integer mean, the narrowest that leaves room to round."""
        if self.reduction.is_extremum:
            return src
        if self.reduction == "weighted" or src.is_float:
            return self.real_dtype(src, dst)
        (low, high), count = src.bounds, math.prod(span.taps for span in self.spans)
        kinds = (DType.s32, DType.s64) if low else (DType.u16, DType.u32, DType.s64)
        return next((kind for kind in kinds if count * (high + 1) <= kind.bounds[1]), DType.f64)

    def real_dtype(self, src: DType, dst: DType) -> DType:
        """f32 where it holds src, and its errors stay far below one unit of an integer result."""
        factors = self.numbers, *(span.weights for span in self.spans)
        gain = math.prod(sum(map(abs, weights)) for weights in factors if weights)
        terms = len(self.numbers) or max(span.taps for span in self.spans)
        if src.is_float:
            is_enough = src.size <= 4 and dst.is_float
        else:
            is_enough = src.size <= 2 and gain * src.bounds[1] < 2**18
        is_enough &= dst != DType.f64 and terms <= 1024 and (gain == 0 or abs(math.log2(gain)) < 60)
        return DType.f32 if is_enough else DType.f64
