"""The one emitter of the output stage. `OutputStage.apply` is its model."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from pooldnn.codegen.conversions import (
    divide_exactly,
    from_float,
    saturate,
    shift_right,
    storage,
    to_float,
)
from pooldnn.codegen.values import I32, I64, U64, Operand, Type, Value
from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.core.dtypes import DType
from pooldnn.core.output_stage import Arithmetic, OutputStage
from pooldnn.core.post_ops import Step
from pooldnn.kernel import post_ops


@dataclass(frozen=True)
class Result:
    """One vector of a primitive's results, less src's zero point, and what goes with its lanes."""

    x: Value
    operand: Callable[[int], tuple[Value, DType]]  # loads the i-th operand, as it is stored
    table: Callable[[str, Type], Value] | None = None  # loads a per-channel field of the stage
    divisor: Operand = 1  # in the type that it meets: x's, or the stage's real one
    magnitude: int = 2**31  # a bound on an integer x, at each step up to the division

    def number(self, stage: OutputStage, field: str, element: Type) -> Any:
        value = getattr(stage, field)
        return self.table(field, element) if self.table and value == () else value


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
    real, operands = storage(stage.real), itertools.count()
    x = result.x.to(real) * result.number(stage, "unit", real) / result.divisor
    for step in stage.post_ops:
        if step.takes_operand:
            y = _dequantized(b, step, *result.operand(next(operands)), real)
            x = post_ops.BINARY[step.kind](b, x, y)
        else:
            x = post_ops.UNARY[step.kind](b, x, step.alpha, step.beta)
    return from_float(b, x / stage.scale + stage.zero_point, stage.dtype, stage.rounding)


def _dequantized(b: VectorBuilder, step: Step, stored: Value, dtype: DType, real: Type) -> Value:
    if step.zero_point and dtype.size == 4:  # a float may hold the difference, but neither term
        return (stored.to(I64) - step.zero_point).to(real) * step.scale
    return (to_float(b, stored, dtype, real) - step.zero_point) * step.scale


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
