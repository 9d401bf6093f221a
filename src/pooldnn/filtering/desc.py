"""A filter, apart from the arrays that it runs on."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from pooldnn.core.dtypes import DType
from pooldnn.core.window import PaddingMode

_MOST_CHANNELS = 32  # a longer pixel fills vectors as a row of its own
_ROUNDING = 4 * sys.float_info.epsilon  # of weights that were meant to add up to 0 or to 1


class Reduction(StrEnum):
    max = "max"
    min = "min"
    mean = "mean"
    weighted = "weighted"

    @property
    def is_extremum(self) -> bool:
        return self in ("max", "min")


@dataclass(frozen=True)
class Anchor:
    """The tap that a weighted sum is measured from, so that equal elements give an exact result.

    With c for its element, the sum is `total * c + sum(w * (x - c))`.
    """

    tap: int
    total: int  # of the weights: 1 for a blur, and 0 for a derivative

    @classmethod
    def of(cls, weights: Sequence[float]) -> Anchor | None:
        """The heaviest tap, whose element cannot dwarf the terms. None for any other total."""
        sizes = list(map(abs, weights))
        if 0 < (gain := sum(sizes)) < math.inf:
            for total in 0, 1:
                if abs(math.fsum(weights) - total) <= _ROUNDING * gain:
                    return cls(sizes.index(max(sizes)), total)
        return None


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

    @property
    def factors(self) -> list[tuple[float, ...]]:
        """The weights of each weighted sum that it takes in turn."""
        return [each for each in (self.numbers, *(span.weights for span in self.spans)) if each]

    def dense_axis(self, shape: Sequence[int]) -> int | None:
        """The axis from which one kernel needs its arrays dense. None if one is too few."""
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
        """f32 only between integers, where its errors stay far below one unit of the result.

        In a float result they would show: a flat region would not keep its value.
        """
        if src.is_float or dst.is_float or src.size > 2:
            return DType.f64
        gain = math.prod(sum(map(abs, weights)) for weights in self.factors)
        terms = len(self.numbers) or max(span.taps for span in self.spans)
        is_enough = terms <= 1024 and (gain == 0 or 2**-60 < gain < 2**18 / src.bounds[1])
        return DType.f32 if is_enough else DType.f64

    @property
    def _has_small_whole_weights(self) -> bool:
        gain = math.prod(sum(map(abs, weights)) for weights in self.factors)
        return gain < 2**20 and not any(each % 1 for weights in self.factors for each in weights)

    def anchor(self, weights: Sequence[float], src: DType, dst: DType) -> Anchor | None:
        """The anchor of one of its sums, if dst would show f64's error on equal elements.

        After a blur, a derivative may set that error against the constant padding.
        """
        if self.reduction != "weighted" or not dst.is_float or not (anchor := Anchor.of(weights)):
            return None
        if src.size <= 4 and not self.fill and self._has_small_whole_weights:
            return None  # f64 holds their sums of equal elements exactly
        return anchor if anchor.total == 0 or dst == DType.f64 or self.fill else None
