"""The operators that ONNX Runtime's optimiser writes, as the steps that they stand for."""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce

import numpy as np

from pooldnn.core.dtypes import DType
from pooldnn.core.errors import Unimplemented, quoted
from pooldnn.graph.ir import recipes
from pooldnn.graph.ir.values import Value
from pooldnn.graph.operators import activations, indexing, reduction, views
from pooldnn.graph.operators.elementwise import applied, mapped
from pooldnn.graph.operators.linear import multiply_add
from pooldnn.graph.operators.normalization import Affine, layer_norm
from pooldnn.integrations.onnx.importer.call import Call, Importer
from pooldnn.integrations.onnx.importer.quantized import as_operator, dequantized_input

_EPSILON = 1e-12
_ACTIVATIONS = "Clip Elu HardSigmoid LeakyRelu Relu Selu Sigmoid Softplus Softsign Tanh"


def _sum(call: Call, *terms: Value | None) -> Value:
    return reduce(partial(applied, call.graph, "add"), filter(None, terms))


def _gelu(function: str, call: Call) -> Value:
    """That form of GELU, of the input plus any bias."""
    biased = _sum(call, call.x, call.floats_if_given(1))
    return mapped(call.graph, lambda x: x.then(function), biased)


def _quick_gelu(call: Call) -> Value:
    return mapped(call.graph, lambda x: activations.swish(x, call.get("alpha", 1.702)), call.x)


def _skip_norm(alg: str, call: Call) -> list[Value | None]:
    *shift, bias = map(call.floats_if_given, (3, 4) if alg == "layer" else (3,))
    # The bias comes first, so that it can go into the weights before it.
    total = _sum(call, call.x, bias, call.floats(1))
    affine = Affine(call.floats(2), next(iter(shift), None), call.get("epsilon", _EPSILON))
    return [layer_norm(call.graph, total, -1, affine, alg), None, None, total]


def _embed_norm(call: Call) -> list[Value]:
    graph, words = call.graph, call.value(0)
    batch, length = words.shape
    positions = call.value(8) if call.has(8) else recipes.positions(length)
    pairs = [(2, words), (3, positions)] + ([(4, call.value(1))] if call.has(1) else [])
    total = _sum(call, *(indexing.take(graph, call.floats(table), ids, 0) for table, ids in pairs))
    affine = Affine(call.floats(5), call.floats(6), call.get("epsilon", _EPSILON))
    lengths = views.filled(graph, (batch,), np.zeros((), np.int32))
    if call.has(7):
        counted = mapped(graph, lambda x: x.then("equal", 1).cast(DType.s32), call.value(7))
        lengths = reduction.reduce(graph, "sum", counted, [1], keep=False)
    return [layer_norm(graph, total, -1, affine), lengths, total]


def _quantized_embed_norm(call: Call) -> list[Value]:
    """The tables, the gain and the shift are bytes. Scales and zero points follow the mask."""
    reals = (
        dequantized_input(call, i, call.constant(i + 6), i + 11, None) if call.has(i) else None
        for i in range(2, 7)
    )
    return _embed_norm(replace(call, inputs=[*call.inputs[:2], *reals, call.inputs[7]]))


def _activated(call: Call, y: Value, attributes: dict[str, float], *bounds: float) -> Value:
    """y through the operator that the node's `activation` names."""
    if not (name := call.get("activation", "")):
        return y
    if name not in _ACTIVATIONS.split():
        raise Unimplemented(f"networks do not take its activation {quoted(name)}")
    others = (Value.of(np.array(bound, y.dtype.numpy)) for bound in bounds if name == "Clip")
    return as_operator(name, replace(call, attributes=attributes), y, *others)


def _fused_convolution(call: Call) -> Value:
    y = _sum(call, as_operator("Conv", call, *call.inputs[:3]), call.floats_if_given(3))
    numbers = call.get("activation_params", ())
    return _activated(call, y, dict(zip(("alpha", "beta"), numbers, strict=False)), *numbers)


def _fused_gemm(call: Call) -> Value:
    parts = ((name.partition("activation_"), x) for name, x in call.attributes.items())
    attributes = {name: x for (_, prefix, name), x in parts if prefix}
    return _activated(call, as_operator("Gemm", call, *call.inputs), attributes)


def _fused_matmul(call: Call) -> Value:
    factors = []
    for index, side in enumerate("AB"):
        x = call.floats(index)
        if len(x.shape) > 1:
            x = views.move_axis(call.graph, x, 0, -2) if call.get(f"transBatch{side}", 0) else x
            x = views.move_axis(call.graph, x, -1, -2) if call.get(f"trans{side}", 0) else x
        factors.append(x)
    return multiply_add(call.graph, factors[0], factors[1], None, call.get("alpha", 1.0))


_MICROSOFT: dict[str, Importer] = {
    "BiasGelu": partial(_gelu, "gelu"),
    "FastGelu": partial(_gelu, "gelu_tanh"),
    "Gelu": partial(_gelu, "gelu"),
    "QuickGelu": _quick_gelu,
    "EmbedLayerNormalization": _embed_norm,
    "SkipLayerNormalization": partial(_skip_norm, "layer"),
    "SkipSimplifiedLayerNormalization": partial(_skip_norm, "rms"),
    "QEmbedLayerNormalization": _quantized_embed_norm,
    "FusedConv": _fused_convolution,
    "FusedGemm": _fused_gemm,
    "FusedMatMul": _fused_matmul,
}
IMPORTERS = {f"com.microsoft.{name}": importer for name, importer in _MICROSOFT.items()}
