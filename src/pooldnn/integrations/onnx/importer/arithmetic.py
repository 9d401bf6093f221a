"""Activations, arithmetic and casts."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce

import numpy as np
from onnx import helper

from pooldnn import post_op
from pooldnn.core.attributes import PostOp
from pooldnn.core.dtypes import parse_dtype
from pooldnn.core.errors import Unimplemented
from pooldnn.graph.nodes import Value
from pooldnn.graph.operators import activations
from pooldnn.graph.operators.elementwise import apply, binary, cast, widened
from pooldnn.graph.operators.views import Operand, as_value
from pooldnn.integrations.onnx.importer.call import FLOATS, Call, Importer


def _unary(step: Callable[..., PostOp], **defaults: object) -> Importer:
    """For a post-op whose arguments are the node's attributes, in this order."""
    return lambda call: apply(call.graph, call.x, step(*map(call.get, defaults, defaults.values())))


def _folded(kind: str, call: Call) -> Operand:
    """Over two operands, or any number."""
    result = call.operand(0)
    for index in range(1, len(call.inputs)):
        result = binary(call.graph, kind, result, call.operand(index))
    return result


def _sum(call: Call, *, mean: bool = False) -> Operand:
    """Of any number of operands, rounded once."""
    if len(call.inputs) <= 2 and not mean:
        return _folded("add", call)
    terms = [widened(call.graph, as_value(call.operand(i))) for i in range(len(call.inputs))]
    total = reduce(partial(binary, call.graph, "add"), terms)
    return apply(call.graph, total, *[("div", np.array(len(terms)))] * mean, dtype=call.x.dtype)


def _clip(call: Call) -> Value:
    low, high = call.optional(1), call.optional(2)
    return activations.clip(call.graph, call.x, low, high)


def _pow(call: Call) -> Value:
    exponent = call.constant(1)
    if exponent.size != 1 or exponent.ndim > len(call.x.shape) or not np.isfinite(exponent).all():
        raise Unimplemented("its exponent is not one finite number")
    return apply(call.graph, call.x, post_op.pow(float(exponent.item())))


def _prelu(call: Call) -> Value:
    return apply(call.graph, call.x, ("prelu", call.operand(1)))


def _selu(call: Call) -> Value:
    alpha, gamma = call.get("alpha", 1.6732632423543772), call.get("gamma", 1.0507009873554805)
    return apply(call.graph, call.x, post_op.elu(alpha), post_op.linear(gamma, 0))


def _cast_to(call: Call, dtype: np.dtype[np.generic]) -> Value:
    if dtype == call.data.dtype.numpy:
        return call.data
    if dtype not in FLOATS:  # ONNX truncates and wraps, where the output stage rounds and saturates
        raise Unimplemented(f"it casts to {dtype}, and networks compute in floats")
    return cast(call.graph, call.data, parse_dtype(dtype))


def _cast(call: Call) -> Value:
    return _cast_to(call, helper.tensor_dtype_to_np_dtype(call.attributes["to"]))


def _cast_like(call: Call) -> Operand:
    dtype = call.form(1).dtype
    if isinstance(x := call.inputs[0], np.ndarray) and x.dtype.kind in "biuf" and dtype in FLOATS:
        return x.astype(dtype)
    return _cast_to(call, dtype)


IMPORTERS: dict[str, Importer] = {
    "Abs": _unary(post_op.abs),
    "Ceil": _unary(post_op.ceil),
    "Elu": _unary(post_op.elu, alpha=1.0),
    "Erf": _unary(post_op.erf),
    "Exp": _unary(post_op.exp),
    "Floor": _unary(post_op.floor),
    "Gelu": _unary(post_op.gelu, approximate="none"),
    "HardSigmoid": _unary(post_op.hardsigmoid, alpha=0.2, beta=0.5),
    "HardSwish": _unary(post_op.hardswish),
    "LeakyRelu": _unary(post_op.relu, alpha=0.01),
    "Log": _unary(post_op.log),
    "Neg": _unary(partial(post_op.linear, -1, 0)),
    "Reciprocal": _unary(partial(post_op.pow, -1)),
    "Relu": _unary(post_op.relu),
    "Round": _unary(post_op.round),
    "Sigmoid": _unary(post_op.sigmoid),
    "Softplus": _unary(post_op.softplus),
    "Sqrt": _unary(post_op.sqrt),
    "Tanh": _unary(post_op.tanh),
    "Celu": lambda call: activations.celu(call.graph, call.x, call.get("alpha", 1.0)),
    "Mish": lambda call: activations.mish(call.graph, call.x),
    "Softsign": lambda call: activations.softsign(call.graph, call.x),
    "Swish": lambda call: activations.swish(call.graph, call.x, call.get("alpha", 1.0)),
    "Clip": _clip,
    "PRelu": _prelu,
    "Selu": _selu,
    "Add": partial(_folded, "add"),
    "Sum": _sum,
    "Sub": partial(_folded, "sub"),
    "Mul": partial(_folded, "mul"),
    "Div": partial(_folded, "div"),
    "Max": partial(_folded, "maximum"),
    "Min": partial(_folded, "minimum"),
    "Mean": partial(_sum, mean=True),
    "Pow": _pow,
    "Cast": _cast,
    "CastLike": _cast_like,
}
