"""Between a dtype as it is stored and the numbers that kernels compute with."""

from __future__ import annotations

from functools import cache

import numpy as np

from pooldnn.codegen.values import F16, F32, F64, I32, I64, U16, U32, Type, Value
from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.core.dtypes import DType
from pooldnn.core.precision import Rounding


@cache
def storage(dtype: DType) -> Type:
    """The element that loads and stores move. The 16-bit floats travel as their bits."""
    if dtype.is_float:
        return U16 if dtype.size == 2 else Type("f", 8 * dtype.size)
    return Type("s" if dtype.bounds[0] else "u", 8 * dtype.size)


def as_stored(number: float, dtype: DType) -> float:
    """A number that `dtype` holds, as a constant of its `storage`."""
    is_half = dtype.is_float and dtype.size == 2
    return int(np.array(number, dtype.numpy).view(np.uint16)) if is_half else number


def to_float(b: VectorBuilder, stored: Value, dtype: DType, element: Type = F32) -> Value:
    if dtype == DType.bf16:
        stored = (stored.to(U32) << 16).view(F32)
    elif dtype == DType.f16:
        stored = stored.view(F16) if b.isa.converts_f16 else _f16_to_f32(b, stored)
    elif dtype.size < 4:
        stored = stored.to(I32)
    return stored.to(element)


def _f16_to_f32(b: VectorBuilder, bits: Value) -> Value:
    wide = bits.to(U32)
    magnitude = (wide & 0x7FFF) << 13
    rebiased = (magnitude.view(F32) * 2.0**112).view(U32)  # exact for subnormals too
    finite = magnitude.view(I32) < 0x7C00 << 13
    return (b.select(finite, rebiased, magnitude | 0x7F800000) | (wide & 0x8000) << 16).view(F32)


def from_float(
    b: VectorBuilder, x: Value, dtype: DType, rounding: Rounding = Rounding.half_even
) -> Value:
    """Round once. Integers saturate, and NaN becomes 0."""
    kind = storage(dtype)
    if not dtype.is_float:
        if dtype == DType.s32 and b.isa.arch == "x86_64":
            return _to_s32(b, round_float(b, x, rounding))
        if dtype.size >= 4 and not x.type.scalable:
            x, kind = round_float(b, x, rounding), kind.like(x.type)
            return b.call(f"llvm.fpto{kind.kind}i.sat.{kind.suffix}.{x.type.suffix}", kind, x)
        low, high = dtype.bounds
        if low or dtype.size >= 4:  # or else the maximum with 0 does it
            x = b.select(x.eq(x), x, 0)
        if dtype.size >= 4:
            return round_to_integer(b, x, kind, rounding)  # RISC-V's conversion saturates
        return round_to_integer(b, b.min(b.max(x, low), high), I32, rounding).to(kind)
    if dtype.size > 2:
        return x.to(kind)
    if x.type.element == F64:
        x = _round_to_odd(b, x)
    if dtype == DType.bf16:
        return _f32_to_bf16(b, x)
    return x.to(F16).view(U16) if b.isa.converts_f16 else _f32_to_f16(b, x)


def _to_s32(b: VectorBuilder, whole: Value) -> Value:
    """Whole floats as saturated integers. On x86, LLVM's own way takes one lane at a time."""
    low, high = I32.bounds
    inside = b.select(whole < high + 1, b.max(whole, low), 0).to(I32)
    return b.select(whole >= high + 1, high, inside)


def _round_to_odd(b: VectorBuilder, x: Value) -> Value:
    """f64 to f32 in a way that a second rounding, to 16 bits, cannot tell from a direct one."""
    near = x.to(F32)
    back = near.to(F64)
    overshot = b.intrinsic("fabs", back) > b.intrinsic("fabs", x)
    return ((near.view(U32) - overshot.to(U32)) | back.ne(x).to(U32)).view(F32)


def _f32_to_bf16(b: VectorBuilder, x: Value) -> Value:
    bits = x.view(U32)
    rounded = bits + 0x7FFF + (bits >> 16 & 1)
    return (b.select(x.eq(x), rounded, 0x7FC00000) >> 16).to(U16)


