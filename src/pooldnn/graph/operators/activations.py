"""The activations that are more than one function."""

from __future__ import annotations

import math

from pooldnn.core.formula import Formula
from pooldnn.graph.ir.builder import Builder
from pooldnn.graph.ir.values import Value
from pooldnn.graph.operators.elementwise import applied, mapped


def clip(graph: Builder, x: Value, low: Value | None, high: Value | None) -> Value:
    """x between two bounds. Where they cross, `high` wins."""
    least, most = _number(low, -math.inf), _number(high, math.inf)
    if least <= most and x.dtype.is_float:
        return mapped(graph, lambda x: x.then("clip", least, most), x)
    for function, bound in ("maximum", low), ("minimum", high):
        x = x if bound is None else applied(graph, function, x, bound)
    return x


def _number(bound: Value | None, default: float) -> float:
    """A bound as a number, or NaN unless it is one constant."""
    if bound is None:
        return default
    return float(bound.constant.item()) if bound.is_constant and bound.size == 1 else math.nan


def celu(x: Formula, alpha: float) -> Formula:
    """`alpha * expm1(x / alpha)` where x is negative."""
    if alpha == 1:
        return x.then("elu", 1)
    z = x.then("clip", -math.inf, 0) / alpha
    if alpha < 0:  # z is then positive, and expm1(z) is -expm1(-z) * exp(z)
        return x.then("relu") + (z * -1).then("elu", -alpha) * z.then("exp")
    return x.then("relu") + z.then("elu", alpha)


def mish(x: Formula) -> Formula:
    return x.then("softplus").then("tanh") * x


def softsign(x: Formula) -> Formula:
    return x / (x.then("abs") + 1)


def swish(x: Formula, beta: float = 1) -> Formula:
    """`x * sigmoid(beta * x)`."""
    return x.then("swish") if beta == 1 else (x * beta).then("sigmoid") * x


def rsqrt(x: Formula) -> Formula:
    """`1 / sqrt(x)`. Unlike a power of -0.5, it is -inf at -0, and NaN at -inf."""
    return x.then("sqrt").then("pow", -1)
