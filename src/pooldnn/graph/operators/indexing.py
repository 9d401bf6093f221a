"""Gathering and scattering by indices that are tensors. A negative one counts from the end."""

from __future__ import annotations

from collections.abc import Callable
from math import prod

import numpy as np

from pooldnn.core.dtypes import DType
from pooldnn.core.errors import InvalidArguments, invalid, out_of_range
from pooldnn.core.formula import Argument, Formula, select
from pooldnn.core.layouts import DESCRIBED_RANKS
from pooldnn.core.symbols import same
from pooldnn.graph.ir import recipes
from pooldnn.graph.ir.builder import Builder
from pooldnn.graph.ir.picking import Rank, Scatter
from pooldnn.graph.ir.products import Gather
from pooldnn.graph.ir.values import Shape, Value, resized
from pooldnn.graph.operators import blocks, views
from pooldnn.graph.operators.elementwise import cast, mapped


def _require_within(indices: Value, entries: int) -> None:
    """Refuse constant indices that are out of range. Others are checked as the network runs."""
    if indices.dtype.is_float or indices.dtype == DType.boolean:
        raise InvalidArguments(f"its indices are {indices.dtype.numpy}, not integers")
    if indices.is_constant and indices.size:
        for index in map(int, (indices.constant.min(), indices.constant.max())):
            if not -entries <= index < entries:
                raise out_of_range(index, entries)


def take_along(graph: Builder, x: Value, indices: Value, axis: int) -> Value:
    """As `np.take_along_axis`."""
    _require_within(indices, x.shape[axis])
    if len(x.shape) in DESCRIBED_RANKS:
        return graph.add(Gather(formula=Argument(0, x.dtype), axis=axis), x, indices)
    shape = resized(x.shape, axis, indices.shape[axis])
    if not all(same(extent, 1) for extent in resized(indices.shape, axis, 1)):
        indices = views.expand(graph, indices, shape)
    x, indices = (_around(graph, y, axis) for y in (x, indices))
    return views.reshape(graph, take_along(graph, x, indices, 1), shape)


def _around(graph: Builder, x: Value, axis: int) -> Value:
    """x on three axes: all before that one, that one, and all after it."""
    return views.reshape(graph, x, (prod(x.shape[:axis]), x.shape[axis], prod(x.shape[axis + 1 :])))


def take(graph: Builder, x: Value, indices: Value, axis: int) -> Value:
    """As `np.take`."""
    shape = x.shape[:axis] + indices.shape + x.shape[axis + 1 :]
    if axis == 0 and (table := blocks.along(x, 1)):
        flat = views.reshape(graph, indices, (indices.size,))
        parts = (take(graph, Value.of(each), flat, 0) for each in (table.stored, table.numbers))
        return views.reshape(graph, blocks.decoded(graph, table, *parts), shape)
    line = views.reshape(graph, indices, resized((1,) * len(x.shape), axis, indices.size))
    return views.reshape(graph, take_along(graph, x, line, axis), shape)


def required(
    graph: Builder, x: Value, is_right: Callable[..., Formula], complaint: str, *others: Value
) -> Value:
    """x, once each of its elements has passed a test. One that fails stops the run."""

    def fails(*elements: Formula) -> Formula:
        return is_right(*elements).then("xor", True).cast(DType.u8)

    row = views.reshape(graph, x, (1, x.size))  # a table of one entry, so the index 1 is a fault
    op = Gather(formula=Argument(0, x.dtype), axis=0, complaint=complaint)
    return views.reshape(graph, graph.add(op, row, mapped(graph, fails, row, *others)), x.shape)


def up_to(graph: Builder, x: Value, most: int, complaint: str) -> Value:
    """x, whose elements must be integers from 0 to `most`."""
    if x.dtype.is_float or x.dtype == DType.boolean:
        raise InvalidArguments(f"{complaint}, and be integers")

    def is_right(x: Formula, most: Formula) -> Formula:
        wide = x.cast(DType.s64)
        return wide.then("maximum", 0).then("minimum", most).then("equal", wide)

    return required(graph, x, is_right, complaint, recipes.listed(most, DType.s64))


def take_elements(graph: Builder, x: Value, indices: Value, axis: int) -> Value:
    """As `torch.gather`: on the other axes the indices may be shorter than x, and never repeat."""
    return take_along(graph, _corner(graph, x, indices, axis), indices, axis)


def _corner(graph: Builder, x: Value, indices: Value, axis: int) -> Value:
    """The part of x that indices along an axis can reach."""
    pairs = list(enumerate(zip(indices.shape, x.shape, strict=False)))
    if len(indices.shape) != len(x.shape) or any(i != axis and n > m for i, (n, m) in pairs):
        raise InvalidArguments(f"indices of the shape {indices.shape} do not fit {x.shape}")
    for other, (count, _) in pairs:
        x = x if other == axis else views.select(graph, x, other, 0, count)
    return x


