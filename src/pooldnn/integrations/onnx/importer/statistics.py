"""Reductions, normalisations and softmax."""

from __future__ import annotations

from functools import partial

from pooldnn.core.errors import Unimplemented
from pooldnn.graph.ir import sizes
from pooldnn.graph.ir.values import Value
from pooldnn.graph.operators import normalization
from pooldnn.graph.operators.reduction import reduce
from pooldnn.integrations.onnx.importer.call import Call, Importer


def _reduce(kind: str, call: Call, p: float = 2) -> Value:
    every = () if call.get("noop_with_empty_axes", 0) else range(len(call.x.shape))
    axes, keep = call.integers(1) or every, bool(call.get("keepdims", 1))
    return reduce(call.graph, kind, call.x, axes, keep=keep, p=p)


def _product(call: Call) -> Value:
    """Only of a shape, as when a model counts elements."""
    x = call.data
    if not sizes.is_listed(x) or x.dtype.is_float or call.get("noop_with_empty_axes", 0):
        raise Unimplemented("networks take it only of sizes")
    axes, keep = tuple(call.integers(1)) or None, bool(call.get("keepdims", 1))
    return sizes.listed(sizes.elements_of(x).prod(axes, keepdims=keep), x.dtype)


def _epsilon(call: Call) -> float:
    return float(call.get("epsilon", 1e-5))


def _batch(call: Call) -> Value:
    if call.get("training_mode", 0):
        raise Unimplemented("it is in training mode")
    scale, bias, mean, variance = map(call.constant, range(1, 5))
    affine = normalization.Affine(scale, bias, _epsilon(call))
    return normalization.batch_norm(call.graph, call.x, mean, variance, affine)


def _affine(call: Call) -> normalization.Affine:
    return normalization.Affine(call.floats_if_given(1), call.floats_if_given(2), _epsilon(call))


def _instance(call: Call) -> Value:
    return normalization.group_norm(call.graph, call.x, call.x.shape[1], _affine(call))


def _group(call: Call) -> Value:
    return normalization.group_norm(call.graph, call.x, call.get("num_groups", 1), _affine(call))


def _layer(call: Call) -> Value:
    return normalization.layer_norm(call.graph, call.x, call.get("axis", -1), _affine(call))


def _lrn(call: Call) -> Value:
    terms = call.get("alpha", 1e-4), call.get("beta", 0.75), call.get("bias", 1.0)
    return normalization.local_response_norm(call.graph, call.x, call.attributes["size"], *terms)


def _softmax(call: Call, *, log: bool) -> Value:
    return normalization.softmax(call.graph, call.x, call.get("axis", -1), log=log)


IMPORTERS: dict[str, Importer] = {
    "ReduceL1": partial(_reduce, "norm", p=1),
    "ReduceL2": partial(_reduce, "norm"),
    "ReduceMax": partial(_reduce, "max"),
    "ReduceMean": partial(_reduce, "mean"),
    "ReduceMin": partial(_reduce, "min"),
    "ReduceProd": _product,
    "ReduceSum": partial(_reduce, "sum"),
    "BatchNormalization": _batch,
    "GroupNormalization": _group,
    "InstanceNormalization": _instance,
    "LayerNormalization": _layer,
    "LRN": _lrn,
    "LogSoftmax": partial(_softmax, log=True),
    "Softmax": partial(_softmax, log=False),
}
