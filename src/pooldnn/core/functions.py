"""The functions that formulas apply, and what each means in NumPy. `kernel.formula` emits them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pooldnn.core import numerics
from pooldnn.core.dtypes import Array, DType

# GELU's approximation is x * sigmoid(slope * (x + cubic * x³)).
GELU_SLOPE, GELU_CUBIC = math.sqrt(8 / math.pi), 0.044715
# As the alpha of swish, hardswish or GELU: NaN at -inf, like the product that a graph spelled out.
AS_PRODUCT = 1.0


def _sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


def _gated(x: Array, gate: Array, alpha: float) -> Array:
    """`x * gate`, with its limit where the gate closes on -inf."""
    return x * gate if alpha == AS_PRODUCT else np.where(gate == 0, -0.0, x * gate)


_erf, _erfc = (np.vectorize(function, otypes=[float]) for function in (math.erf, math.erfc))

# Of an x in f64. The result is rounded once.
_IN_F64: dict[str, Callable[[Array, float], Array]] = {
    "sigmoid": lambda x, _: _sigmoid(x),
    "tanh": lambda x, _: np.tanh(x),
    "swish": lambda x, alpha: _gated(x, _sigmoid(x), alpha),
    "gelu": lambda x, alpha: _gated(x, _erfc(-x / math.sqrt(2)) / 2, alpha),
    "gelu_tanh": lambda x, alpha: _gated(x, _sigmoid(GELU_SLOPE * (x + GELU_CUBIC * x**3)), alpha),
    "exp": lambda x, _: np.exp(x),
    "pow": lambda x, exponent: np.sqrt(x) if exponent == 0.5 else np.float_power(x, exponent),
    "erf": lambda x, _: _erf(x),
    "log": lambda x, _: np.log(x),
    "sin": lambda x, _: np.sin(x),  # of f32 alone, as is the next
    "cos": lambda x, _: np.cos(x),
    "elu": lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x),
    "softplus": lambda x, _: np.logaddexp(0, x),
}
# From x, alpha and beta, all of one float type.
_IN_ITS_DTYPE: dict[str, Callable[[Array, Any, Any], Array]] = {
    "relu": lambda x, alpha, _: np.where(x < 0, x * alpha if alpha else alpha, x),
    "clip": np.clip,
    "linear": lambda x, alpha, beta: x * alpha + beta if beta else x * alpha,
    "hardswish": lambda x, alpha, _: _gated(x, np.clip(x + 3, 0, 6) * (1 / 6), alpha),
    "hardsigmoid": lambda x, alpha, beta: np.clip(x * alpha + beta, 0, 1),
    "sqrt": lambda x, *_: np.sqrt(x),
    "abs": lambda x, *_: np.abs(x),  # of integers too
    "floor": lambda x, *_: np.floor(x),
    "ceil": lambda x, *_: np.ceil(x),
    "round": lambda x, *_: np.rint(x),
}
CURVES = frozenset(_IN_F64 | _IN_ITS_DTYPE)  # of one float, and up to two fixed numbers


def _divide(x: Array, y: Array) -> Array:
    """Integers are cut toward zero. Over 0 they give 0, and the least over -1 wraps."""
    return np.asarray(x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y)


_ARITHMETIC: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "power": np.float_power,
    "prelu": lambda x, y: np.where(x < 0, x * y, x),
    "and": np.bitwise_and,  # of booleans or of integers, as are the next two
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shift_left": np.left_shift,  # a count below 0, or of all the bits, shifts every bit out
    "shift_right": np.right_shift,
    "select": np.where,
}
COMPARISONS = {"equal": np.equal, "less": np.less, "less_or_equal": np.less_equal}
COMMUTATIVE = frozenset({"add", "mul", "maximum", "minimum", "and", "or", "xor", "equal"})


def _cast(x: Array, dtype: DType) -> Array:
    if dtype.is_float:
        return numerics.cast(x, dtype)
    if dtype != DType.boolean and x.dtype.kind not in "biu":
        x = numerics.cast(np.trunc(x.astype(np.float64)), cut_through(dtype))
    return x.astype(dtype.numpy)


def cut_through(dtype: DType) -> DType:
    """The integers in which a float saturates, on its way to this dtype."""
    return DType.s32 if dtype.size < 4 else dtype


def _dequantize(x: Array, dtype: DType, scale: float, zero_point: int) -> Array:
    units = x.astype(np.float64) - zero_point if zero_point else x
    return np.asarray(units.astype(dtype.numpy) * dtype.numpy.type(scale))


def _quantize(x: Array, dtype: DType, scale: float, zero_point: int, rounding: str) -> Array:
    number = x.dtype.type
    return numerics.cast(np.asarray(x / number(scale) + number(zero_point)), dtype, rounding)


CONVERSIONS: dict[str, Callable[..., Array]] = {
    "cast": _cast,
    "dequantize": _dequantize,
    "quantize": _quantize,
}


def compute(
    function: str, operands: Sequence[Array], parameters: Sequence[Any], dtype: DType
) -> Array:
    """A function's results, which are then to be stored as `dtype`."""
    x = operands[0]
    if function in CONVERSIONS:
        return CONVERSIONS[function](x, dtype, *parameters)
    if function in _IN_F64:
        return _IN_F64[function](x.astype(np.float64), parameters[0])
    if function in _IN_ITS_DTYPE:
        return _IN_ITS_DTYPE[function](x, *map(x.dtype.type, parameters))
    return np.asarray((COMPARISONS.get(function) or _ARITHMETIC[function])(*operands))