def put_elements(
    graph: Builder, x: Value, indices: Value, updates: Value, axis: int, combine: str | None = None
) -> Value:
    """As `torch.scatter`. `combine` is a function of the old and the new element."""
    _require_within(indices, x.shape[axis])
    if updates.shape != indices.shape:
        raise InvalidArguments(f"its updates have the shape {updates.shape}, not {indices.shape}")
    corner = _corner(graph, x, indices, axis)
    inputs = (_around(graph, each, axis) for each in (corner, indices, updates))
    y = views.reshape(graph, graph.add(Scatter(combine), *inputs), corner.shape)
    for other, extent in enumerate(x.shape):  # the rest joins it, an axis at a time
        if y.shape[other] != extent:
            rest = views.select(graph, x, other, y.shape[other], extent - y.shape[other])
            for later in range(other + 1, len(x.shape)):
                rest = views.select(graph, rest, later, 0, y.shape[later])
            y = views.concat(graph, [y, rest], other)
    return y


def put_places(
    graph: Builder, x: Value, places: Value, updates: Value, combine: str | None
) -> Value:
    """ONNX's `ScatterND`: each row of `places` has an index for the first few axes."""
    *outer, depth = places.shape
    indexed, rest = x.shape[: int(depth)], x.shape[int(depth) :]
    if not 0 < depth == len(indexed) or updates.shape != (*outer, *rest):
        shapes = f"{places.shape} and {updates.shape}"
        raise InvalidArguments(f"indices and updates of the shapes {shapes} do not fit {x.shape}")
    rows = views.reshape(graph, places, (1, prod(outer), len(indexed)))
    rows = _flat_indices(graph, rows, indexed)
    _require_within(rows, prod(indexed))
    table = views.reshape(graph, x, (1, prod(indexed), prod(rest)))
    updates = views.reshape(graph, updates, (1, prod(outer), prod(rest)))
    return views.reshape(graph, graph.add(Scatter(combine), table, rows, updates), x.shape)


def best(graph: Builder, x: Value, axis: int, count: int, *, largest: bool) -> Value:
    """The positions of so many of the largest or smallest elements along an axis, in order."""
    if not 0 <= count <= x.shape[axis]:
        raise invalid("k", count, f"axis {axis} has {x.shape[axis]} elements")
    rows = _around(graph, x, axis)
    op = Rank(formula=Argument(0, DType.s64), count=count, largest=largest)
    found = graph.add(op, views.move_axis(graph, rows, 1, 2))
    return views.reshape(graph, views.move_axis(graph, found, 2, 1), resized(x.shape, axis, count))


def places(graph: Builder, shape: Shape, axis: int) -> Value:
    """Each element's position along an axis, to broadcast against that shape."""
    positions = recipes.positions(shape[axis])
    return views.reshape(graph, positions, resized((1,) * len(shape), axis, shape[axis]))


def take_places(graph: Builder, x: Value, places: Value, batch_rank: int) -> Value:
    """ONNX's `GatherND`: each row of `places` has an index for several axes after the batch."""
    *outer, depth = places.shape
    batch, indexed = x.shape[:batch_rank], x.shape[batch_rank : batch_rank + int(depth)]
    if not 0 < depth == len(indexed) or tuple(outer[:batch_rank]) != batch:
        raise InvalidArguments(f"indices of the shape {places.shape} do not fit {x.shape}")
    rest, count = x.shape[batch_rank + len(indexed) :], prod(outer[batch_rank:])
    rows = views.reshape(graph, places, (prod(batch), count, len(indexed)))
    rows = _flat_indices(graph, rows, indexed)
    table = views.reshape(graph, x, (prod(batch), prod(indexed), prod(rest)))
    return views.reshape(graph, take_along(graph, table, rows, 1), (*outer, *rest))


def _flat_indices(graph: Builder, rows: Value, extents: tuple[int, ...]) -> Value:
    """One index for each row. Each axis gathers from its own offsets, which checks its range."""
    if len(extents) == 1:
        return rows
    rows = cast(graph, rows, DType.s64)

    def checked(axis: int) -> Value:
        column = views.select(graph, rows, 2, axis, 1)
        return take(graph, recipes.positions(extents[axis]), column, 0)

    total = checked(len(extents) - 1)
    for axis in reversed(range(len(extents) - 1)):
        stride = recipes.listed(prod(extents[axis + 1 :]), DType.s64)
        total = mapped(graph, lambda x, step, y: x * step + y, checked(axis), stride, total)
    return total


def triangle(graph: Builder, x: Value, diagonal: Value, *, upper: bool) -> Value:
    """As `np.triu` or `np.tril`."""
    if len(x.shape) < 2:
        raise InvalidArguments(f"the shape {x.shape} holds no matrix")
    rows, columns = (places(graph, x.shape[-2:], axis) for axis in range(2))

    def kept(x: Formula, row: Formula, column: Formula, k: Formula, zero: Formula) -> Formula:
        first, second = (k, column - row)[:: 1 if upper else -1]
        return select(first.then("less_or_equal", second), x, zero)

    return mapped(graph, kept, x, rows, columns, diagonal, np.zeros((), x.dtype.numpy))
