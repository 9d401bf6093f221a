"""The one emitter of formulas. `Formula.compute` is its model.

NaN passes through all arithmetic. A boolean is a byte of 0 or 1, as it is stored.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial

from pooldnn.codegen.conversions import from_float, round_float, storage, to_float
from pooldnn.codegen.values import F32, F64, I64, U8, Type, Value
from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.core.dtypes import DType
from pooldnn.core.formula import Apply, Argument, Constant, Formula
from pooldnn.core.functions import AS_PRODUCT, cut_through
from pooldnn.core.precision import Rounding
from pooldnn.kernel import transcendental
from pooldnn.kernel.transcendental import at_least, at_most, clip


def emit(b: VectorBuilder, formula: Formula, load: Callable[[Argument], Value]) -> Value:
    """A vector of a formula's results. `load` gives an argument's lanes, and is asked once."""
    values: dict[Formula, Value] = {}
    shape: Type | None = None

    def value(term: Formula) -> Value:
        if isinstance(term, Constant):
            assert shape, "a formula has an argument"
            return b.constant(storage(term.dtype).like(shape), term.number)
        return values[term]

    for term in formula.terms:
        if isinstance(term, Argument):
            values[term] = load(term)
            shape = values[term].type
        elif isinstance(term, Apply):
            values[term] = _applied(b, term, *map(value, term.operands))
    return values[formula]


def _applied(b: VectorBuilder, term: Apply, x: Value, *others: Value) -> Value:
    if convert := _CONVERSIONS.get(term.function):
        return convert(b, x, term.operands[0].dtype, term.dtype, *term.parameters)
    function = _CURVES.get(term.function) or _ARITHMETIC[term.function]
    return function(b, x, *others, *term.parameters)


def _relu(b: VectorBuilder, x: Value, alpha: float, _: float) -> Value:
    return b.select(x < 0, x * alpha, x) if alpha else at_least(b, x, 0)


def _swish(b: VectorBuilder, x: Value, alpha: float, _: float) -> Value:
    return x * transcendental.sigmoid(b, x) if alpha == AS_PRODUCT else transcendental.swish(b, x)


def _gated(function: Callable[[VectorBuilder, Value], Value]) -> Callable[..., Value]:
    def curve(b: VectorBuilder, x: Value, alpha: float, _: float) -> Value:
        y = function(b, x)
        return at_most(b, x, 0) * 0.0 + y if alpha == AS_PRODUCT else y

    return curve


def _hardswish(b: VectorBuilder, x: Value) -> Value:
    x = at_least(b, x, -3)
    return x * (at_most(b, x + 3, 6) * (1 / 6))


# From x, alpha and beta.
_CURVES: dict[str, Callable[..., Value]] = {
    "relu": _relu,
    "clip": clip,
    "linear": lambda b, x, alpha, beta: x * alpha + beta,
    "sigmoid": lambda b, x, *_: transcendental.sigmoid(b, x),
    "tanh": lambda b, x, *_: transcendental.tanh(b, x),
    "swish": _swish,
    "hardswish": _gated(_hardswish),
    "hardsigmoid": lambda b, x, alpha, beta: clip(b, x * alpha + beta, 0, 1),
    "gelu": _gated(transcendental.gelu),
    "gelu_tanh": _gated(transcendental.gelu_tanh),
    "exp": lambda b, x, *_: transcendental.exp(b, x),
    "sqrt": lambda b, x, *_: b.intrinsic("sqrt", x),
    "abs": lambda b, x, *_: b.intrinsic("fabs", x) if x.type.is_float else b.select(x < 0, -x, x),
    "pow": lambda b, x, exponent, _: transcendental.power(b, x, exponent),
    "erf": lambda b, x, *_: transcendental.erf(b, x),
    "log": lambda b, x, *_: transcendental.log(b, x),
    "sin": lambda b, x, *_: transcendental.sine(b, x),
    "cos": lambda b, x, *_: transcendental.sine(b, x, turns=1 / 4),
    "floor": lambda b, x, *_: b.intrinsic("floor", x),
    "ceil": lambda b, x, *_: b.intrinsic("ceil", x),
    "round": lambda b, x, *_: round_float(b, x, Rounding.half_even),
    "elu": lambda b, x, alpha, _: b.select(x < 0, transcendental.expm1(b, x) * alpha, x),
    "softplus": lambda b, x, *_: transcendental.softplus(b, x),
}


def _divide(b: VectorBuilder, x: Value, y: Value) -> Value:
    """x / y. Integers are multiplied by a y of 0 or -1 instead, since dividing could trap."""
    if x.type.is_float:
        return x / y
    is_product = y.eq(0) | y.eq(-1) if x.type.kind == "s" else y.eq(0)
    safe = b.select(is_product, 1, y)
    return b.select(is_product, x * y, x / safe if x.type.kind == "s" else x // safe)


def _shifted(b: VectorBuilder, x: Value, count: Value, *, left: bool) -> Value:
    """x shifted by any count. LLVM leaves one of all the bits undefined, so that takes two."""
    count, last = count.view(Type("u", x.type.bits)), x.type.bits - 1
    shift = operator.lshift if left else operator.rshift
    y: Value = shift(x, b.min(count, last).view(x.type.element))
    return b.select(count > last, shift(y, 1), y)


_ARITHMETIC: dict[str, Callable[..., Value]] = {
    "add": lambda b, x, y: x + y,
    "sub": lambda b, x, y: x - y,
    "mul": lambda b, x, y: x * y,
    "div": _divide,
    "maximum": lambda b, x, y: b.extreme_or_nan("max", x, y),
    "minimum": lambda b, x, y: b.extreme_or_nan("min", x, y),
    "power": transcendental.power_of_lanes,
    "prelu": lambda b, x, y: b.select(x < 0, x * y, x),
    "and": lambda b, x, y: x & y,
    "or": lambda b, x, y: x | y,
    "xor": lambda b, x, y: x ^ y,
    "shift_left": partial(_shifted, left=True),
    "shift_right": partial(_shifted, left=False),
    "select": lambda b, condition, x, y: b.select(condition.ne(0), x, y),
    "equal": lambda b, x, y: x.eq(y).to(U8),
    "less": lambda b, x, y: (x < y).to(U8),
    "less_or_equal": lambda b, x, y: (x <= y).to(U8),
}


def _cast(b: VectorBuilder, x: Value, source: DType, dtype: DType) -> Value:
    if dtype.is_float:
        is_long = source.size > 2 and source != DType.f32 and dtype != DType.f32
        real = F64 if is_long or dtype.size == 8 else F32
        return from_float(b, to_float(b, x, source, real), dtype)
    if source.is_float:
        x = to_float(b, x, source, F64 if source.size == 8 else F32)
    if dtype == DType.boolean:
        return x.ne(0).to(U8)
    if source.is_float:
        whole = b.select(x < 0, b.intrinsic("ceil", x), b.intrinsic("floor", x))
        x = from_float(b, whole, cut_through(dtype))
    return x.to(storage(dtype))


def _dequantize(
    b: VectorBuilder, x: Value, source: DType, dtype: DType, scale: float, zero_point: int
) -> Value:
    if zero_point and source.size == 4:  # a float may hold the difference, but neither term
        return (x.to(I64) - zero_point).to(storage(dtype)) * scale
    return (to_float(b, x, source, storage(dtype)) - zero_point) * scale


def _quantize(
    b: VectorBuilder, x: Value, _: DType, dtype: DType, scale: float, zero_point: int, rounding: str
) -> Value:
    return from_float(b, x / scale + zero_point, dtype, Rounding(rounding))


_CONVERSIONS: dict[str, Callable[..., Value]] = {
    "cast": _cast,
    "dequantize": _dequantize,
    "quantize": _quantize,
}
