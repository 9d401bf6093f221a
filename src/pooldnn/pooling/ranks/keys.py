"""Elements as integers in the same order, so that one comparison serves every dtype."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pooldnn.codegen.conversions import from_float, saturate, storage, to_float
from pooldnn.codegen.values import BOOL, F64, U64, Type, Value
from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.core.dtypes import DType
from pooldnn.core.output_stage import OutputStage
from pooldnn.core.precision import Rounding
from pooldnn.pooling.gaps import Gaps
from pooldnn.pooling.reserved import off_nodata


@dataclass(frozen=True)
class Keys:
    dtype: DType  # of src
    is_mode: bool
    gaps: Gaps
    stage: OutputStage

    @property
    def element(self) -> Type:
        return Type("s", 8 * self.dtype.size) if self.dtype.is_float else storage(self.dtype)

    @property
    def nan(self) -> int:
        """The key of every NaN, below all others."""
        return self.element.bounds[0]

    @property
    def keeps_nan(self) -> bool:
        return self.dtype.is_float and not self.gaps.skips_nan

    def of(self, b: VectorBuilder, stored: Value) -> tuple[Value, Value]:
        """The key of an element, and whether it is a value and no gap."""
        x, nodata = stored.view(self.element), self.gaps.nodata
        is_value = b.constant(BOOL.like(x.type), True)
        if not self.dtype.is_float:
            x = b.min(x, 1) if self.dtype == DType.boolean else x
            return x, is_value if nodata is None else x.ne(nodata)
        magnitude = x & self.element.bounds[1]
        is_number = magnitude <= _bits(self.dtype, math.inf)
        if nodata is not None:
            is_value = x.ne(_bits(self.dtype, nodata)) if nodata else magnitude.ne(0)
        if self.gaps.skips_nan:
            is_value = is_value & is_number
        if self.is_mode:
            x = b.select(magnitude.eq(0), 0, x)  # the two zeros are one value
        return b.select(is_number, self._flipped(x), self.nan), is_value

    def _flipped(self, x: Value) -> Value:
        """A float's bits as its key, or the reverse. The key of NaN comes back as a NaN."""
        return x ^ ((x >> self.element.bits - 1) & self.element.bounds[1])

    def result(
        self,
        b: VectorBuilder,
        low: Value,
        high: Value,
        count: Value | None,
        weight: Value | None = None,
    ) -> Value:
        """The mean of two keys as dst stores it, or a gap where `count` values are too few.

        With a `weight`, it lies that part of the way from the low one to the high one.
        """
        dst, gaps = self.stage.dtype, self.gaps
        mean = self._float_mean if self.dtype.is_float else self._integer_mean
        mean = mean if weight is None else partial(self._between, weight)
        if low is high and dst == self.dtype:
            gaps = replace(gaps, reserved=None)  # each result is one of the values
        stored = off_nodata(b, gaps, self.stage, partial(mean, b, low, high))
        if count is None or not gaps.fewest:
            return stored
        kind = Type("s", stored.type.bits)
        fill = _bits(dst, math.nan if gaps.fill is None else gaps.fill)
        is_gap = count < min(gaps.fewest, count.type.bounds[1])
        return b.select(is_gap, fill, stored.view(kind)).view(stored.type.element)

    def _between(
        self, weight: Value, b: VectorBuilder, low: Value, high: Value, stage: OutputStage
    ) -> Value:
        """Floats take no difference, which might overflow. That of integers is unsigned."""
        if self.dtype.size == 8 and not (self.dtype.is_float or stage.dtype.is_float):  # past f64
            distance = (high - low).view(U64).to(F64) * weight
            whole = b.intrinsic("floor", distance)
            below, rest = low + whole.to(U64).view(low.type.element), distance - whole
            if stage.rounding != Rounding.floor:
                below += (rest > 0.5).to(low.type)
            return _rounded(b, below, rest.eq(0.5).to(low.type), stage)
        pair = (self._flipped(key) if self.dtype.is_float else key for key in (low, high))
        x, y = (to_float(b, each.view(storage(self.dtype)), self.dtype, F64) for each in pair)
        part = b.value(weight, x.type)
        mixed = b.select(low.eq(high), x, x * (1 - part) + y * part)
        return from_float(b, mixed, stage.dtype, stage.rounding)

    def _float_mean(self, b: VectorBuilder, low: Value, high: Value, stage: OutputStage) -> Value:
        pair = [self._flipped(key).view(storage(self.dtype)) for key in (low, high)]
        if low is high and stage.dtype == self.dtype:
            return pair[0]
        x, y = (to_float(b, each, self.dtype, storage(stage.real)) for each in pair)
        if low is not high:
            overflows = b.intrinsic("fabs", x + y).eq(math.inf)
            x = b.select(overflows, x * 0.5 + y * 0.5, (x + y) * 0.5)
        return from_float(b, x, stage.dtype, stage.rounding)

    def _integer_mean(self, b: VectorBuilder, low: Value, high: Value, stage: OutputStage) -> Value:
        """The mean of two integers, with no sum, which the type might not hold."""
        dst = stage.dtype
        below = low if low is high else (low & high) + ((low ^ high) >> 1)
        half = (low ^ high) & 1
        if dst.is_float:
            real = storage(stage.real)
            return from_float(b, below.to(real) + half.to(real) * 0.5, dst)
        return saturate(b, below, dst) if low is high else _rounded(b, below, half, stage)


def _rounded(b: VectorBuilder, below: Value, half: Value, stage: OutputStage) -> Value:
    """An integer, and a half more where `half` is 1, as dst stores it."""
    if stage.rounding == Rounding.floor:
        return saturate(b, below, stage.dtype)
    if stage.rounding != Rounding.half_up:
        half &= below if stage.rounding == Rounding.half_even else (below >= 0).to(below.type)
    return saturate(b, below + half, stage.dtype)


def _bits(dtype: DType, number: float) -> int:
    return int(np.array(number, dtype.numpy).view(f"i{dtype.size}"))
