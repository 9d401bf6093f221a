"""Other views of a value, with no node where nothing changes.

A network keeps a primitive's axis 1 innermost. A model that works on (N, H, W, C) between two
transpositions is therefore fastest on the value from before them, which `untransposed` finds.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from pooldnn.core import checks
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import invalid
from pooldnn.core.symbols import greatest, is_open, least, same
from pooldnn.core.window import ceil_div
from pooldnn.graph.ir.builder import Builder
from pooldnn.graph.ir.moves import Broadcast, Concat, Reshape, Slice, Transpose
from pooldnn.graph.ir.values import Shape, Value, constant

Operand = Value | Array
Axes = tuple[int, ...]


def as_value(x: Operand) -> Value:
    return x if isinstance(x, Value) else constant(x)


def axis_of(x: Operand, axis: int) -> int:
    """An axis of x, checked and counted from the front."""
    return checks.axis("axis", axis, len(x.shape))


def reshape(graph: Builder, x: Value, shape: Sequence[int]) -> Value:
    """x in a shape, of which one size may be -1. Undoing the reshape before adds no node."""
    shape, unknown = list(shape), [i for i, extent in enumerate(shape) if extent == -1]
    if len(unknown) == 1 and (known := -math.prod(shape)):
        shape[unknown[0]] = x.size // known
    for source in x, unreshaped(graph, x):
        if len(shape) == len(source.shape) and all(map(same, shape, source.shape)):
            return source
    return graph.add(Reshape(tuple(shape)), x)


def unreshaped(graph: Builder, x: Value) -> Value:
    """The value that x is a reshape of, or else x."""
    node = graph.producer(x)
    return node.src if node and isinstance(node.op, Reshape) else x


def with_rank(graph: Builder, x: Value, rank: int) -> Value:
    """x with leading axes of 1, as broadcasting adds them."""
    return reshape(graph, x, (1,) * (rank - len(x.shape)) + x.shape) if len(x.shape) < rank else x


def with_extent(graph: Builder, x: Value, axis: int, extent: int) -> Value:
    """The same value, with an open size of it spelt as the one that it is guarded to equal."""
    is_other = not same(x.shape[axis], extent) and x.shape[axis] == extent
    return graph.add(Slice(axis, 0, extent), x) if is_other else x


def broadcastable(
    graph: Builder, values: Sequence[Value], *, matrices: bool = False
) -> list[Value]:
    """The values with one rank, and with 1 spelt out where an open size is 1 and must repeat.

    Of `matrices`, the last two axes never do.
    """
    rank = max(len(x.shape) for x in values)
    values = [with_rank(graph, x, rank) for x in values]
    for axis in range(rank - 2 * matrices):
        first, *others = [x.shape[axis] for x in values if not same(x.shape[axis], 1)] or [1]
        if any(extent != first for extent in others):
            values = [with_extent(graph, x, axis, 1) for x in values]
    return values


def aligned_to(graph: Builder, x: Value, shape: Sequence[int]) -> Value:
    """x with the rank of `shape`, and with 1 spelt out where an open size is 1 and must repeat."""
    x = with_rank(graph, x, len(shape))
    for axis, extent in enumerate(shape):
        if not same(x.shape[axis], 1) and x.shape[axis] != extent:
            x = with_extent(graph, x, axis, 1)
    return x


def expand(graph: Builder, x: Value, shape: Sequence[int]) -> Value:
    """Repeat x along the axes on which it broadcasts to `shape`."""
    x = aligned_to(graph, x, shape)
    return x if all(map(same, x.shape, shape)) else graph.add(Broadcast(tuple(shape)), x)


def filled(graph: Builder, shape: Shape, fill: Array) -> Value:
    """A tensor that holds one number, and takes the memory of one."""
    return expand(graph, constant(fill.reshape((1,) * len(shape))), shape)


def transpose(graph: Builder, x: Value, axes: Sequence[int]) -> Value:
    """x with its axes in this order. Two transpositions in a row become one, or none."""
    identity = list(range(len(x.shape)))
    if sorted(order := [axis_of(x, axis) for axis in axes]) != identity:
        raise invalid("axes", axes, f"must name each axis of the shape {x.shape} once")
    if (node := graph.producer(x)) and isinstance(node.op, Transpose):
        x, order = node.src, [node.op.axes[axis] for axis in order]
    return x if order == identity else graph.add(Transpose(tuple(order)), x)


def move_axis(graph: Builder, x: Value, source: int, destination: int) -> Value:
    order = [axis for axis in range(len(x.shape)) if axis != axis_of(x, source)]
    order.insert(axis_of(x, destination), source)
    return transpose(graph, x, order)


def untransposed(graph: Builder, x: Value) -> tuple[Value, Axes]:
    """A value that primitives work well on, and the transposition that makes x of it."""
    node = graph.producer(x)
    if node and isinstance(node.op, Transpose) and graph.producer(node.src):
        return node.src, node.op.axes
    return x, tuple(range(len(x.shape)))


def select(graph: Builder, x: Value, axis: int, start: int, count: int, step: int = 1) -> Value:
    """So many elements along one axis, all of which lie within it."""
    axis = axis_of(x, axis)
    if same(start, 0) and same(step, 1) and same(count, x.shape[axis]):
        return x
    return graph.add(Slice(axis, start, count, step), x)


def sliced(
    graph: Builder, x: Value, axis: int, start: int | None, stop: int | None, step: int = 1
) -> Value:
    """`start:stop:step` along one axis, as in Python."""
    if not (step := int(step)):
        raise invalid("step", step, "must not be 0")
    size = x.shape[axis_of(x, axis)]
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clamped(end: int | None, default: int) -> int:
        if end is None:
            return default
        if not is_open(end) and abs(end) >= checks.LIMIT > size:  # a way to say "to the end"
            return high if end > 0 else low
        if end < 0:
            return greatest(end + size, low)
        return end if same(end, 0) and step > 0 else least(end, high)

    first, last = map(clamped, (start, stop), (low, high) if step > 0 else (high, low))
    span = last - first if step > 0 else first - last
    if not (same(span, size) or (same(first, 0) and step > 0)):
        span = greatest(span, 0)
    return select(graph, x, axis, first, ceil_div(span, abs(step)), step)


def split(graph: Builder, x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    if any(size < 0 for size in sizes) or sum(sizes) != x.shape[axis_of(x, axis)]:
        raise invalid("split", sizes, f"must add up to axis {axis} of the shape {x.shape}")
    starts = accumulate(sizes, initial=0)
    return [select(graph, x, axis, *part) for part in zip(starts, sizes, strict=False)]


def concat(graph: Builder, parts: Sequence[Operand], axis: int) -> Value:
    values = list(map(as_value, parts))
    return values[0] if len(values) == 1 else graph.add(Concat(axis_of(values[0], axis)), *values)


def zeros(count: int, like: Value) -> Value:
    """A constant vector, such as a bias that a model leaves out."""
    return Value.of(np.zeros(count, like.dtype.numpy))
