"""ATen's convolution, pooling, matrix products, normalisations, reductions and resizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from pooldnn.core.cache import memoized
from pooldnn.core.errors import Unimplemented
from pooldnn.core.formula import Constant, select
from pooldnn.core.symbols import called
from pooldnn.graph.ir.builder import Builder
from pooldnn.graph.ir.kernels import Convolution, Deconvolution, Pool, Resample
from pooldnn.graph.ir.values import Value
from pooldnn.graph.operators import normalization, views
from pooldnn.graph.operators.elementwise import mapped
from pooldnn.graph.operators.linear import matmul, multiply_add
from pooldnn.graph.operators.normalization import Affine
from pooldnn.graph.operators.reduction import reduce
from pooldnn.graph.operators.windows import convolve, windowed
from pooldnn.integrations.torch.compiler.arithmetic import require_fixed
from pooldnn.resampling.geometry import AxisMap, NearestMode

aten = torch.ops.aten
Extents = Sequence[int]
# The coordinates and the rounding of a nearest resize, by whether it is PyTorch's `nearest-exact`.
_NEAREST = {False: ("asymmetric", "floor"), True: ("half_pixel", "round_prefer_ceil")}


def _require_constant(*operands: Value | None) -> None:
    if any(each and not each.is_constant for each in operands):
        raise Unimplemented("its weights are not a module's, or they change in the graph")


def _each_axis(sizes: Extents) -> int | Extents:
    """The sizes as a descriptor takes them. A list of one holds for every axis."""
    return sizes[0] if len(sizes) == 1 else tuple(sizes)


def _convolution(graph: Builder, x: Value, weights: Value, bias: Value | None, *rest: Any) -> Value:
    _require_constant(weights, bias)
    *window, transposed, output_padding, groups = rest
    fields = dict(zip(("stride", "padding", "dilation"), map(_each_axis, window), strict=True))
    fields |= {"output_padding": _each_axis(output_padding)} if transposed else {}
    kind = Deconvolution if transposed else Convolution
    return convolve(graph, kind, x, weights, bias, groups=groups, **fields)


def _pool(rank: int, graph: Builder, x: Value, sizes: dict[str, Extents], **fields: Any) -> Value:
    """Pool `rank` axes. The batch axis is optional, and an empty list of sizes is the default."""
    batch = views.with_rank(graph, x, rank + 2)
    fields |= {name: _each_axis(given) for name, given in sizes.items() if given}
    y = windowed(graph, Pool, batch, **fields)
    return views.reshape(graph, y, y.shape[-len(x.shape) :])


def _max_pool(rank: int, graph: Builder, x: Value, *rest: Any) -> Value:
    *window, ceil_mode = rest
    sizes = dict(zip(("kernel", "stride", "padding", "dilation"), window, strict=True))
    return _pool(rank, graph, x, sizes, alg="max", ceil_mode=ceil_mode)


def _avg_pool(rank: int, graph: Builder, x: Value, *rest: Any) -> Value:
    *window, ceil_mode, counts_padding, divisor = rest
    sizes = dict(zip(("kernel", "stride", "padding"), window, strict=True))
    alg = "avg_include_padding" if counts_padding else "avg_exclude_padding"
    return _pool(rank, graph, x, sizes, alg=alg, ceil_mode=ceil_mode, divisor_override=divisor)


def _adaptive_pool(alg: str, rank: int, graph: Builder, x: Value, size: Extents) -> Value:
    return _pool(rank, graph, x, {"output_size": size}, alg=alg)


def _addmm(graph: Builder, c: Value, a: Value, b: Value, beta: float, alpha: float) -> Value:
    require_fixed(alpha, beta)
    return multiply_add(graph, a, b, c, alpha, beta)


def _safe_softmax(graph: Builder, x: Value, dim: int, _dtype: Any) -> Value:
    """A softmax in which a row of -inf alone gives zeros."""
    peak, y = reduce(graph, "max", x, [dim]), normalization.softmax(graph, x, dim)
    zero = Constant.of(0, y.dtype)
    return mapped(graph, lambda y, peak: select(peak.then("equal", -np.inf), zero, y), y, peak)


def _rms_norm(graph: Builder, x: Value, shape: Extents, scale: Any, epsilon: float | None) -> Value:
    epsilon = float(np.finfo(np.float32).eps) if epsilon is None else epsilon
    return normalization.layer_norm(graph, x, -len(shape), Affine(scale, None, epsilon), "rms")


def _batch_norm(graph: Builder, x: Value, scale: Any, bias: Any, *rest: Any) -> Value:
    mean, variance, _momentum, epsilon = rest
    _require_constant(scale, bias, mean, variance)
    return normalization.batch_norm(graph, x, mean, variance, Affine(scale, bias, epsilon))


def _instance_norm(graph: Builder, x: Value, scale: Any, bias: Any, *rest: Any) -> Value:
    """An instance norm, which PyTorch spells as a batch of one with the batch in its channels."""
    training, _momentum, epsilon = rest
    if not training or x.shape[0] != 1:
        raise Unimplemented("it takes statistics across the batch")
    return normalization.group_norm(graph, x, x.shape[1], Affine(scale, bias, epsilon))


def _group_norm(graph: Builder, x: Value, scale: Any, bias: Any, *rest: Any) -> Value:
    *_sizes, groups, epsilon = rest
    return normalization.group_norm(graph, x, groups, Affine(scale, bias, epsilon))


def _layer_norm(graph: Builder, x: Value, shape: Extents, *affine: Any) -> Value:
    return normalization.layer_norm(graph, x, -len(shape), Affine(*affine))


def _softmax(log: bool, graph: Builder, x: Value, dim: int, _half_to_float: bool) -> Value:
    return normalization.softmax(graph, x, dim, log=log)


def _reduce(
    kind: str, graph: Builder, x: Value, dims: Extents | None = None, keep: bool = False, *_: Any
) -> Value:
    return reduce(graph, kind, x, dims or range(len(x.shape)), keep=keep)


def _resize(graph: Builder, x: Value, size: Any, scales: Any, **fields: Any) -> Value:
    """Resize to `size`, or by `scales`, which then place the outputs too unless corners align."""
    size = size or list(map(_scaled, x.shape[2:], scales))
    scales = tuple(scales) if scales and fields["coordinates"] != "align_corners" else None
    return windowed(graph, Resample, x, output_size=tuple(size), scales=scales, **fields)


def _scaled(extent: int, scale: float) -> int:
    if not scale % 1:
        return extent * int(scale)
    scaled = called(_cut_product, extent, scale)
    if scaled in (extent, 2 * extent):  # some of PyTorch's kernels then forget the scale
        raise Unimplemented("its size hides that its scale is a fraction")
    return scaled


def _cut_product(extent: int, scale: float) -> int:
    return int(extent * scale)


def _linear_resize(graph: Builder, x: Value, size: Any, corners: bool, scales: Any) -> Value:
    coordinates = "align_corners" if corners else "half_pixel"
    return _resize(graph, x, size, scales, alg="linear", coordinates=coordinates)


def _nearest_resize(exact: bool, graph: Builder, x: Value, size: Any, scales: Any) -> Value:
    coordinates, mode = _NEAREST[exact]
    y = _resize(graph, x, size, scales, coordinates=coordinates, nearest_mode=mode)
    for axis in zip(x.shape[2:], y.shape[2:], scales or [0] * len(size), strict=True):
        if not called(_picks_as_pytorch, exact, *axis):
            raise Unimplemented("PyTorch rounds its way to other pixels")
    return y


@memoized(1024)
def _picks_as_pytorch(exact: bool, extent: int, out: int, scale: float) -> int:
    """1 if both pick the same pixels, else 0. Between two, PyTorch's rounding may pick either."""
    if min(extent, out) < 1:
        return 0
    coordinates, mode = _NEAREST[exact]
    axis = AxisMap.of(extent, out, coordinates)
    axis = AxisMap.in_f32(extent, out, coordinates, scale) if scale else axis
    ours = NearestMode(mode).pixels(axis.positions(), axis.precision).clip(0, extent - 1)
    ramp = torch.arange(extent, dtype=torch.float32, device="cpu").view(1, 1, -1)
    resize = aten._upsample_nearest_exact1d if exact else aten.upsample_nearest1d
    return int(np.array_equal(ours, resize(ramp, [out], scale or None).ravel()))


RESIZES: dict[Any, Callable[..., Value]] = {
    aten.upsample_linear1d.vec: _linear_resize,
    aten.upsample_bilinear2d.vec: _linear_resize,
    aten.upsample_trilinear3d.vec: _linear_resize,
    aten.upsample_nearest1d.vec: partial(_nearest_resize, False),
    aten.upsample_nearest2d.vec: partial(_nearest_resize, False),
    aten.upsample_nearest3d.vec: partial(_nearest_resize, False),
    aten._upsample_nearest_exact1d.vec: partial(_nearest_resize, True),
    aten._upsample_nearest_exact2d.vec: partial(_nearest_resize, True),
    aten._upsample_nearest_exact3d.vec: partial(_nearest_resize, True),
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
    aten.mm.default: matmul,
    aten.bmm.default: matmul,
    aten.addmm.default: _addmm,
    aten.baddbmm.default: _addmm,
    aten._safe_softmax: _safe_softmax,
    aten._fused_rms_norm: _rms_norm,
    aten.cumsum: lambda graph, x, dim, _dtype: reduce(graph, "running_sum", x, [dim]),
    aten.logsumexp: partial(_reduce, "log_sum_exp"),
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
