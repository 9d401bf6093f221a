"""The activations that are more than one post-op."""

from __future__ import annotations

import math

import numpy as np

from pooldnn import post_op
from pooldnn.graph.graph import Graph
from pooldnn.graph.nodes import Value
from pooldnn.graph.operators.elementwise import Step, apply, computed_in
from pooldnn.graph.operators.views import Operand


def clip(graph: Graph, x: Value, low: Operand | None, high: Operand | None) -> Value:
    """Where the bounds cross, `high` wins."""
    least, most = _number(low, -math.inf), _number(high, math.inf)
    if least <= most:
        return apply(graph, x, post_op.clip(least, most))
    bounds = ("maximum", low), ("minimum", high)
    steps: list[Step] = [(kind, bound) for kind, bound in bounds if bound is not None]
    return apply(graph, x, *steps)


def _number(bound: Operand | None, default: float) -> float:
    """NaN unless it is one constant."""
    if bound is None:
        return default
    return float(bound.item()) if isinstance(bound, np.ndarray) and bound.size == 1 else math.nan


def celu(graph: Graph, x: Value, alpha: float) -> Value:
    """`alpha * expm1(x / alpha)` where x is negative."""
    if alpha == 1:
        return apply(graph, x, post_op.elu(1))
    wide = computed_in(x)
    z = apply(graph, x, post_op.clip(-math.inf, 0), ("div", np.array(alpha)), dtype=wide)
    steps: list[Step] = [post_op.elu(alpha)]
    if alpha < 0:  # z is then positive, and expm1(z) is -expm1(-z) * exp(z)
        steps = [
            post_op.linear(-1, 0),
            post_op.elu(-alpha),
            ("mul", apply(graph, z, post_op.exp())),
        ]
    return apply(graph, x, post_op.relu(), ("add", apply(graph, z, *steps)))


def mish(graph: Graph, x: Value) -> Value:
    return apply(graph, x, post_op.softplus(), post_op.tanh(), ("mul", x))


def softsign(graph: Graph, x: Value) -> Value:
    return apply(graph, x, post_op.abs(), post_op.linear(1, 1), ("rdiv", x))


def swish(graph: Graph, x: Value, beta: float = 1) -> Value:
    """`x * sigmoid(beta * x)`."""
    if beta == 1:
        return apply(graph, x, post_op.swish())
    return apply(graph, x, post_op.linear(beta, 0), post_op.sigmoid(), ("mul", x))
