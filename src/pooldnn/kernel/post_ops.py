"""The emitter of each post-op. NaN passes through all of them."""

from __future__ import annotations

from collections.abc import Callable

from pooldnn.codegen.values import Value
from pooldnn.codegen.vectors import VectorBuilder


def _relu(b: VectorBuilder, x: Value, alpha: float, _: float) -> Value:
    return b.select(x < 0, x * alpha, x) if alpha else b.max(b.constant(x.type, 0), x)


def _clip(b: VectorBuilder, x: Value, low: float, high: float) -> Value:
    return b.min(b.constant(x.type, high), b.max(b.constant(x.type, low), x))


UNARY: dict[str, Callable[[VectorBuilder, Value, float, float], Value]] = {
    "relu": _relu,
    "clip": _clip,
    "linear": lambda b, x, alpha, beta: x * alpha + beta,
}
BINARY: dict[str, Callable[[VectorBuilder, Value, Value], Value]] = {
    "add": lambda b, x, y: x + y,
    "mul": lambda b, x, y: x * y,
}
