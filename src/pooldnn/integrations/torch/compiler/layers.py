"""ATen's convolution, pooling, matrix products, normalisations, reductions and resizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from pooldnn.convolution.desc import BaseConvolutionDesc, ConvolutionDesc, DeconvolutionDesc
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import Unimplemented
from pooldnn.graph.graph import Graph
from pooldnn.graph.nodes import Value
from pooldnn.graph.operators import normalization, views
from pooldnn.graph.operators.linear import matmul, multiply_add
from pooldnn.graph.operators.normalization import Affine
from pooldnn.graph.operators.reduction import reduce
from pooldnn.graph.operators.views import Operand
from pooldnn.pooling.desc import PoolingDesc
from pooldnn.resampling.desc import ResamplingDesc, axis_maps

aten = torch.ops.aten
Sizes = Sequence[int]


def _require_constant(*operands: Operand | None) -> None:
    if any(isinstance(each, Value) for each in operands):
        raise Unimplemented("its weights are not a module's, or they change in the graph")


def _each_axis(sizes: Sizes) -> int | Sizes:
    """A list of one size holds for every axis."""
    return sizes[0] if len(sizes) == 1 else tuple(sizes)


def _convolution(graph: Graph, x: Value, weights: Array, bias: Array | None, *rest: Any) -> Value:
    _require_constant(weights, bias)
    *window, transposed, output_padding, groups = rest
    fields = dict(zip(("stride", "padding", "dilation"), map(_each_axis, window), strict=True))
    kind: type[BaseConvolutionDesc] = ConvolutionDesc
    channels = len(weights)
    if transposed:
        kind, channels = DeconvolutionDesc, weights.shape[1] * groups
        fields["output_padding"] = _each_axis(output_padding)
    desc = kind(
        src=x.desc, out_channels=channels, kernel=weights.shape[2:], groups=groups, **fields
    )
    return graph.add(desc, x, weights=weights, bias=bias)


def _pool(rank: int, graph: Graph, x: Value, sizes: dict[str, Sizes], **fields: Any) -> Value:
    """The batch axis is optional, and an empty list is the default."""
    batch = views.with_rank(graph, x, rank + 2)
    fields |= {name: _each_axis(given) for name, given in sizes.items() if given}
    y = graph.add(PoolingDesc(src=batch.desc, **fields), batch)
    return views.reshape(graph, y, y.shape[-len(x.shape) :])


def _max_pool(rank: int, graph: Graph, x: Value, *rest: Any) -> Value:
    *window, ceil_mode = rest
    sizes = dict(zip(("kernel", "stride", "padding", "dilation"), window, strict=True))
    return _pool(rank, graph, x, sizes, alg="max", ceil_mode=ceil_mode)


def _avg_pool(rank: int, graph: Graph, x: Value, *rest: Any) -> Value:
    *window, ceil_mode, counts_padding, divisor = rest
    sizes = dict(zip(("kernel", "stride", "padding"), window, strict=True))
    alg = "avg_include_padding" if counts_padding else "avg_exclude_padding"
    return _pool(rank, graph, x, sizes, alg=alg, ceil_mode=ceil_mode, divisor_override=divisor)


def _adaptive_pool(alg: str, rank: int, graph: Graph, x: Value, size: Sizes) -> Value:
    return _pool(rank, graph, x, {"output_size": size}, alg=alg)


def _mm(graph: Graph, a: Value, b: Operand) -> Value:
    return matmul(graph, a if a.constant is None else a.constant, b)


def _addmm(graph: Graph, c: Value, a: Operand, b: Operand, beta: float, alpha: float) -> Value:
    if (alpha, beta) != (1, 1):
        raise Unimplemented("it scales its terms")
    return multiply_add(graph, a, b, c)


def _batch_norm(graph: Graph, x: Value, scale: Any, bias: Any, *rest: Any) -> Value:
    mean, variance, _momentum, epsilon = rest
    _require_constant(scale, bias, mean, variance)
    return normalization.batch_norm(graph, x, mean, variance, Affine(scale, bias, epsilon))


def _instance_norm(graph: Graph, x: Value, scale: Any, bias: Any, *rest: Any) -> Value:
    """PyTorch moves the batch into the channels, and normalises a batch of one."""
    training, _momentum, epsilon = rest
    if not training or x.shape[0] != 1:
        raise Unimplemented("it takes statistics across the batch")
    return normalization.group_norm(graph, x, x.shape[1], Affine(scale, bias, epsilon))


def _group_norm(graph: Graph, x: Value, scale: Any, bias: Any, *rest: Any) -> Value:
    *_sizes, groups, epsilon = rest
    return normalization.group_norm(graph, x, groups, Affine(scale, bias, epsilon))


def _layer_norm(graph: Graph, x: Value, shape: Sizes, *affine: Any) -> Value:
    return normalization.layer_norm(graph, x, -len(shape), Affine(*affine))


def _softmax(log: bool, graph: Graph, x: Value, dim: int, _half_to_float: bool) -> Value:
    return normalization.softmax(graph, x, dim, log=log)


def _reduce(
    kind: str, graph: Graph, x: Value, dims: Sizes | None = None, keep: bool = False, *_: Any
) -> Value:
    return reduce(graph, kind, x, dims or range(len(x.shape)), keep=keep)


def _resized(x: Value, size: Sizes | None, scales: Sequence[float] | None) -> Sizes:
    if size:
        return size
    axes = list(zip(x.shape[2:], scales or (), strict=True))
    # Some of PyTorch's kernels then forget the scale, and others do not.
    if any(int(n * scale) in (n, 2 * n) and scale % 1 for n, scale in axes):
        raise Unimplemented("its size hides that its scale is a fraction")
    return [int(n * scale) for n, scale in axes]


def _linear(graph: Graph, x: Value, size: Sizes | None, corners: bool, scales: Any) -> Value:
    size = _resized(x, size, scales)
    coordinates = "align_corners" if corners else "half_pixel"
    desc = ResamplingDesc(x.desc, size, "linear", coordinates, scales=None if corners else scales)
    return graph.add(desc, x)


def _nearest(exact: bool, graph: Graph, x: Value, size: Sizes | None, scales: Any) -> Value:
    rule = ("half_pixel", "round_prefer_ceil") if exact else ("asymmetric", "floor")
    desc = ResamplingDesc(x.desc, _resized(x, size, scales), "nearest", *rule, scales)
    # Where a position falls on the edge between two pixels, PyTorch's rounding picks either.
    for axis, ours in enumerate(axis_maps(desc)):
        length = x.shape[2 + axis]
        ramp = torch.arange(length, dtype=torch.float32, device="cpu").view(1, 1, -1)
        resize = aten._upsample_nearest_exact1d if exact else aten.upsample_nearest1d
        theirs = resize(ramp, [desc.output_size[axis]], scales[axis] if scales else None)
        pixels = desc.nearest_mode.pixels(ours.positions(), ours.precision)
        if not np.array_equal(pixels.clip(0, length - 1), theirs.ravel()):
            raise Unimplemented("PyTorch rounds its way to other pixels")
    return graph.add(desc, x)


RESIZES: dict[Any, Callable[..., Value]] = {
    aten.upsample_linear1d.vec: _linear,
    aten.upsample_bilinear2d.vec: _linear,
    aten.upsample_trilinear3d.vec: _linear,
    **{getattr(aten, f"upsample_nearest{n}d").vec: partial(_nearest, False) for n in (1, 2, 3)},
    **{
        getattr(aten, f"_upsample_nearest_exact{n}d").vec: partial(_nearest, True)
        for n in (1, 2, 3)
    },
}
IMPORTERS: dict[Any, Callable[..., Any]] = RESIZES | {
    aten.convolution: _convolution,
    aten.max_pool2d_with_indices: partial(_max_pool, 2),
    aten.max_pool3d_with_indices: partial(_max_pool, 3),
    aten.avg_pool2d: partial(_avg_pool, 2),
    aten.avg_pool3d: partial(_avg_pool, 3),
    aten.adaptive_max_pool2d: partial(_adaptive_pool, "max", 2),
    aten.adaptive_max_pool3d: partial(_adaptive_pool, "max", 3),
    aten._adaptive_avg_pool2d: partial(_adaptive_pool, "avg_exclude_padding", 2),
    aten._adaptive_avg_pool3d: partial(_adaptive_pool, "avg_exclude_padding", 3),
    aten.mm.default: _mm,
    aten.addmm.default: _addmm,
    aten._native_batch_norm_legit_no_training: _batch_norm,
    aten._native_batch_norm_legit.no_stats: _instance_norm,
    aten.native_group_norm: _group_norm,
    aten.native_layer_norm: _layer_norm,
    aten._softmax: partial(_softmax, False),
    aten._log_softmax: partial(_softmax, True),
    # The dtype can only be float32, as the result is.
    aten.mean.default: lambda graph, x, _dtype: _reduce("mean", graph, x),
    aten.mean.dim: partial(_reduce, "mean"),
    aten.sum.default: lambda graph, x, _dtype: _reduce("sum", graph, x),
    aten.sum.dim_IntList: partial(_reduce, "sum"),
    aten.amax: partial(_reduce, "max"),
    aten.amin: partial(_reduce, "min"),
    aten.max.dim: lambda graph, x, dim, keep: _reduce("max", graph, x, [dim], keep),
    aten.min.dim: lambda graph, x, dim, keep: _reduce("min", graph, x, [dim], keep),
}
