"""The one emitter of the output stage. `OutputStage.apply` is its model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

from pooldnn.codegen.caches import CACHE_LINE
from pooldnn.codegen.conversions import (
    divide_exactly,
    from_float,
    saturate,
    shift_right,
    storage,
    to_float,
)
from pooldnn.codegen.strips import Strip
from pooldnn.codegen.values import I32, I64, U64, Int, Operand, Type, Value
from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.core.dtypes import DType
from pooldnn.core.formula import Argument
from pooldnn.core.output_stage import Arithmetic, OutputStage
from pooldnn.kernel.formula import emit
from pooldnn.kernel.view import Place, Tensor


@dataclass(frozen=True)
class Result:
    """One vector of a primitive's results, less src's zero point, and what goes with its lanes."""

    x: Value
    operand: Callable[[int], Value]  # loads the i-th operand, as it is stored
    table: Callable[[str, Type], Value] | None = None  # loads a per-channel field of the stage
    divisor: Operand = 1  # in the type that it meets: x's, or the stage's real one
    magnitude: int = 2**31  # a bound on an integer x, at each step up to the division

    def number(self, stage: OutputStage, field: str, element: Type) -> Any:
        value = getattr(stage, field)
        return self.table(field, element) if self.table and value == () else value


@dataclass(frozen=True)
class Destination:
    """The dst and the operands of a work item, for strips that lie `along` one axis."""

    stage: OutputStage
    tensor: Tensor
    operands: Sequence[Tensor]
    along: int

    def shifted(self, *place: Int) -> Destination:
        """The destination that starts at `place`."""
        dst, *operands = (each.shifted(*place) for each in (self.tensor, *self.operands))
        return replace(self, tensor=dst, operands=operands)

    def finished(self, strip: Strip, place: Place, x: Value) -> Value:
        """Real results, as dst stores them."""
        result = Result(x, lambda i: self.operands[i].load(strip, place, self.along))
        return finish(strip.b, self.stage, result)

    def store_stored(self, strip: Strip, place: Place, y: Value) -> None:
        strip.store(self.tensor.at(*place), y, self.tensor.view.strides[self.along])

    def store(self, strip: Strip, place: Place, x: Value) -> None:
        """Take real results through the output stage to dst."""
        self.store_stored(strip, place, self.finished(strip, place, x))

    def prefetch(self, b: VectorBuilder, place: Place, count: int) -> None:
        """Ask for so many adjacent elements of dst, which will soon be written."""
        for at in range(0, count * self.tensor.view.dtype.size, CACHE_LINE):
            b.prefetch(self.tensor.at(*place).at(at), write=True)


def finish(b: VectorBuilder, stage: OutputStage, result: Result) -> Value:
    """The result as dst stores it."""
    if stage.arithmetic == Arithmetic.real:
        with nullcontext() if stage.dtype.is_float else b.unfused():
            return _through_floats(b, stage, result)
    if stage.arithmetic == Arithmetic.fixed_point:
        return _fixed_point(b, stage, result)
    x = result.x + result.divisor * stage.zero_point if stage.zero_point else result.x
    return saturate(b, _quotient(b, stage, result, x), stage.dtype)


def _through_floats(b: VectorBuilder, stage: OutputStage, result: Result) -> Value:
    real = storage(stage.real)
    x: Value = result.x.to(real) * result.number(stage, "unit", real) / result.divisor

    def load(argument: Argument) -> Value:
        if argument.index:
            return result.operand(argument.index - 1)
        return x.to(storage(argument.dtype)) if argument.dtype != stage.real else x

    y = emit(b, stage.formula, load)
    y = to_float(b, y, stage.formula.dtype, real)
    return from_float(b, y / stage.scale + stage.zero_point, stage.dtype, stage.rounding)


def _quotient(b: VectorBuilder, stage: OutputStage, result: Result, x: Value) -> Value:
    divisor = result.divisor
    if not isinstance(divisor, Value):
        if divisor < 0:
            x = -x
        if (divisor := abs(int(divisor))) == 1:
            return x
    return divide_exactly(b, x, divisor, stage.rounding, result.magnitude)


def _fixed_point(b: VectorBuilder, stage: OutputStage, result: Result) -> Value:
    x, (least, greatest) = result.x, I32.bounds
    shift = result.number(stage, "left_shift", I32)
    x = x.to(I64) << shift.to(I64) if isinstance(shift, Value) else x << shift
    x = saturate(b, _quotient(b, stage, result, x), DType.s32)
    if (multiplier := result.number(stage, "multiplier", I32)) is not None:
        wide = multiplier.to(I64) if isinstance(multiplier, Value) else multiplier
        x = ((x.to(I64) * wide + 2**30).view(U64) >> 31).to(I32)
        x = b.select(x.eq(least), greatest, x)  # only the square of the least number wraps
    x = shift_right(b, x, result.number(stage, "right_shift", I32), stage.rounding)
    # Make room to add the zero point.
    x = x.to(I64) if stage.dtype.size > 2 else b.min(b.max(x, least // 2), greatest // 2)
    low, high = stage.bounds
    return saturate(b, b.min(b.max(x + stage.zero_point, low), high), stage.dtype)
