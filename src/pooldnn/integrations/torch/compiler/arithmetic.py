"""ATen's activations and arithmetic."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from pooldnn.core.dtypes import DType
from pooldnn.core.errors import Unimplemented
from pooldnn.core.formula import Formula
from pooldnn.core.symbols import is_open, same
from pooldnn.graph.ir.builder import Builder
from pooldnn.graph.ir.recipes import listed
from pooldnn.graph.ir.values import Value
from pooldnn.graph.operators import activations
from pooldnn.graph.operators.elementwise import applied, mapped

aten = torch.ops.aten


@np.errstate(over="ignore")
def operand(x: Value | float) -> Value:
    """A tensor as it is, or a number, which may be an open size, as a float32 of no axes."""
    return x if isinstance(x, Value) else listed(x, DType.f32)


def require_fixed(*numbers: Any) -> None:
    """Refuse open numbers that a kernel would hold: each value would need its own network."""
    if any(map(is_open, numbers)):
        raise Unimplemented("it takes a number that changes from call to call")


def _unary(function: Callable[..., Formula]) -> Callable[..., Value]:
    """An importer for a formula of a tensor, and then of the operator's other arguments."""

    def importer(graph: Builder, x: Value, *numbers: Any) -> Value:
        require_fixed(*numbers)
        return mapped(graph, lambda x: function(x, *numbers), x)

    return importer


def _curve(name: str, *fixed: float) -> Callable[..., Value]:
    """An importer for a curve of `core.functions`, with these numbers or the operator's."""
    return _unary(lambda x, *numbers: x.then(name, *fixed, *numbers))


def _binary(function: str, graph: Builder, a: Any, b: Any, alpha: float = 1) -> Value:
    if same(alpha, 1):
        return applied(graph, function, operand(a), operand(b))
    return mapped(graph, lambda x, y, k: x.then(function, y * k), *map(operand, (a, b, alpha)))


def _clamp(graph: Builder, x: Value, low: Any, high: Any) -> Value:
    low, high = (None if bound is None else operand(bound) for bound in (low, high))
    return activations.clip(graph, x, low, high)


def _gelu(x: Formula, approximate: str) -> Formula:
    return x.then("gelu" if approximate == "none" else "gelu_tanh")


def _elu(x: Formula, alpha: float, scale: float, input_scale: float) -> Formula:
    if input_scale != 1:
        raise Unimplemented("it scales its input")
    return x.then("elu", alpha) if scale == 1 else x.then("elu", alpha) * scale


def _pow(x: Formula, exponent: float) -> Formula:
    return activations.rsqrt(x) if exponent == -0.5 else x.then("pow", float(np.float32(exponent)))


def _softplus(x: Formula, beta: float, threshold: float) -> Formula:
    if beta != 1 or threshold < 20:  # from there on, softplus(x) rounds to x
        raise Unimplemented("its beta or its threshold is not the default")
    return x.then("softplus")


IMPORTERS: dict[Any, Callable[..., Any]] = {
    aten.abs: _curve("abs"),
    aten.ceil: _curve("ceil"),
    aten.cos: _curve("cos"),
    aten.sin: _curve("sin"),
    aten.erf: _curve("erf"),
    aten.exp: _curve("exp"),
    aten.floor: _curve("floor"),
    aten.hardsigmoid: _curve("hardsigmoid", 1 / 6, 0.5),
    aten.hardswish: _curve("hardswish"),
    aten.leaky_relu: _curve("relu"),
    aten.log: _curve("log"),
    aten.reciprocal: _curve("pow", -1),
    aten.relu: _curve("relu"),
    aten.sigmoid: _curve("sigmoid"),
    aten.silu: _curve("swish"),
    aten.sqrt: _curve("sqrt"),
    aten.tanh: _curve("tanh"),
    aten.celu: _unary(activations.celu),
    aten.elu: _unary(_elu),
    aten.gelu: _unary(_gelu),
    aten.mish: _unary(activations.mish),
    aten.neg: _unary(lambda x: x * -1),
    aten.pow.Tensor_Scalar: _unary(_pow),
    aten.rsqrt: _unary(activations.rsqrt),
    aten.softplus: _unary(_softplus),
    aten._prelu_kernel: partial(_binary, "prelu"),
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
