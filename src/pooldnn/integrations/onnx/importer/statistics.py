"""Reductions, normalisations and softmax."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pooldnn.core.dtypes import Array
from pooldnn.core.errors import Unimplemented, invalid
from pooldnn.core.formula import Formula, select
from pooldnn.core.symbols import called
from pooldnn.graph.ir import recipes
from pooldnn.graph.ir.values import Value
from pooldnn.graph.operators import normalization, views
from pooldnn.graph.operators.elementwise import applied, cast, computed_in, mapped
from pooldnn.graph.operators.reduction import reduce
from pooldnn.integrations.onnx.importer.call import Call, Importer

Curve = Callable[[Formula], Formula]


def _extreme(
    pick: Callable[..., Any], elements: Array, axes: tuple[int, ...], keepdims: bool
) -> Any:
    both = np.frompyfunc(lambda x, y: called(pick, x, y), 2, 1)
    for axis in axes:
        elements = both.reduce(elements, axis, keepdims=True)
    return elements if keepdims else elements.squeeze(axes)


# These stay sizes. The first two are for integers.
_OF_SIZES: dict[str, Callable[..., Any]] = {"sum": np.sum, "product": np.prod}
_OF_SIZES |= {"max": partial(_extreme, max), "min": partial(_extreme, min)}


def _reduce(
    kind: str, call: Call, before: Curve | None = None, after: Curve | None = None
) -> Value:
    """A reduction, with any function of each element `before`, and of each result `after`."""
    graph, x = call.graph, call.x if kind in ("norm", "log_sum_exp") or after else call.data
    every = () if call.get("noop_with_empty_axes", 0) else range(len(x.shape))
    axes, keep = call.integers(1) or every, bool(call.get("keepdims", 1))
    is_exact = kind in ("max", "min") or not (x.dtype.is_float or before)
    if recipes.is_listed(x) and kind in _OF_SIZES and is_exact:
        distinct = tuple({views.axis_of(x, axis) for axis in axes})
        sizes = _OF_SIZES[kind](recipes.elements_of(x), distinct, keepdims=keep)
        return recipes.listed(sizes, x.dtype)
    wide = computed_in(x) if x.dtype.is_float else x.dtype
    terms = mapped(graph, before, x, dtype=wide) if before else x
    y = reduce(graph, kind, terms, axes, keep=keep, dtype=wide if after else x.dtype)
    return mapped(graph, after, y, dtype=x.dtype) if after else y


def _position(extreme: str, call: Call) -> Value:
    kind = f"{'last' if call.get('select_last_index', 0) else 'first'}_{extreme}"
    axis, keep = call.get("axis", 0), bool(call.get("keepdims", 1))
    return reduce(call.graph, kind, call.data, [axis], keep=keep)


def _running_sum(call: Call) -> Value:
    (axis,), step = call.integers(1), -1 if call.get("reverse", 0) else 1
    kind = "sum_before" if call.get("exclusive", 0) else "running_sum"
    x = views.sliced(call.graph, call.data, axis, None, None, step)
    return views.sliced(call.graph, reduce(call.graph, kind, x, [axis]), axis, None, None, step)


def _unit_length(call: Call) -> Value:
    """LpNormalization, which leaves a vector of zeros as it is."""
    graph, x, p = call.graph, call.x, call.get("p", 2)
    if p not in (1, 2):
        raise invalid("p", p, "must be 1 or 2")
    terms, kind = (x, "norm") if p == 2 else (applied(graph, "abs", x), "sum")
    length = reduce(graph, kind, terms, [call.get("axis", -1)], dtype=computed_in(x))
    return mapped(graph, lambda x, n: select(n.then("equal", 0), n, x / n), x, length)


def _epsilon(call: Call) -> float:
    return float(call.get("epsilon", 1e-5))


def _batch(call: Call) -> Value:
    if call.get("training_mode", 0):
        raise Unimplemented("it is in training mode")
    if not call.are_constant(1, 2, 3, 4):
        return _batch_by_tensors(call)
    gain, shift, *moments = map(call.constant, range(1, 5))
    affine = normalization.Affine(gain, shift, _epsilon(call))
    return normalization.batch_norm(call.graph, call.x, moments[0], moments[1], affine)


def _batch_by_tensors(call: Call) -> Value:
    """BatchNormalization whose parameters are not all constants."""
    graph, x, epsilon = call.graph, call.x, _epsilon(call)
    shape = -1, *[1] * (len(x.shape) - 2)
    scale, bias, mean, variance = (views.reshape(graph, call.floats(i), shape) for i in range(1, 5))

    def over_deviation(scale: Formula, variance: Formula) -> Formula:
        return scale / (variance + epsilon).then("sqrt")

    factor = mapped(graph, over_deviation, scale, variance, dtype=computed_in(x))
    return mapped(graph, lambda x, m, k, b: (x - m) * k + b, x, mean, factor, bias)


def _affine(call: Call) -> normalization.Affine:
    return normalization.Affine(call.floats_if_given(1), call.floats_if_given(2), _epsilon(call))


def _instance(call: Call) -> Value:
    return normalization.group_norm(call.graph, call.x, call.x.shape[1], _affine(call))


def _group(call: Call) -> Value:
    return normalization.group_norm(call.graph, call.x, call.get("num_groups", 1), _affine(call))


def _layer(alg: str, call: Call) -> Value:
    y = normalization.layer_norm(call.graph, call.x, call.get("axis", -1), _affine(call), alg)
    return cast(call.graph, y, call.floats(1).dtype) if alg == "rms" else y


def _lrn(call: Call) -> Value:
    terms = call.get("alpha", 1e-4), call.get("beta", 0.75), call.get("bias", 1.0)
    return normalization.local_response_norm(call.graph, call.x, call.required("size"), *terms)


def _softmax(call: Call, *, log: bool) -> Value:
    return normalization.softmax(call.graph, call.x, call.get("axis", -1), log=log)


IMPORTERS: dict[str, Importer] = {
    "ReduceL1": partial(_reduce, "sum", before=lambda x: x.then("abs")),
    "ReduceL2": partial(_reduce, "norm"),
    "ReduceLogSum": partial(_reduce, "sum", after=lambda x: x.then("log")),
    "ReduceLogSumExp": partial(_reduce, "log_sum_exp"),
    "ReduceMax": partial(_reduce, "max"),
    "ReduceMean": partial(_reduce, "mean"),
    "ReduceMin": partial(_reduce, "min"),
    "ReduceProd": partial(_reduce, "product"),
    "ReduceSum": partial(_reduce, "sum"),
    "ReduceSumSquare": partial(_reduce, "sum", before=lambda x: x * x),
    "ArgMax": partial(_position, "max"),
    "ArgMin": partial(_position, "min"),
    "CumSum": _running_sum,
    "BatchNormalization": _batch,
    "GroupNormalization": _group,
    "InstanceNormalization": _instance,
    "LayerNormalization": partial(_layer, "layer"),
    "LpNormalization": _unit_length,
    "RMSNormalization": partial(_layer, "rms"),
    "com.microsoft.SimplifiedLayerNormalization": partial(_layer, "rms"),
    "LRN": _lrn,
    "LogSoftmax": partial(_softmax, log=True),
    "Softmax": partial(_softmax, log=False),
}
