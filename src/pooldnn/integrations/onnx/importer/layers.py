"""Convolution, pooling, matrix products and resizing."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from pooldnn.core.errors import Unimplemented, invalid
from pooldnn.core.symbols import exact_quotient, is_open
from pooldnn.graph.ir import kernels
from pooldnn.graph.ir.values import Value
from pooldnn.graph.operators import views
from pooldnn.graph.operators.einsum import einsum
from pooldnn.graph.operators.linear import matmul, multiply_add
from pooldnn.graph.operators.reduction import reduce
from pooldnn.graph.operators.windows import convolve, windowed
from pooldnn.integrations.onnx import fields
from pooldnn.integrations.onnx.importer.arithmetic import alike
from pooldnn.integrations.onnx.importer.call import Call, Importer
from pooldnn.integrations.onnx.resize import ResizedAxis, resized_axes

_POOLINGS = {"mean": "avg_include_padding", "norm": "lp", "max": "max"}


def _convolution(
    kind: type[kernels.BaseConvolution], fields_of: Callable[..., fields.Fields], call: Call
) -> Value:
    x, weights, bias = call.x, call.fixed(1), call.fixed(2) if call.has(2) else None
    window = fields_of(x.shape, weights.shape, call.attributes)
    return convolve(call.graph, kind, x, weights, bias, **window)


def _pool(call: Call) -> Value:
    x = call.x_or_bytes if call.operator == "MaxPool" else call.x
    window = fields.pooling_fields(call.operator, x.shape, call.attributes)
    return windowed(call.graph, kernels.Pool, x, **window)


def _global_pool(kind: str, call: Call) -> Value:
    x, rank = call.x, fields.spatial_rank(call.x.shape)
    options = {"p": call.get("p", 2)} if kind == "norm" else {}
    if rank <= 3 and all(extent > 0 for extent in x.shape[1:]):
        batch, channels, *kernel = x.shape
        if is_open(channels):  # a kernel is compiled for its channels
            x = views.reshape(call.graph, x, (batch * channels, 1, *kernel))
        y = windowed(call.graph, kernels.Pool, x, alg=_POOLINGS[kind], kernel=(*kernel,), **options)
        return views.reshape(call.graph, y, (batch, channels, *[1] * rank))
    if options.get("p", 2) != 2:
        raise Unimplemented("networks take that p only of one to three axes with elements")
    return reduce(call.graph, kind, x, range(2, 2 + rank))


def _matmul(call: Call) -> Value:
    return matmul(call.graph, call.x, alike(call)[1])


def _gemm(call: Call) -> Value:
    a, b = (_transposed(call, index, flag) for index, flag in enumerate(("transA", "transB")))
    if len(b.shape) != 2:
        raise invalid("shape", b.shape, "Gemm's second input is a matrix")
    factors = call.get("alpha", 1.0), call.get("beta", 1.0)
    return multiply_add(call.graph, a, b, call.floats_if_given(2), *factors)


def _transposed(call: Call, index: int, flag: str) -> Value:
    """An input, with its last two axes exchanged if that attribute says so."""
    x = call.floats(index)
    return views.move_axis(call.graph, x, -1, -2) if call.get(flag, 0) and x.shape[1:] else x


def _resize(call: Call) -> Value:
    x, mode = call.x_or_bytes, call.get("mode", "nearest")
    coordinates = call.get("coordinate_transformation_mode", "half_pixel")
    if mode == "cubic" or coordinates == "tf_crop_and_resize":
        raise Unimplemented(f"networks do not resize by {mode} with {coordinates}")
    axes = resized_axes(x.shape, None, call.constant_or(2, None), call.sizes(3), call.attributes)
    if not all(axis.is_kept for axis in axes[:2]):
        raise Unimplemented("networks resize only spatial axes")
    if all(not is_open(axis.out - axis.size) and axis.is_kept for axis in axes[2:]):
        return x
    if any(axis.out == 0 for axis in axes[2:]):
        return views.filled(call.graph, tuple(a.out for a in axes), np.zeros((), x.dtype.numpy))
    if mode == "linear" and call.get("antialias", 0) and any(axis.shrinks for axis in axes):
        raise Unimplemented("networks do not resize with antialias")
    scales = tuple(map(_fixed_scale, axes[2:]))  # with them, the nearest pixels are ONNX Runtime's
    return windowed(
        call.graph,
        kernels.Resample if all(scales) else kernels.ResampleByRatio,
        x,
        output_size=tuple(axis.out for axis in axes[2:]),
        alg=mode,
        coordinates=coordinates,
        nearest_mode=call.get("nearest_mode", "round_prefer_floor"),
        scales=scales if all(scales) else None,
    )


def _fixed_scale(axis: ResizedAxis) -> float | None:
    """None where it changes with the open sizes."""
    if axis.given_scale or not (is_open(axis.out) or is_open(axis.size)):
        return axis.scale
    whole = exact_quotient(axis.out, axis.size)
    return None if whole is None or is_open(whole) else float(whole)


IMPORTERS: dict[str, Importer] = {
    "Conv": partial(_convolution, kernels.Convolution, fields.convolution_fields),
    "ConvTranspose": partial(_convolution, kernels.Deconvolution, fields.deconvolution_fields),
    "AveragePool": _pool,
    "LpPool": _pool,
    "MaxPool": _pool,
    "GlobalAveragePool": partial(_global_pool, "mean"),
    "GlobalLpPool": partial(_global_pool, "norm"),
    "GlobalMaxPool": partial(_global_pool, "max"),
    "Einsum": lambda call: einsum(call.graph, call.attributes["equation"], alike(call)),
    "Gemm": _gemm,
    "MatMul": _matmul,
    "Resize": _resize,
}
