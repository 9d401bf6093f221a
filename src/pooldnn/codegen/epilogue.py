"""Output stages that every primitive shares. `core.numerics` is their twin in NumPy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pooldnn.codegen.conversions import from_float, saturate, shift_right
from pooldnn.codegen.values import I32, I64, U64, Value
from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.core.attributes import PostOp, PostOpKind, Rounding
from pooldnn.core.dtypes import DType


@dataclass(frozen=True)
class Step:
    """A post-op less its operand's shape, so that a new batch size finds the same kernel."""

    kind: PostOpKind
    alpha: float
    beta: float


def steps_of(post_ops: Sequence[PostOp]) -> tuple[Step, ...]:
    return tuple(Step(op.kind, op.alpha, op.beta) for op in post_ops)


def apply_post_ops(
    b: VectorBuilder, x: Value, steps: Sequence[Step], operand: Callable[[int], Value]
) -> Value:
    """`operand(i)` loads the i-th operand's lanes in x's type. NaN passes through every step."""
    operands = 0
    for step in steps:
        if step.kind == "relu" and step.alpha:
            x = b.select(x < 0, x * step.alpha, x)
        elif step.kind == "relu":
            x = b.max(b.constant(x.type, 0), x)
        elif step.kind == "clip":
            x = b.min(b.constant(x.type, step.beta), b.max(b.constant(x.type, step.alpha), x))
        elif step.kind == "linear":
            x = x * step.alpha + step.beta
        else:
            x = x + operand(operands) if step.kind == "add" else x * operand(operands)
            operands += 1
    return x


def quantize(
    b: VectorBuilder, x: Value, dtype: DType, scale: float, zero_point: int, rounding: Rounding
) -> Value:
    """A real value as it is stored. A float dtype has scale 1 and zero point 0."""
    return from_float(b, x / scale + zero_point, dtype, rounding)


def finish_fixed_point(
    b: VectorBuilder,
    shifted: Value,
    multiplier: Value | int | None,
    right_shift: Value | int,
    zero_point: int,
    bounds: tuple[int, int],
    rounding: Rounding,
    dtype: DType,
) -> Value:
    """The steps of `FixedPoint` after the left shift. Per-channel values are i32 vectors."""
    x, (least, greatest) = saturate(b, shifted, DType.s32), I32.bounds
    if multiplier is not None:
        wide = multiplier.to(I64) if isinstance(multiplier, Value) else multiplier
        x = ((x.to(I64) * wide + 2**30).view(U64) >> 31).to(I32)
        x = b.select(x.eq(least), greatest, x)  # only the square of the least number wraps
    x = shift_right(b, x, right_shift, rounding)
    x = x.to(I64) if dtype.size > 2 else b.min(b.max(x, least // 2), greatest // 2)  # room to add
    return saturate(b, b.min(b.max(x + zero_point, bounds[0]), bounds[1]), dtype)
