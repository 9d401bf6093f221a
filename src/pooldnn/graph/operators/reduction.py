"""Reductions over any axes, as pooling."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from math import prod
from typing import Any

from pooldnn import post_op
from pooldnn.graph.graph import Graph
from pooldnn.graph.nodes import Value, inverse
from pooldnn.graph.operators import views
from pooldnn.graph.operators.elementwise import apply
from pooldnn.pooling.desc import PoolingDesc

_ALGORITHMS = {"mean": "avg_include_padding", "norm": "lp"}


def reduce(
    graph: Graph, kind: str, x: Value, axes: Iterable[int], *, keep: bool = True, p: float = 2
) -> Value:
    """`mean`, `sum`, `max`, `min` or the p-`norm`. With `keep` the axes stay, at size 1."""
    reduced = {views.axis_of(x, axis) for axis in axes}
    y, order = views.untransposed(graph, x)
    long = {order[axis] for axis in reduced if x.shape[axis] != 1}
    options = {"alg": _ALGORITHMS.get(kind, kind)} | ({"p": p} if kind == "norm" else {})
    if kind == "norm" and not long:
        y = apply(graph, y, post_op.abs())
    # Each kind may be done in parts. Pixels go first, a vector of channels at a time.
    if len(y.shape) <= 5 and (spatial := long - {0, 1}):
        kernel = [size if axis in spatial else 1 for axis, size in enumerate(y.shape)][2:]
        y, long = _pool(graph, y, kernel=kernel, **options), long - spatial
    if long:
        y = pool_across(graph, y, long, kernel=prod(y.shape[axis] for axis in long), **options)
    y = views.transpose(graph, y, order)
    left = [size for axis, size in enumerate(x.shape) if axis not in reduced]
    return y if keep else views.reshape(graph, y, left)


def pool_across(graph: Graph, x: Value, axes: Collection[int], **window: Any) -> Value:
    """Slide one window along the given axes, taken as one. The first of them takes its outputs."""
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    order, others = [*kept, *sorted(axes)], [x.shape[axis] for axis in kept]
    length = prod(x.shape[axis] for axis in axes)
    rows = views.reshape(graph, views.transpose(graph, x, order), (1, prod(others), length))
    y = _pool(graph, rows, **window)
    y = views.reshape(graph, y, [*others, y.shape[2], *[1] * (len(axes) - 1)])
    return views.transpose(graph, y, inverse(order))


def _pool(graph: Graph, x: Value, **window: Any) -> Value:
    return graph.add(PoolingDesc(src=x.desc, **window), src=x)