def _f32_to_f16(b: VectorBuilder, x: Value) -> Value:
    bits = x.view(I32)
    magnitude = bits & 0x7FFFFFFF
    normal = (magnitude + (0xFFF - (112 << 23)) + (magnitude >> 13 & 1)) >> 13
    # Adding 0.5 leaves a subnormal's ten bits, rounded, at the bottom of the f32.
    subnormal = (magnitude.view(F32) + 0.5).view(I32) - (126 << 23)
    half = b.min(b.select(magnitude < 113 << 23, subnormal, normal), 0x7C00)
    return (b.select(x.eq(x), half, 0x7E00) | (bits >> 16 & 0x8000)).to(U16)


def round_float(b: VectorBuilder, x: Value, rounding: Rounding) -> Value:
    if rounding == Rounding.half_up:
        nearest = b.intrinsic("roundeven", x)  # adding 0.5 first would round twice
        return b.select((x - nearest).eq(0.5), nearest + 1, nearest)
    names = {Rounding.half_even: "roundeven", Rounding.half_away: "round", Rounding.floor: "floor"}
    return b.intrinsic(names[rounding], x)


def round_to_integer(b: VectorBuilder, x: Value, element: Type, rounding: Rounding) -> Value:
    """x86 and RISC-V round to even as they convert. RISC-V's truncation can crash QEMU 7.2."""
    rounds_itself = b.isa.arch == "x86_64" and x.type.element == F32 and element == I32
    if not (x.type.scalable or (rounds_itself and rounding == Rounding.half_even)):
        return round_float(b, x, rounding).to(element)
    if rounding != Rounding.half_even:
        x = round_float(b, x, rounding)
    kind = element.like(x.type)
    return b.call(f"llvm.lrint.{kind.suffix}.{x.type.suffix}", kind, x)


def saturate(b: VectorBuilder, x: Value, dtype: DType) -> Value:
    """An integer as an integer dtype stores it."""
    (least, greatest), (low, high) = x.type.bounds, dtype.bounds
    if low > least:
        x = b.max(x, low)
    if high < greatest:
        x = b.min(x, high)
    return x.to(storage(dtype))


def divide_exactly(
    b: VectorBuilder, total: Value, divisor: Value | int, rounding: Rounding, magnitude: int
) -> Value:
    """The rounded quotient of integers, given `abs(total) <= magnitude` and a positive divisor.

    While the total fits a float's mantissa with a bit to spare, the quotient's rounding error is
    less than its distance from the nearest tie, so a float division is exact.
    """
    if magnitude < 2**52:
        real, whole = (F32, I32) if magnitude < 2**23 else (F64, I64)
        signed = I32 if magnitude < 2**31 else whole
        by = divisor.to(real) if isinstance(divisor, Value) else divisor
        return round_to_integer(b, total.to(signed).to(real) / by, signed, rounding)
    total = total.to(I64)
    divisor = b.value(divisor.to(I64) if isinstance(divisor, Value) else divisor, total.type)
    truncated = total / divisor
    below = truncated - (truncated * divisor > total).to(I64)
    return round_quotient(b, below, total - below * divisor, divisor, rounding)


def shift_right(b: VectorBuilder, x: Value, shift: Value | int, rounding: Rounding) -> Value:
    """The rounded quotient of an i32 by `2**shift`."""
    below = x >> shift
    rest, one = (x - (below << shift)).view(U32), b.constant(U32.like(x.type), 1)
    return round_quotient(b, below, rest, one << shift, rounding)


def round_quotient(
    b: VectorBuilder, below: Value, rest: Value, divisor: Value, rounding: Rounding
) -> Value:
    """Round `below + rest / divisor`, where the rest is less than the divisor."""
    if rounding == Rounding.floor:
        return below
    tie_breaker: Value | int = 1
    if rounding != Rounding.half_up:
        tie_breaker = below & 1 if rounding == Rounding.half_even else (below >= 0).to(below.type)
    return below + (rest + rest + tie_breaker > divisor).to(below.type)
