"""Other views of a value, with no node where nothing changes.

A network keeps a primitive's axis 1 innermost. A model that works on (N, H, W, C) between two
transpositions is therefore fastest on the value from before them, which `untransposed` finds.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from pooldnn.core import checks
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import invalid
from pooldnn.graph.graph import Graph, constant, producer_of
from pooldnn.graph.nodes import PRIMITIVE_RANKS, Transpose, Value

Operand = Value | Array
Axes = tuple[int, ...]


def as_value(x: Operand) -> Value:
    return x if isinstance(x, Value) else constant(x)


def axis_of(x: Operand, axis: int) -> int:
    """Counted from the front."""
    return checks.axis("axis", axis, len(x.shape))


def reshape(graph: Graph, x: Value, shape: Sequence[int]) -> Value:
    if x.shape == tuple(shape):
        return x
    if x.constant is not None:
        return Value.of(x.constant.reshape(shape))
    return graph.reshape(x, shape)


def with_rank(graph: Graph, x: Value, rank: int) -> Value:
    """With leading axes of 1, as broadcasting adds them."""
    return reshape(graph, x, (1,) * (rank - len(x.shape)) + x.shape)


def transpose(graph: Graph, x: Value, axes: Sequence[int]) -> Value:
    """Two transpositions in a row become one, or none."""
    identity = list(range(len(x.shape)))
    if sorted(order := [axis_of(x, axis) for axis in axes]) != identity:
        raise invalid("axes", axes, f"must name each axis of the shape {x.shape} once")
    if x.constant is not None:
        return Value.of(x.constant.transpose(order))
    if (node := producer_of(graph, x)) and isinstance(node.op, Transpose):
        x, order = node.src, [node.op.axes[axis] for axis in order]
    return x if order == identity else graph.transpose(x, order)


def move_axis(graph: Graph, x: Value, source: int, destination: int) -> Value:
    order = [axis for axis in range(len(x.shape)) if axis != axis_of(x, source)]
    order.insert(axis_of(x, destination), source)
    return transpose(graph, x, order)


def untransposed(graph: Graph, x: Value) -> tuple[Value, Axes]:
    """A value that primitives work well on, and the transposition that makes x of it."""
    node = producer_of(graph, x)
    is_transposed = node and len(x.shape) in PRIMITIVE_RANKS and producer_of(graph, node.src)
    if node and is_transposed and isinstance(node.op, Transpose):
        return node.src, node.op.axes
    return x, tuple(range(len(x.shape)))


def select(graph: Graph, x: Value, axis: int, indices: range) -> Value:
    """Some positions along one axis."""
    if indices == range(x.shape[axis_of(x, axis)]):
        return x
    stop = indices.stop if indices.stop >= 0 else None
    return graph.slice(x, axis, *((indices.start, stop, indices.step) if indices else (0, 0, 1)))


def split(graph: Graph, x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    if min(sizes) < 0 or sum(sizes) != x.shape[axis_of(x, axis)]:
        raise invalid("split", sizes, f"must add up to axis {axis} of the shape {x.shape}")
    return [select(graph, x, axis, range(*ends)) for ends in pairwise((0, *accumulate(sizes)))]


def concat(graph: Graph, parts: Sequence[Operand], axis: int) -> Value:
    return as_value(parts[0]) if len(parts) == 1 else graph.concat(list(parts), axis)


def filled(graph: Graph, shape: Sequence[int], like: Value, fill: float) -> Value:
    """A constant that holds one number, and takes the memory of one."""
    return constant(np.broadcast_to(np.array(fill, like.dtype.numpy), tuple(shape)))
