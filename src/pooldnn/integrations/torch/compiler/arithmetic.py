"""ATen's activations and arithmetic."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from pooldnn import post_op
from pooldnn.core.attributes import PostOp
from pooldnn.core.errors import Unimplemented
from pooldnn.graph.graph import Graph
from pooldnn.graph.nodes import Value
from pooldnn.graph.operators import activations
from pooldnn.graph.operators.elementwise import apply, binary
from pooldnn.graph.operators.views import Operand

aten = torch.ops.aten


def _operand(x: Operand | float) -> Operand:
    with np.errstate(over="ignore"):
        return x if isinstance(x, Value | np.ndarray) else np.array(x, np.float32)


def _unary(step: Callable[..., PostOp]) -> Callable[..., Value]:
    """For a post-op whose arguments are the operator's."""
    return lambda graph, x, *arguments: apply(graph, x, step(*arguments))


def _scaled(graph: Graph, x: Operand, factor: float) -> Operand:
    if factor == 1:
        return x
    return binary(graph, "mul", x, _operand(factor)) if isinstance(x, Value) else x * factor


def _binary(kind: str, graph: Graph, a: Any, b: Any, alpha: float = 1) -> Value:
    return binary(graph, kind, _operand(a), _operand(_scaled(graph, _operand(b), alpha)))


def _clamp(graph: Graph, x: Value, low: Any, high: Any) -> Value:
    low, high = (None if bound is None else _operand(bound) for bound in (low, high))
    return activations.clip(graph, x, low, high)


def _elu(graph: Graph, x: Value, alpha: float, scale: float, input_scale: float) -> Operand:
    if input_scale != 1:
        raise Unimplemented("it scales its input")
    return _scaled(graph, apply(graph, x, post_op.elu(alpha)), scale)


def _rsqrt(graph: Graph, x: Value) -> Value:
    return apply(graph, x, post_op.sqrt(), post_op.pow(-1))


def _pow(graph: Graph, x: Value, exponent: float) -> Value:
    if exponent == -0.5:  # which differs at -0 and -inf
        return _rsqrt(graph, x)
    return apply(graph, x, post_op.pow(float(np.float32(exponent))))


def _softplus(graph: Graph, x: Value, beta: float, threshold: float) -> Value:
    if beta != 1 or threshold < 20:  # from there on, softplus(x) rounds to x
        raise Unimplemented("its beta or its threshold is not the default")
    return apply(graph, x, post_op.softplus())


IMPORTERS: dict[Any, Callable[..., Any]] = {
    aten.abs: _unary(post_op.abs),
    aten.ceil: _unary(post_op.ceil),
    aten.erf: _unary(post_op.erf),
    aten.exp: _unary(post_op.exp),
    aten.floor: _unary(post_op.floor),
    aten.gelu: _unary(post_op.gelu),
    aten.hardsigmoid: _unary(partial(post_op.hardsigmoid, 1 / 6, 0.5)),
    aten.hardswish: _unary(post_op.hardswish),
    aten.leaky_relu: _unary(post_op.relu),
    aten.log: _unary(post_op.log),
    aten.neg: _unary(partial(post_op.linear, -1, -0.0)),
    aten.pow.Tensor_Scalar: _pow,
    aten.reciprocal: _unary(partial(post_op.pow, -1)),
    aten.relu: _unary(post_op.relu),
    aten.sigmoid: _unary(post_op.sigmoid),
    aten.silu: _unary(post_op.swish),
    aten.sqrt: _unary(post_op.sqrt),
    aten.tanh: _unary(post_op.tanh),
    aten.rsqrt: _rsqrt,
    aten._prelu_kernel: lambda graph, x, slopes: apply(graph, x, ("prelu", slopes)),
    aten.celu: activations.celu,
    aten.elu: _elu,
    aten.mish: activations.mish,
    aten.softplus: _softplus,
    aten.clamp.default: _clamp,
    aten.clamp_max.default: lambda graph, x, high: _clamp(graph, x, None, high),
    aten.clamp_min.default: lambda graph, x, low: _clamp(graph, x, low, None),
    aten.hardtanh: _clamp,
    aten.add: partial(_binary, "add"),
    aten.sub: partial(_binary, "sub"),
    aten.rsub: lambda graph, a, b, alpha: _binary("sub", graph, b, a, alpha),
    aten.mul: partial(_binary, "mul"),
    aten.div.Scalar: partial(_binary, "div"),
    aten.div.Tensor: partial(_binary, "div"),
    aten.maximum: partial(_binary, "maximum"),
    aten.minimum: partial(_binary, "minimum"),
}
