"""Normalisations, and softmax.

A variance is that of the differences from the mean, found in a second pass: the mean of the squares
less the square of the mean would cancel. Both are found in f64, so a constant row gives exactly 0.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from math import prod

import numpy as np

from pooldnn.core import checks
from pooldnn.core.dtypes import Array, DType
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.core.formula import Formula
from pooldnn.core.symbols import same
from pooldnn.graph.ir.builder import Builder
from pooldnn.graph.ir.kernels import Softmax
from pooldnn.graph.ir.sizes import listed
from pooldnn.graph.ir.values import DESCRIBED_RANKS, Value
from pooldnn.graph.operators import views
from pooldnn.graph.operators.activations import rsqrt
from pooldnn.graph.operators.elementwise import applied, cast, computed_in, mapped
from pooldnn.graph.operators.reduction import pool_across, reduce
from pooldnn.graph.operators.views import Operand
from pooldnn.graph.operators.windows import windowed

_MOST_DEVIATIONS = 16  # of a mean from 0 that may be scaled before it is subtracted


@dataclass(frozen=True)
class Affine:
    """The end of every normalisation: `x / sqrt(variance + epsilon) * scale + bias`."""

    scale: Operand | None
    bias: Operand | None
    epsilon: float

    def finished(self, graph: Builder, y: Value, dtype: DType) -> Value:
        """y, which is divided already, through the scale and the bias."""
        for function, operand in ("mul", self.scale), ("add", self.bias):
            y = y if operand is None else applied(graph, function, y, operand)
        return cast(graph, y, dtype)


def batch_norm(graph: Builder, x: Value, mean: Array, variance: Array, affine: Affine) -> Value:
    """With known statistics, and a constant scale and bias."""
    given = mean, variance, affine.scale, affine.bias
    mean, variance, scale, bias = (
        np.asarray(default if each is None else _by_channel(graph, x, each).constant, np.float64)
        for each, default in zip(given, (0, 1, 1, 0), strict=True)
    )
    with np.errstate(all="ignore"):
        deviation = np.sqrt(variance + affine.epsilon)
        factor = scale / deviation
        if (np.abs(mean) < _MOST_DEVIATIONS * deviation).all():
            return mapped(graph, lambda x, a, b: x * a + b, x, factor, bias - mean * factor)
        return mapped(graph, lambda x, m, a, b: (x - m) * a + b, x, mean, factor, bias)


def group_norm(graph: Builder, x: Value, groups: int, affine: Affine) -> Value:
    """With a group for each channel it is instance normalisation."""
    if len(x.shape) < 2 or x.shape[1] % checks.integer("groups", groups):
        raise invalid("groups", groups, f"must divide the channels of the shape {x.shape}")
    batch, channels, *spatial = x.shape

    def over_groups(kind: str, y: Value) -> Value:
        """For each channel, its group's result. Grouping the pixels first would copy them."""
        planes = reduce(graph, kind, y, range(2, len(y.shape)), dtype=DType.f64)
        if same(groups, channels):
            return planes
        table = views.reshape(graph, planes, (batch, groups, channels // groups))
        repeated = views.expand(graph, reduce(graph, kind, table, [2]), table.shape)
        return views.reshape(graph, repeated, planes.shape)

    given = affine.scale, affine.bias
    scale, bias = (None if each is None else _by_channel(graph, x, each) for each in given)
    count = channels // groups * prod(spatial)
    return _standardized(graph, x, over_groups, count, Affine(scale, bias, affine.epsilon))


def layer_norm(graph: Builder, x: Value, first_axis: int, affine: Affine) -> Value:
    """Over the axes from that one on."""
    axes = range(views.axis_of(x, first_axis), len(x.shape))

    def over_axes(kind: str, y: Value) -> Value:
        return reduce(graph, kind, y, axes, dtype=DType.f64)

    count = prod(x.shape[axes.start :])
    return _standardized(graph, x, over_axes, count, affine)


def _standardized(
    graph: Builder, x: Value, reduced: Callable[[str, Value], Value], count: int, affine: Affine
) -> Value:
    """`reduced` gives a `mean` or a `norm` in f64."""

    def less(x: Formula, *parts: Formula) -> Formula:
        return functools.reduce(Formula.__sub__, parts, x)

    def factor(norm: Formula, count: Formula) -> Formula:
        return rsqrt(norm.then("pow", 2) / count + affine.epsilon)

    real, mean = computed_in(x), reduced("mean", x)
    parts = [cast(graph, mean, real)]
    if real != mean.dtype:  # far from zero, what that rounding took can exceed the deviation
        parts.append(mapped(graph, less, mean, *parts, dtype=real))
    centred = mapped(graph, less, x, *parts, dtype=real)
    counts = listed(count, DType.f64)
    factors = mapped(graph, factor, reduced("norm", centred), counts, dtype=real)
    return affine.finished(graph, applied(graph, "mul", centred, factors), x.dtype)


def local_response_norm(
    graph: Builder, x: Value, size: int, alpha: float, beta: float, bias: float
) -> Value:
    """`x / (bias + alpha * mean of the squares of size channels) ** beta`."""
    real, padding = computed_in(x), ((size - 1) // 2, size // 2)  # squares overflow 16 bits
    squares = mapped(graph, lambda x: x.then("pow", 2), x, dtype=real)
    sums = pool_across(graph, squares, [views.axis_of(x, 1)], real, size, padding, alg="sum")

    def divided(total: Formula, x: Formula) -> Formula:
        return total.then("linear", alpha / size, bias).then("pow", -beta) * x

    return mapped(graph, divided, sums, x, dtype=x.dtype)


def softmax(graph: Builder, x: Value, axis: int, *, log: bool = False) -> Value:
    src, order = views.untransposed(graph, x)
    shape, axis = src.shape, order[views.axis_of(x, axis)]
    if len(shape) not in DESCRIBED_RANKS:
        merged = prod(shape[:axis]), shape[axis], prod(shape[axis + 1 :])
        src, axis = views.reshape(graph, src, merged), 1
    y = windowed(graph, Softmax, src, axis=axis, log=log)
    return views.transpose(graph, views.reshape(graph, y, shape), order)


def _by_channel(graph: Builder, x: Value, vector: Operand) -> Value:
    channels = x.shape[1] if len(x.shape) > 1 else 1
    if vector.shape != (channels,):
        raise InvalidArguments(f"a parameter has shape {vector.shape}, for {channels} channels")
    return views.reshape(graph, views.as_value(vector), vector.shape + (1,) * (len(x.shape) - 2))
