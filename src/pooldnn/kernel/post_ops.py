"""The emitter of each post-op. NaN passes through all of them."""

from __future__ import annotations

from collections.abc import Callable

from pooldnn.codegen.conversions import round_float
from pooldnn.codegen.values import Value
from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.core.attributes import Rounding
from pooldnn.core.post_ops import AS_PRODUCT
from pooldnn.kernel import transcendental
from pooldnn.kernel.transcendental import at_least, at_most, clip


def _relu(b: VectorBuilder, x: Value, alpha: float, _: float) -> Value:
    return b.select(x < 0, x * alpha, x) if alpha else at_least(b, x, 0)


def _swish(b: VectorBuilder, x: Value, alpha: float, _: float) -> Value:
    return x * transcendental.sigmoid(b, x) if alpha == AS_PRODUCT else transcendental.swish(b, x)


def _gated(function: Callable[[VectorBuilder, Value], Value]) -> Callable[..., Value]:
    def emit(b: VectorBuilder, x: Value, alpha: float, _: float) -> Value:
        y = function(b, x)
        return at_most(b, x, 0) * 0.0 + y if alpha == AS_PRODUCT else y

    return emit


def _hardswish(b: VectorBuilder, x: Value) -> Value:
    x = at_least(b, x, -3)
    return x * (at_most(b, x + 3, 6) * (1 / 6))


# From x, alpha and beta.
UNARY: dict[str, Callable[[VectorBuilder, Value, float, float], Value]] = {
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
    "abs": lambda b, x, *_: b.intrinsic("fabs", x),
    "pow": lambda b, x, exponent, _: transcendental.power(b, x, exponent),
    "erf": lambda b, x, *_: transcendental.erf(b, x),
    "log": lambda b, x, *_: transcendental.log(b, x),
    "floor": lambda b, x, *_: b.intrinsic("floor", x),
    "ceil": lambda b, x, *_: b.intrinsic("ceil", x),
    "round": lambda b, x, *_: round_float(b, x, Rounding.half_even),
    "elu": lambda b, x, alpha, _: b.select(x < 0, transcendental.expm1(b, x) * alpha, x),
    "softplus": lambda b, x, *_: transcendental.softplus(b, x),
}
BINARY: dict[str, Callable[[VectorBuilder, Value, Value], Value]] = {
    "add": lambda b, x, y: x + y,
    "sub": lambda b, x, y: x - y,
    "mul": lambda b, x, y: x * y,
    "div": lambda b, x, y: x / y,
    "maximum": lambda b, x, y: b.extreme_or_nan("max", x, y),
    "minimum": lambda b, x, y: b.extreme_or_nan("min", x, y),
    "prelu": lambda b, x, y: b.select(x < 0, x * y, x),
    "rsub": lambda b, x, y: y - x,
    "rdiv": lambda b, x, y: y / x,
}
