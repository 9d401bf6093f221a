"""Operators that pick or place elements by indices or by position."""

from __future__ import annotations

from math import prod

import numpy as np

from pooldnn.core.dtypes import DType
from pooldnn.core.errors import InvalidArguments
from pooldnn.core.formula import Formula, select
from pooldnn.graph.ir import recipes
from pooldnn.graph.ir.values import Value, resized
from pooldnn.graph.operators import indexing, rearranging, views
from pooldnn.graph.operators.elementwise import cast, mapped, remainder
from pooldnn.integrations.onnx.declarations import held_dtype
from pooldnn.integrations.onnx.importer.call import Call, Importer

_COMBINING = {"none": None, "add": "add", "mul": "mul", "max": "maximum", "min": "minimum"}


def _gather(call: Call) -> Value:
    x, indices = call.data, call.value(1)
    axis = views.axis_of(x, call.get("axis", 0))
    if not (indices.is_constant or recipes.is_listed(indices)):
        return indexing.take(call.graph, x, indices, axis)
    taken = rearranging.take(call.graph, x, axis, call.sizes(1))
    return views.reshape(call.graph, taken, x.shape[:axis] + indices.shape + x.shape[axis + 1 :])


def _gather_elements(call: Call) -> Value:
    axis = views.axis_of(call.data, call.get("axis", 0))
    return indexing.take_elements(call.graph, call.data, call.value(1), axis)


def _gather_nd(call: Call) -> Value:
    return indexing.take_places(call.graph, call.data, call.value(1), call.get("batch_dims", 0))


def _trilu(call: Call) -> Value:
    diagonal = call.value(1) if call.has(1) else Value.of(np.zeros((), np.int64))
    diagonal = views.reshape(call.graph, diagonal, ())
    return indexing.triangle(call.graph, call.data, diagonal, upper=bool(call.get("upper", 1)))


def _combining(call: Call) -> str | None:
    reduction, dtype = call.choice("reduction", _COMBINING), call.data.dtype
    if (given := call.value(2).dtype) != dtype:
        raise InvalidArguments(f"its updates are {given.numpy}, not {dtype.numpy}")
    is_logic = dtype == DType.boolean and reduction == "add"
    return "or" if is_logic else _COMBINING[reduction]


def _scatter_elements(call: Call) -> Value:
    x, places, updates = map(call.value, range(3))
    axis = views.axis_of(x, call.get("axis", 0))
    return indexing.put_elements(call.graph, x, places, updates, axis, _combining(call))


def _scatter_nd(call: Call) -> Value:
    x, places, updates = map(call.value, range(3))
    return indexing.put_places(call.graph, x, places, updates, _combining(call))


def _write_cache(call: Call) -> Value:
    """TensorScatter: each member of the batch writes its new rows from a position of its own."""
    graph, cache, rows = call.graph, call.data, call.value(1)
    axis = views.axis_of(cache, call.get("axis", -2))
    batch, room = cache.shape[0], cache.shape[axis]
    count = rows.shape[axis] if len(rows.shape) == len(cache.shape) else room + 1
    starts = call.value(2) if call.has(2) else views.filled(graph, (batch,), np.zeros((), np.int64))
    fits = count <= room and rows.shape == resized(cache.shape, axis, count)
    if not (axis and fits and rows.dtype == cache.dtype and starts.shape == (batch,)):
        given = f"{rows.dtype.numpy} rows {rows.shape} at positions {starts.shape}"
        raise InvalidArguments(f"{given} do not fit axis {axis} of {cache.shape}")
    if call.choice("mode", ("linear", "circular")) == "linear":
        starts = indexing.up_to(graph, starts, room - count, "its rows must lie within the cache")

    def place(start: Formula, row: Formula, line: Formula, room: Formula) -> Formula:
        return line * room + remainder(start + row, room, is_floored=True)

    shape = batch, prod(cache.shape[1:axis]), count, 1
    lines = views.reshape(graph, recipes.positions(prod(shape[:2])), (*shape[:2], 1, 1))
    starts = views.reshape(graph, cast(graph, starts, DType.s64), (batch, 1, 1, 1))
    terms = starts, indexing.places(graph, shape, 2), lines, recipes.listed(room, DType.s64)
    inner = prod(cache.shape[axis + 1 :])
    table = views.reshape(graph, cache, (prod(shape[:2]) * room, inner))
    rows = views.reshape(graph, rows, (*shape[:3], inner))
    written = indexing.put_places(graph, table, mapped(graph, place, *terms), rows, None)
    return views.reshape(graph, written, cache.shape)


def _reverse_sequences(call: Call) -> Value:
    graph, x = call.graph, call.data
    batch, time = call.get("batch_axis", 1), call.get("time_axis", 0)
    if {batch, time} != {0, 1} or call.value(1).shape != (x.shape[batch],):
        raise InvalidArguments(f"lengths of the shape {call.value(1).shape} do not fit {x.shape}")
    complaint = "its sequence_lens must lie between 0 and the number of steps"
    lengths = indexing.up_to(graph, cast(graph, call.value(1), DType.s64), x.shape[time], complaint)
    lengths = views.reshape(graph, lengths, resized((1,) * len(x.shape), batch, x.shape[batch]))
    steps = indexing.places(graph, x.shape, time)
    sources = mapped(graph, lambda t, n: select(t.then("less", n), n - t - 1, t), steps, lengths)
    return indexing.take_along(graph, x, sources, time)


def _eye(call: Call) -> Value:
    shape, named = call.data.shape, call.get("dtype", 0)
    if len(shape) != 2:
        raise InvalidArguments(f"the shape {shape} is no matrix")
    rows, columns = (indexing.places(call.graph, shape, axis) for axis in range(2))
    is_on = mapped(call.graph, lambda i, j: (j - i).then("equal", call.get("k", 0)), rows, columns)
    return cast(call.graph, is_on, held_dtype(named) if named else call.data.dtype)


IMPORTERS: dict[str, Importer] = {
    "EyeLike": _eye,
    "ReverseSequence": _reverse_sequences,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
    "TensorScatter": _write_cache,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "Trilu": _trilu,
}
