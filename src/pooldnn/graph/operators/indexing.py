"""Gathering by indices that are tensors. A negative one counts from the end."""

from __future__ import annotations

from math import prod

import numpy as np

from pooldnn.core.dtypes import DType
from pooldnn.core.errors import InvalidArguments
from pooldnn.core.formula import Argument, Formula, select
from pooldnn.core.memory_desc import DESCRIBED_RANKS
from pooldnn.core.symbols import same
from pooldnn.graph.ir import sizes
from pooldnn.graph.ir.builder import Builder
from pooldnn.graph.ir.products import Gather
from pooldnn.graph.ir.values import Value, resized
from pooldnn.graph.operators import blocks, views
from pooldnn.graph.operators.elementwise import cast, mapped
from pooldnn.indexing.desc import out_of_range


def take_along(graph: Builder, x: Value, indices: Value, axis: int) -> Value:
    """As `np.take_along_axis`. Constant indices are checked now, and others as the network runs."""
    if indices.dtype.is_float or indices.dtype == DType.boolean:
        raise InvalidArguments(f"its indices are {indices.dtype.numpy}, not integers")
    if indices.is_constant and indices.size:
        for index in map(int, (indices.constant.min(), indices.constant.max())):
            if not -x.shape[axis] <= index < x.shape[axis]:
                raise out_of_range(index, x.shape[axis])
    if len(x.shape) in DESCRIBED_RANKS:
        return graph.add(Gather(formula=Argument(0, x.dtype), axis=axis), x, indices)
    shape = resized(x.shape, axis, indices.shape[axis])
    if not all(same(extent, 1) for extent in resized(indices.shape, axis, 1)):
        indices = views.expand(graph, indices, shape)
    x, indices = (
        views.reshape(graph, y, (prod(y.shape[:axis]), y.shape[axis], prod(y.shape[axis + 1 :])))
        for y in (x, indices)
    )
    return views.reshape(graph, take_along(graph, x, indices, 1), shape)


def take(graph: Builder, x: Value, indices: Value, axis: int) -> Value:
    """As `np.take`."""
    shape = x.shape[:axis] + indices.shape + x.shape[axis + 1 :]
    if axis == 0 and (table := blocks.along(x, 1)):
        flat = views.reshape(graph, indices, (indices.size,))
        parts = (take(graph, Value.of(each), flat, 0) for each in (table.stored, table.numbers))
        return views.reshape(graph, blocks.decoded(graph, table, *parts), shape)
    line = views.reshape(graph, indices, resized((1,) * len(x.shape), axis, indices.size))
    return views.reshape(graph, take_along(graph, x, line, axis), shape)


def take_elements(graph: Builder, x: Value, indices: Value, axis: int) -> Value:
    """As `torch.gather`: on the other axes the indices may be shorter than x, and never repeat."""
    pairs = list(enumerate(zip(indices.shape, x.shape, strict=False)))
    if len(indices.shape) != len(x.shape) or any(i != axis and n > m for i, (n, m) in pairs):
        raise InvalidArguments(f"indices of the shape {indices.shape} do not fit {x.shape}")
    for other, (count, _) in pairs:
        x = x if other == axis else views.select(graph, x, other, 0, count)
    return take_along(graph, x, indices, axis)


def take_places(graph: Builder, x: Value, places: Value, batch_rank: int) -> Value:
    """ONNX's `GatherND`: each row of `places` has an index for several axes after the batch."""
    *outer, depth = places.shape
    batch, indexed = x.shape[:batch_rank], x.shape[batch_rank : batch_rank + int(depth)]
    if (
        not 0 < depth == len(indexed)
        or len(outer) < batch_rank
        or tuple(outer[:batch_rank]) != batch
    ):
        raise InvalidArguments(f"indices of the shape {places.shape} do not fit {x.shape}")
    rest, count = x.shape[batch_rank + len(indexed) :], prod(outer[batch_rank:])
    rows = views.reshape(graph, places, (prod(batch), count, len(indexed)))
    if len(indexed) > 1:
        rows = _flat_indices(graph, cast(graph, rows, DType.s64), indexed)
    table = views.reshape(graph, x, (prod(batch), prod(indexed), prod(rest)))
    return views.reshape(graph, take_along(graph, table, rows, 1), (*outer, *rest))


def _flat_indices(graph: Builder, rows: Value, extents: tuple[int, ...]) -> Value:
    """One index for each row. Each axis gathers from its own offsets, which checks its range."""
    total, stride = None, 1
    for axis, extent in reversed(list(enumerate(extents))):
        offsets = sizes.evenly_spaced(0, extent, 1, DType.s64)
        part = take(graph, offsets, views.select(graph, rows, 2, axis, 1), 0)
        if total:
            part = mapped(
                graph, lambda x, step, y: x * step + y, part, sizes.listed(stride, DType.s64), total
            )
        total, stride = part, stride * extent
    assert total
    return total


def triangle(graph: Builder, x: Value, diagonal: Value, *, upper: bool) -> Value:
    """As `np.triu` or `np.tril`."""
    if len(x.shape) < 2:
        raise InvalidArguments(f"the shape {x.shape} holds no matrix")
    rows, columns = (sizes.evenly_spaced(0, n, 1, DType.s64) for n in x.shape[-2:])

    def kept(x: Formula, row: Formula, column: Formula, k: Formula, zero: Formula) -> Formula:
        first, second = (k, column - row)[:: 1 if upper else -1]
        return select(first.then("less_or_equal", second), x, zero)

    down = views.reshape(graph, rows, (x.shape[-2], 1))
    return mapped(graph, kept, x, down, columns, diagonal, np.zeros((), x.dtype.numpy))
