"""Reductions over any axes, as pooling."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from math import inf, nan, prod
from typing import Any

import numpy as np

from pooldnn.core.dtypes import DType
from pooldnn.core.symbols import is_open, same
from pooldnn.graph.ir.builder import Builder
from pooldnn.graph.ir.kernels import Pool
from pooldnn.graph.ir.values import Value, inverse
from pooldnn.graph.operators import views
from pooldnn.graph.operators.elementwise import applied, cast
from pooldnn.graph.operators.windows import windowed

_ALGORITHMS = {"mean": "avg_include_padding", "norm": "lp"}
_OF_NOTHING = {"mean": nan, "sum": 0, "norm": 0, "max": -inf, "min": inf}


def reduce(
    graph: Builder,
    kind: str,
    x: Value,
    axes: Iterable[int],
    *,
    keep: bool = True,
    p: float = 2,
    dtype: DType | None = None,
) -> Value:
    """`mean`, `sum`, `max`, `min` or the p-`norm`. With `keep` the axes stay, at size 1.

    It is rounded once, to `dtype` or else to that of x. For f64 it sums in f64.
    """
    reduced, dtype = {views.axis_of(x, axis) for axis in axes}, dtype or x.dtype
    kept = [(size, axis not in reduced) for axis, size in enumerate(x.shape)]
    shape = tuple(size if stays else 1 for size, stays in kept if stays or keep)
    if any(size == 0 for size in x.shape[1:]) or (0 in reduced and x.shape[0] == 0):
        return views.filled(graph, shape, np.array(_OF_NOTHING[kind], dtype.numpy))
    y, order = views.untransposed(graph, x)
    long = {order[axis] for axis in reduced if not same(x.shape[axis], 1)}
    options: dict[str, Any] = {"alg": _ALGORITHMS.get(kind, kind)}
    options |= {"p": p} if kind == "norm" else {}
    if kind == "norm" and not long:
        y = applied(graph, "abs", y)
    # Each kind may be done in parts. Pixels go first, a vector of channels at a time.
    if len(y.shape) <= 5 and (spatial := long - {0, 1}) and not is_open(y.shape[1]):
        kernel = tuple(size if axis in spatial else 1 for axis, size in enumerate(y.shape))[2:]
        long -= spatial
        between = DType.f32 if long and dtype.is_float and dtype.size == 2 else dtype
        y = windowed(graph, Pool, y, dtype=between, kernel=kernel, **options)
    if long:
        length = prod(y.shape[axis] for axis in long)
        y = pool_across(graph, y, long, dtype, kernel=length, **options)
    return views.reshape(graph, views.transpose(graph, cast(graph, y, dtype), order), shape)


def pool_across(
    graph: Builder,
    x: Value,
    axes: Collection[int],
    dtype: DType,
    kernel: int,
    padding: tuple[int, int] = (0, 0),
    **options: Any,
) -> Value:
    """Slide one window along the given axes, taken as one. The first of them takes its outputs."""
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    order, others = [*kept, *sorted(axes)], [x.shape[axis] for axis in kept]
    count, length = prod(others), prod(x.shape[axis] for axis in axes)
    # A kernel is compiled for its channels, so an open number of rows goes on a spatial axis.
    is_plane = is_open(count) and count > 0
    shape = (1, 1, count, length) if is_plane else (1, count, length)
    rows = views.reshape(graph, views.transpose(graph, x, order), shape)
    window = {"kernel": (1,) * is_plane + (kernel,), "padding": ((0, 0),) * is_plane + (padding,)}
    y = windowed(graph, Pool, rows, dtype=dtype, stride=1, **window, **options)
    y = views.reshape(graph, y, [*others, y.shape[-1], *[1] * (len(axes) - 1)])
    return views.transpose(graph, y, inverse(order))
