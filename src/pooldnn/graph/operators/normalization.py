"""Normalisations, and softmax."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from pooldnn.core import checks
from pooldnn.core.dtypes import Array, DType
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.core.formula import Formula
from pooldnn.core.layouts import DESCRIBED_RANKS
from pooldnn.core.symbols import same
from pooldnn.graph.ir.builder import Builder
from pooldnn.graph.ir.kernels import Pool
from pooldnn.graph.ir.rows import Normalize, Softmax
from pooldnn.graph.ir.values import Value
from pooldnn.graph.operators import views
from pooldnn.graph.operators.elementwise import applied, cast, computed_in, mapped
from pooldnn.graph.operators.reduction import over_rows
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
    """A batch norm with known statistics, and a constant scale and bias."""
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
    """A group norm. With a group for each channel it is an instance norm."""
    if len(x.shape) < 2 or x.shape[1] % checks.integer("groups", groups):
        raise invalid("groups", groups, f"must divide the channels of the shape {x.shape}")
    rows = x
    if len(x.shape) not in DESCRIBED_RANKS:
        rows = views.reshape(graph, x, (*x.shape[:2], prod(x.shape[2:])))
    is_instance = same(groups, x.shape[1]) and len(rows.shape) > 2  # its channels may be open
    fields: dict[str, Any] = {"alg": "layer", "axes": tuple(range(2, len(rows.shape)))}
    fields = fields if is_instance else {"alg": "group", "groups": int(groups)}
    y = windowed(graph, Normalize, rows, dtype=computed_in(x), epsilon=affine.epsilon, **fields)
    y = views.reshape(graph, y, x.shape)
    given = affine.scale, affine.bias
    scale, bias = (None if each is None else _by_channel(graph, x, each) for each in given)
    return Affine(scale, bias, affine.epsilon).finished(graph, y, x.dtype)


def layer_norm(
    graph: Builder, x: Value, first_axis: int, affine: Affine, alg: str = "layer"
) -> Value:
    """A layer norm over the axes from that one on. With the `alg` `rms`, no mean is subtracted."""

    def add(src: Value, axes: tuple[int, ...]) -> Value:
        fields: dict[str, Any] = {"alg": alg, "axes": axes, "epsilon": affine.epsilon}
        return windowed(graph, Normalize, src, dtype=computed_in(x), **fields)

    y = over_rows(graph, x, range(views.axis_of(x, first_axis), len(x.shape)), add)
    return affine.finished(graph, y, x.dtype)


def local_response_norm(
    graph: Builder, x: Value, size: int, alpha: float, beta: float, bias: float
) -> Value:
    """`x / (bias + alpha * mean of the squares of size channels) ** beta`."""
    if x.size == 0:
        return x
    real, padding = computed_in(x), ((size - 1) // 2, size // 2)  # squares overflow 16 bits
    squares = mapped(graph, lambda x: x.then("pow", 2), x, dtype=real)
    lines = views.move_axis(graph, squares, 1, -1)
    # A kernel is compiled for its channels, so the pixels go on a spatial axis.
    plane = views.reshape(graph, lines, (1, 1, prod(lines.shape[:-1]), x.shape[1]))
    window: dict[str, Any] = {"kernel": (1, size), "stride": 1, "padding": ((0, 0), padding)}
    sums = windowed(graph, Pool, plane, alg="sum", **window)
    sums = views.move_axis(graph, views.reshape(graph, sums, lines.shape), -1, 1)

    def divided(total: Formula, x: Formula) -> Formula:
        return total.then("linear", alpha / size, bias).then("pow", -beta) * x

    return mapped(graph, divided, sums, x, dtype=x.dtype)


def softmax(graph: Builder, x: Value, axis: int, *, log: bool = False) -> Value:
    def add(src: Value, axes: tuple[int, ...]) -> Value:
        return windowed(graph, Softmax, src, axis=axes[0], log=log)

    return over_rows(graph, x, [views.axis_of(x, axis)], add)


def _by_channel(graph: Builder, x: Value, vector: Operand) -> Value:
    channels = x.shape[1] if len(x.shape) > 1 else 1
    if vector.shape != (channels,):
        raise InvalidArguments(f"a parameter has shape {vector.shape}, for {channels} channels")
    return views.reshape(graph, views.as_value(vector), vector.shape + (1,) * (len(x.shape) - 2))
