"""Convolution, pooling and matrix products."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import prod

import numpy as np

from pooldnn.core import checks
from pooldnn.core.descriptor import axes_of
from pooldnn.core.errors import InvalidArguments, Unimplemented, invalid
from pooldnn.core.symbols import is_open
from pooldnn.graph.ir import kernels
from pooldnn.graph.ir.values import Value
from pooldnn.graph.operators import indexing, views
from pooldnn.graph.operators.deformable import convolve_deformed
from pooldnn.graph.operators.einsum import einsum
from pooldnn.graph.operators.elementwise import applied
from pooldnn.graph.operators.linear import matmul, multiply_add
from pooldnn.graph.operators.reduction import reduce
from pooldnn.graph.operators.unfolding import convolve_by_tensor, folded, winners
from pooldnn.graph.operators.windows import convolve, windowed, windows_of
from pooldnn.integrations.onnx import fields
from pooldnn.integrations.onnx.importer.arithmetic import alike
from pooldnn.integrations.onnx.importer.call import Call, Importer
from pooldnn.pooling.desc import PoolingDesc

_POOLINGS = {"mean": "avg_include_padding", "norm": "lp", "max": "max"}


def _convolution(
    kind: type[kernels.BaseConvolution], fields_of: Callable[..., fields.Fields], call: Call
) -> Value:
    graph, x, weights = call.graph, call.x, call.floats(1)
    window = fields_of(x.shape, tuple(map(int, weights.shape)), call.attributes)
    if call.are_constant(1, 2):
        return convolve(graph, kind, x, weights, call.floats_if_given(2), **window)
    if weights.is_constant:
        y = convolve(graph, kind, x, weights, None, **window)
    else:
        y = convolve_by_tensor(graph, kind, *alike(call)[:2], **window)
    return _with_bias(call, y, 2)


def _with_bias(call: Call, y: Value, index: int) -> Value:
    if not call.has(index):
        return y
    bias = views.reshape(call.graph, call.floats(index), (y.shape[1], *[1] * len(y.shape[2:])))
    return applied(call.graph, "add", y, bias)


def _deformable(call: Call) -> Value:
    graph, x, offsets, mask = call.graph, call.x, call.floats(2), call.floats_if_given(4)
    weights = views.reshape(graph, alike(call)[1], tuple(map(int, call.value(1).shape)))
    window = fields.convolution_fields(x.shape, weights.shape, call.attributes)
    axes = windows_of(kernels.Convolution, x, weights, **window)
    sets = checks.integer("offset_group", call.get("offset_group", 1))
    if x.shape[1] % sets or prod(x.shape[1:]) == 0:
        raise InvalidArguments(f"the shape {x.shape} has no pixels for {sets} groups of offsets")
    batch, taps, outs = x.shape[0], prod(weights.shape[2:]), [axis.out for axis in axes]
    for name, given, each in ("offset", offsets, len(axes)), ("mask", mask, 1):
        if given and given.shape != (wanted := (batch, sets * taps * each, *outs)):
            raise InvalidArguments(f"its {name} has the shape {given.shape}, not {wanted}")
    moves = views.reshape(graph, offsets, (batch, sets, taps, len(axes), prod(outs)))
    return _with_bias(call, convolve_deformed(graph, x, weights, axes, moves, mask), 3)


def _fold(call: Call) -> Value:
    graph, x, extents = call.graph, call.data, call.sizes(1)
    picture, block = Value((1, 1, *extents), x.dtype), Value((1, 1, *call.integers(2)), x.dtype)
    window = fields.convolution_fields(picture.shape, block.shape, call.attributes)
    axes = windows_of(kernels.Convolution, picture, block, **window)
    windows = prod(axis.out for axis in axes)
    if len(x.shape) != 3 or x.shape[1] % block.size or x.shape[2] != windows:
        raise InvalidArguments(f"the shape {x.shape} is not {windows} blocks of {block.shape[2:]}")
    batch, channels = x.shape[0], x.shape[1] // block.size
    taps = views.reshape(graph, x, (batch * channels, block.size * windows))
    return views.reshape(graph, folded(graph, taps, axes, extents), (batch, channels, *extents))


def _pool(call: Call) -> list[Value]:
    x = call.x_or_bytes if call.operator == "MaxPool" else call.x
    window = fields.pooling_fields(call.operator, x.shape, call.attributes)
    y = windowed(call.graph, kernels.Pool, x, **window)
    if call.outputs < 2:
        return [y]
    axes = axes_of(PoolingDesc(src=x.desc, **window))
    return [y, winners(call.graph, x, y, axes, by_columns=bool(call.get("storage_order", 0)))]


def _unpool(call: Call) -> Value:
    graph, x, places = call.graph, call.x, call.value(1)
    if places.shape != x.shape:
        raise InvalidArguments(f"I has shape {places.shape}, but X has {x.shape}")
    given = call.sizes(2) or fields.unpooled_shape(x.shape, call.attributes)
    shape = checks.integers("output_shape", given, len(x.shape), 0)
    zeros = views.filled(graph, (prod(shape),), np.zeros((), x.dtype.numpy))
    complaint = "its indices must lie within the result"
    places = indexing.up_to(graph, places, prod(shape) - 1, complaint)
    places, x = (views.reshape(graph, each, (x.size,)) for each in (places, x))
    return views.reshape(graph, indexing.put_elements(graph, zeros, places, x, 0), shape)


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


IMPORTERS: dict[str, Importer] = {
    "Conv": partial(_convolution, kernels.Convolution, fields.convolution_fields),
    "ConvTranspose": partial(_convolution, kernels.Deconvolution, fields.deconvolution_fields),
    "DeformConv": _deformable,
    "Col2Im": _fold,
    "AveragePool": _pool,
    "LpPool": _pool,
    "MaxPool": _pool,
    "GlobalAveragePool": partial(_global_pool, "mean"),
    "GlobalLpPool": partial(_global_pool, "norm"),
    "GlobalMaxPool": partial(_global_pool, "max"),
    "Einsum": lambda call: einsum(call.graph, call.required("equation"), alike(call)),
    "Gemm": _gemm,
    "MatMul": _matmul,
    "MaxUnpool": _unpool,
}
