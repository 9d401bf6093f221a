"""Windows as a tensor of their own, for what no kernel over windows does."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from pooldnn.core.dtypes import DType
from pooldnn.core.formula import Formula, select
from pooldnn.core.window import Axis
from pooldnn.graph.ir import recipes
from pooldnn.graph.ir.builder import Builder
from pooldnn.graph.ir.kernels import BaseConvolution, Deconvolution
from pooldnn.graph.ir.moves import Unfold
from pooldnn.graph.ir.values import Value
from pooldnn.graph.operators import indexing, rearranging, views
from pooldnn.graph.operators.elementwise import cast, computed_in, mapped
from pooldnn.graph.operators.linear import matmul
from pooldnn.graph.operators.reduction import reduce
from pooldnn.graph.operators.windows import windows_of

_PAST = 1 << 62  # any place


def unfolded(graph: Builder, x: Value, axes: Sequence[Axis], fill: float = 0) -> Value:
    """(N, C, *kernel, *outputs): the taps of each window. Those outside x hold `fill`."""
    widths = [
        (a.before, (a.out - 1) * a.stride + (a.kernel - 1) * a.dilation + 1 - a.before - extent)
        for a, extent in zip(axes, x.shape[2:], strict=True)
    ]
    x = rearranging.pad(graph, x, [(0, 0), (0, 0), *widths], fill=fill)
    for number, a in enumerate(axes):
        x = graph.add(Unfold(2 + 2 * number, a.out, a.kernel, a.stride, a.dilation), x)
    rank = len(x.shape)
    return views.transpose(graph, x, (0, 1, *range(3, rank, 2), *range(2, rank, 2)))


def tap_places(graph: Builder, axes: Sequence[Axis], number: int) -> Value:
    """Where each tap lies on one axis, from the first window's start. It broadcasts to the windows.

    Their shape is (*kernel, *outputs).
    """
    shape, axis = (*(a.kernel for a in axes), *(a.out for a in axes)), axes[number]
    taps, windows = (indexing.places(graph, shape, i) for i in (number, len(axes) + number))
    return mapped(graph, lambda k, o: k * axis.dilation + o * axis.stride, taps, windows)


def folded(graph: Builder, taps: Value, axes: Sequence[Axis], extents: Sequence[int]) -> Value:
    """The transpose of `unfolded`: from (planes, taps · windows), each pixel's sum of its taps."""
    (planes, count), reaches = taps.shape, [axis.reach(axis.out) for axis in axes]
    places = tap_places(graph, axes, 0)
    for number, reach in enumerate(reaches[1:], 1):
        terms = places, recipes.listed(reach, DType.s64), tap_places(graph, axes, number)
        places = mapped(graph, lambda outer, extent, inner: outer * extent + inner, *terms)
    dtype = computed_in(taps) if taps.dtype.is_float else taps.dtype
    zeros = views.filled(graph, (prod(reaches), planes), np.zeros((), dtype.numpy))
    runs = views.transpose(graph, cast(graph, taps, dtype), (1, 0))
    sums = indexing.put_places(graph, zeros, views.reshape(graph, places, (count, 1)), runs, "add")
    sums = views.reshape(graph, views.transpose(graph, sums, (1, 0)), (planes, *reaches))
    widths = [
        (-axis.before, axis.before + extent - reach)
        for axis, extent, reach in zip(axes, extents, reaches, strict=True)
    ]
    return cast(graph, rearranging.pad(graph, sums, [(0, 0), *widths]), taps.dtype)


def convolve_by_tensor(
    graph: Builder, kind: type[BaseConvolution], x: Value, weights: Value, **fields: Any
) -> Value:
    """A convolution or its transpose whose weights come at run time, as a matrix product."""
    shape = tuple(map(int, weights.shape))
    axes, groups = windows_of(kind, x, Value(shape, weights.dtype), **fields), fields["groups"]
    weights = views.reshape(graph, weights, (groups, shape[0] // groups, shape[1], prod(shape[2:])))
    if kind is Deconvolution:
        backwards = views.sliced(graph, weights, 3, None, None, -1)
        weights, x = views.transpose(graph, backwards, (0, 2, 1, 3)), _spread(graph, x, axes)
        axes = tuple(map(_transposed, axes))
    (_, outputs, *inputs), extents = weights.shape, [axis.out for axis in axes]
    taps = unfolded(graph, x, axes)
    columns = views.reshape(graph, taps, (x.shape[0], groups, prod(inputs), prod(extents)))
    y = matmul(graph, views.reshape(graph, weights, (groups, outputs, prod(inputs))), columns)
    return views.reshape(graph, y, (x.shape[0], groups * outputs, *extents))


def _spread(graph: Builder, x: Value, axes: Sequence[Axis]) -> Value:
    """x with zeros after each pixel, so that they lie a stride apart."""
    for number, axis in enumerate(axes, 2):
        before, extent, after = x.shape[:number], x.shape[number], x.shape[number + 1 :]
        apart = views.reshape(graph, x, (prod(before), extent, 1, prod(after)))
        padded = rearranging.pad(graph, apart, [(0, 0), (0, 0), (0, axis.stride - 1)])
        x = views.reshape(graph, padded, (*before, extent * axis.stride, *after))
    return x


def _transposed(axis: Axis) -> Axis:
    """The convolution of a spread input that equals a deconvolution."""
    before = (axis.kernel - 1) * axis.dilation - axis.before
    size, taps = axis.out * axis.stride, axis.kernel
    return Axis(size=size, out=axis.size, kernel=taps, dilation=axis.dilation, before=before)


def winners(
    graph: Builder, x: Value, greatest: Value, axes: Sequence[Axis], *, by_columns: bool
) -> Value:
    """Where each window first holds its `greatest`, counted through the whole of x."""
    batch, channels, *extents = x.shape
    area, windows = prod(extents), greatest.size // (batch * channels or 1)

    def taps_of(y: Value, fill: int) -> Value:
        shape = (*y.shape[:2], prod(axis.kernel for axis in axes), windows)
        return views.reshape(graph, unfolded(graph, y, axes, fill), shape)

    def won(tap: Formula, best: Formula, number: Formula, past: Formula) -> Formula:
        is_nan = tap.then("equal", tap).then("xor", True)
        return select(tap.then("equal", best).then("or", is_nan), number, past)

    pixels = recipes.positions(area)
    taps, numbers = taps_of(x, 0), taps_of(views.reshape(graph, pixels, (1, 1, *extents)), _PAST)
    best = views.reshape(graph, greatest, (batch, channels, 1, windows))
    first = reduce(graph, "min", mapped(graph, won, taps, best, numbers, np.array(_PAST)), [2])
    if by_columns:
        columns = views.reshape(graph, pixels, extents[::-1])
        by_row = views.transpose(graph, columns, range(len(extents))[::-1])
        first = indexing.take(graph, views.reshape(graph, by_row, (area,)), first, 0)
    planes = views.reshape(graph, recipes.positions(batch * channels), (batch, channels, 1, 1))
    stride = recipes.listed(area, DType.s64)
    whole = mapped(graph, lambda at, n, stride: at + n * stride, first, planes, stride)
    return views.reshape(graph, whole, greatest.shape)
