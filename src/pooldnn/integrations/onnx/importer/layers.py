"""Convolution, pooling, matrix products and resizing."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from pooldnn.convolution.desc import BaseConvolutionDesc, ConvolutionDesc, DeconvolutionDesc
from pooldnn.core.errors import Unimplemented, invalid
from pooldnn.graph.nodes import Value
from pooldnn.graph.operators.linear import matmul, multiply_add
from pooldnn.graph.operators.reduction import reduce
from pooldnn.graph.operators.views import Operand, transpose
from pooldnn.integrations.onnx import fields
from pooldnn.integrations.onnx.importer.call import Call, Importer
from pooldnn.integrations.onnx.resize import resized_axes
from pooldnn.pooling.desc import PoolingDesc
from pooldnn.resampling.desc import ResamplingDesc


def _image(x: Value) -> Value:
    if fields.spatial_rank(x.shape) > 3:
        raise Unimplemented("it has more than three spatial axes")
    return x


def _convolution(
    kind: type[BaseConvolutionDesc], fields_of: Callable[..., fields.Fields], call: Call
) -> Value:
    x, weights = _image(call.x), call.constant(1)
    desc = kind(src=x.desc, **fields_of(x.shape, weights.shape, call.attributes))
    return call.graph.add(desc, src=x, weights=weights, bias=call.constant_or(2, None))


def _pool(call: Call) -> Value:
    x = _image(call.x_or_bytes if call.node.operator == "MaxPool" else call.x)
    window = fields.pooling_fields(call.node.operator, x.shape, call.attributes)
    return call.graph.add(PoolingDesc(src=x.desc, **window), src=x)


def _global_pool(kind: str, call: Call) -> Value:
    axes = range(2, 2 + fields.spatial_rank(call.x.shape))
    return reduce(call.graph, kind, call.x, axes, p=call.get("p", 2))


def _matmul(call: Call) -> Value:
    return matmul(call.graph, call.operand(0), call.operand(1))


def _gemm(call: Call) -> Value:
    a, b = (_transposed(call, index, flag) for index, flag in enumerate(("transA", "transB")))
    if len(b.shape) != 2:
        raise invalid("shape", b.shape, "Gemm's second input is a matrix")
    factors = call.get("alpha", 1.0), call.get("beta", 1.0)
    return multiply_add(call.graph, a, b, call.optional(2), *factors)


def _transposed(call: Call, index: int, flag: str) -> Operand:
    """An input, with its last two axes exchanged if that attribute says so."""
    x = call.operand(index)
    if not call.get(flag, 0) or len(x.shape) < 2:
        return x
    axes = *range(len(x.shape) - 2), -1, -2
    return x.transpose(axes) if isinstance(x, np.ndarray) else transpose(call.graph, x, axes)


def _resize(call: Call) -> Value:
    x, mode = call.x_or_bytes, call.get("mode", "nearest")
    coordinates = call.get("coordinate_transformation_mode", "half_pixel")
    if mode == "cubic" or coordinates == "tf_crop_and_resize":
        raise Unimplemented(f"networks do not resize by {mode} with {coordinates}")
    given = None, call.constant_or(2, None), call.constant_or(3, None)
    changed = {axis.index: axis for axis in resized_axes(x.shape, given, call.attributes)}
    if not changed:
        return x
    if min(changed) < 2 or len(x.shape) > 5 or any(axis.out == 0 for axis in changed.values()):
        raise Unimplemented("networks resize only one to three spatial axes, and not to nothing")
    if mode == "linear" and call.get("antialias", 0) and any(a.scale < 1 for a in changed.values()):
        raise Unimplemented("networks do not resize with antialias")
    spatial = range(2, len(x.shape))
    sizes = [changed[i].out if i in changed else x.shape[i] for i in spatial]
    scales = [changed[i].scale if i in changed else 1.0 for i in spatial]
    desc = ResamplingDesc(
        src=x.desc,
        output_size=sizes,
        alg=mode,
        coordinates=coordinates,
        nearest_mode=call.get("nearest_mode", "round_prefer_floor"),
        scales=scales,  # with them, the nearest pixels are ONNX Runtime's
    )
    return call.graph.add(desc, src=x)


IMPORTERS: dict[str, Importer] = {
    "Conv": partial(_convolution, ConvolutionDesc, fields.convolution_fields),
    "ConvTranspose": partial(_convolution, DeconvolutionDesc, fields.deconvolution_fields),
    "AveragePool": _pool,
    "LpPool": _pool,
    "MaxPool": _pool,
    "GlobalAveragePool": partial(_global_pool, "mean"),
    "GlobalLpPool": partial(_global_pool, "norm"),
    "GlobalMaxPool": partial(_global_pool, "max"),
    "Gemm": _gemm,
    "MatMul": _matmul,
    "Resize": _resize,
}
