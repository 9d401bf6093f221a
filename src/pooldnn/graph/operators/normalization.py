"""Normalisations, and softmax.

A variance is that of the differences from the mean, found in a second pass: the mean of the squares
less the square of the mean would cancel. Both are found in f64, so a constant row gives exactly 0.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from math import prod

import numpy as np

from pooldnn import post_op
from pooldnn.core import checks
from pooldnn.core.dtypes import Array, DType
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.graph.graph import Graph
from pooldnn.graph.nodes import PRIMITIVE_RANKS, Value
from pooldnn.graph.operators import views
from pooldnn.graph.operators.elementwise import Step, apply, cast, computed_in, expand, widened
from pooldnn.graph.operators.reduction import pool_across, reduce
from pooldnn.graph.operators.views import Operand
from pooldnn.softmax.desc import SoftmaxDesc

_MOST_DEVIATIONS = 16  # of a mean from 0 that may be scaled before it is subtracted


@dataclass(frozen=True)
class Affine:
    """The end of every normalisation: `x / sqrt(variance + epsilon) * scale + bias`."""

    scale: Operand | None
    bias: Operand | None
    epsilon: float

    def steps(self, arranged: Callable[[Operand], Operand] = lambda x: x) -> list[Step]:
        pairs = ("mul", self.scale), ("add", self.bias)
        return [(kind, arranged(operand)) for kind, operand in pairs if operand is not None]


def batch_norm(graph: Graph, x: Value, mean: Array, variance: Array, affine: Affine) -> Value:
    """With known statistics, and a constant scale and bias."""
    given = mean, variance, affine.scale, affine.bias
    mean, variance, scale, bias = (
        np.asarray(default if each is None else _by_channel(graph, x, each), np.float64)
        for each, default in zip(given, (0, 1, 1, 0), strict=True)
    )
    with np.errstate(all="ignore"):
        deviation = np.sqrt(variance + affine.epsilon)
        factor = scale / deviation
        if (np.abs(mean) < _MOST_DEVIATIONS * deviation).all():
            return apply(graph, x, ("mul", factor), ("add", bias - mean * factor))
        return apply(graph, x, ("sub", mean), ("mul", factor), ("add", bias))


def group_norm(graph: Graph, x: Value, groups: int, affine: Affine) -> Value:
    """With a group for each channel it is instance normalisation."""
    if len(x.shape) < 2 or x.shape[1] % checks.integer("groups", groups):
        raise invalid("groups", groups, f"must divide the channels of the shape {x.shape}")
    batch, channels, *spatial = x.shape

    def over_groups(kind: str, y: Value) -> Value:
        """For each channel, its group's result. Grouping the pixels first would copy them."""
        planes = reduce(graph, kind, y, range(2, len(y.shape)), dtype=DType.f64)
        if groups == channels:
            return planes
        table = views.reshape(graph, planes, (batch, groups, channels // groups))
        repeated = expand(graph, reduce(graph, kind, table, [2]), table.shape)
        return views.reshape(graph, repeated, planes.shape)

    steps = affine.steps(lambda operand: _by_channel(graph, x, operand))
    count = channels // groups * prod(spatial)
    return _standardized(graph, x, over_groups, count, affine.epsilon, steps)


def layer_norm(graph: Graph, x: Value, first_axis: int, affine: Affine) -> Value:
    """Over the axes from that one on."""
    axes = range(views.axis_of(x, first_axis), len(x.shape))

    def over_axes(kind: str, y: Value) -> Value:
        return reduce(graph, kind, y, axes, dtype=DType.f64)

    count = prod(x.shape[axes.start :])
    return _standardized(graph, x, over_axes, count, affine.epsilon, affine.steps())


def _standardized(
    graph: Graph,
    x: Value,
    reduced: Callable[[str, Value], Value],
    count: int,
    epsilon: float,
    steps: list[Step],
) -> Value:
    """`reduced` gives a `mean` or a `norm` in f64."""
    real, mean = computed_in(x), reduced("mean", x)
    parts = [cast(graph, mean, real)]
    if real != mean.dtype:  # far from zero, what that rounding took can exceed the deviation
        parts.append(apply(graph, mean, ("sub", parts[0]), dtype=real))
    centred = apply(graph, x, *(("sub", part) for part in parts), dtype=real)
    variance = post_op.pow(2), post_op.linear(1 / count, epsilon)
    inverse_root = post_op.sqrt(), post_op.pow(-1)
    factor = apply(graph, reduced("norm", centred), *variance, *inverse_root, dtype=real)
    return apply(graph, centred, ("mul", factor), *steps, dtype=x.dtype)


def local_response_norm(
    graph: Graph, x: Value, size: int, alpha: float, beta: float, bias: float
) -> Value:
    """`x / (bias + alpha * mean of the squares of size channels) ** beta`."""
    wide, padding = widened(graph, x), [((size - 1) // 2, size // 2)]  # squares overflow 16 bits
    window = {"alg": "sum", "kernel": size, "stride": 1, "padding": padding}
    squares = apply(graph, wide, post_op.pow(2))
    sums = pool_across(graph, squares, [views.axis_of(x, 1)], wide.dtype, **window)
    steps = post_op.linear(alpha / size, bias), post_op.pow(-beta), ("mul", wide)
    return apply(graph, sums, *steps, dtype=x.dtype)


def softmax(graph: Graph, x: Value, axis: int, *, log: bool = False) -> Value:
    src, order = views.untransposed(graph, x)
    shape, axis = src.shape, order[views.axis_of(x, axis)]
    if len(shape) not in PRIMITIVE_RANKS:
        merged = prod(shape[:axis]), shape[axis], prod(shape[axis + 1 :])
        src, axis = views.reshape(graph, src, merged), 1
    y = graph.add(SoftmaxDesc(src.desc, axis, log), src=src)
    return views.transpose(graph, views.reshape(graph, y, shape), order)


def _by_channel(graph: Graph, x: Value, vector: Operand) -> Operand:
    channels = x.shape[1] if len(x.shape) > 1 else 1
    if vector.shape != (channels,):
        raise InvalidArguments(f"a parameter has shape {vector.shape}, for {channels} channels")
    shape = (channels,) + (1,) * (len(x.shape) - 2)
    return (
        views.reshape(graph, vector, shape) if isinstance(vector, Value) else vector.reshape(shape)
    )
