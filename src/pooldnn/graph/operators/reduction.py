"""Reductions over any axes, as pooling."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from math import prod
from typing import Any

from pooldnn import post_op
from pooldnn.core.dtypes import DType
from pooldnn.graph.graph import Graph
from pooldnn.graph.nodes import Value, inverse
from pooldnn.graph.operators import views
from pooldnn.graph.operators.elementwise import apply, cast, with_dst_dtype
from pooldnn.pooling.desc import PoolingDesc

_ALGORITHMS = {"mean": "avg_include_padding", "norm": "lp"}


def reduce(
    graph: Graph,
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
    y, order = views.untransposed(graph, x)
    long = {order[axis] for axis in reduced if x.shape[axis] != 1}
    options: dict[str, Any] = {"alg": _ALGORITHMS.get(kind, kind)}
    options |= {"p": p} if kind == "norm" else {}
    if kind == "norm" and not long:
        y = apply(graph, y, post_op.abs())
    # Each kind may be done in parts. Pixels go first, a vector of channels at a time.
    if len(y.shape) <= 5 and (spatial := long - {0, 1}):
        kernel = [size if axis in spatial else 1 for axis, size in enumerate(y.shape)][2:]
        long -= spatial
        between = DType.f32 if long and dtype.is_float and dtype.size == 2 else dtype
        y = _pool(graph, y, between, kernel=kernel, **options)
    if long:
        length = prod(y.shape[axis] for axis in long)
        y = pool_across(graph, y, long, dtype, kernel=length, **options)
    y = views.transpose(graph, cast(graph, y, dtype), order)
    left = [size for axis, size in enumerate(x.shape) if axis not in reduced]
    return y if keep else views.reshape(graph, y, left)


def pool_across(
    graph: Graph, x: Value, axes: Collection[int], dtype: DType, **window: Any
) -> Value:
    """Slide one window along the given axes, taken as one. The first of them takes its outputs."""
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    order, others = [*kept, *sorted(axes)], [x.shape[axis] for axis in kept]
    length = prod(x.shape[axis] for axis in axes)
    rows = views.reshape(graph, views.transpose(graph, x, order), (1, prod(others), length))
    y = _pool(graph, rows, dtype, **window)
    y = views.reshape(graph, y, [*others, y.shape[2], *[1] * (len(axes) - 1)])
    return views.transpose(graph, y, inverse(order))


def _pool(graph: Graph, x: Value, dtype: DType, **window: Any) -> Value:
    return graph.add(with_dst_dtype(PoolingDesc(src=x.desc, **window), dtype), src=x)
