"""Operators that search their input. NumPy finishes those whose results' sizes depend on it."""

from __future__ import annotations

from functools import partial

import numpy as np

from pooldnn.core.dtypes import Array, DType
from pooldnn.core.errors import InvalidArguments, invalid, require_room
from pooldnn.core.formula import Argument, Formula, select
from pooldnn.core.symbols import greatest, least
from pooldnn.graph.ir import recipes
from pooldnn.graph.ir.picking import Suppress
from pooldnn.graph.ir.values import Value, resized
from pooldnn.graph.operators import indexing, views
from pooldnn.graph.operators.elementwise import applied, cast, mapped
from pooldnn.graph.operators.reduction import reduce
from pooldnn.integrations.onnx import in_numpy
from pooldnn.integrations.onnx.importer.call import Call, Importer, InNumPy

_SIZED_BY_DATA = "the size of its result depends on data"


def _top(call: Call) -> list[Value]:
    (count,), axis = call.sizes(1), views.axis_of(call.data, call.get("axis", -1))
    places = indexing.best(call.graph, call.data, axis, count, largest=bool(call.get("largest", 1)))
    return [indexing.take_along(call.graph, call.data, places, axis), places]


def _hardmax(call: Call) -> Value:
    x, axis = call.x, views.axis_of(call.x, call.get("axis", -1))
    first = reduce(call.graph, "first_max", x, [axis])
    places = indexing.places(call.graph, x.shape, axis)
    return cast(call.graph, applied(call.graph, "equal", first, places), x.dtype)


def _non_zero(call: Call) -> InNumPy:
    rank, limit = max(len(call.data.shape), 1), call.memory_limit

    def compute(x: Array) -> list[Array]:
        require_room(int(np.count_nonzero(x)) * rank * DType.s64.size, limit)
        return [np.array(np.atleast_1d(x).nonzero(), np.int64)]

    return InNumPy(_SIZED_BY_DATA, compute, [call.data], [((rank, None), DType.s64)])


def _along_axis(call: Call) -> tuple[Value, int, tuple[int | None, ...]]:
    """The input, flat if no axis is given, the axis, and the shape with that axis unknown."""
    x, axis = call.data, call.get("axis", None)
    x = views.reshape(call.graph, x, (x.size,)) if axis is None else x
    axis = views.axis_of(x, axis or 0)
    return x, axis, (*x.shape[:axis], None, *x.shape[axis + 1 :])


def _compress(call: Call) -> InNumPy:
    x, axis, shape = _along_axis(call)

    def compute(x: Array, kept: Array) -> list[Array]:
        return [x.compress(kept[: x.shape[axis]], axis)]

    return InNumPy(_SIZED_BY_DATA, compute, [x, call.value(1)], [(shape, x.dtype)])


def _unique(call: Call) -> InNumPy:
    x, axis, shape = _along_axis(call)
    per_distinct, per_element = ((None,), DType.s64), ((x.shape[axis],), DType.s64)
    results = (shape, x.dtype), per_distinct, per_element, per_distinct
    compute = partial(in_numpy.distinct, axis, call.get("sorted", 1))
    return InNumPy(_SIZED_BY_DATA, compute, [x], results)


def _suppression(call: Call) -> InNumPy:
    graph = call.graph
    boxes, scores = (cast(graph, call.floats(i), DType.f32) for i in (0, 1))
    if len(scores.shape) != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        complaint = f"do not fit scores of {scores.shape}"
        raise InvalidArguments(f"boxes of the shape {boxes.shape} {complaint}")
    (most,), (first, second) = call.sizes(2, [0]), views.split(graph, boxes, 2, [2, 2])
    if call.get("center_point_box", 0):
        corners = [
            mapped(graph, lambda at, side, k=k: at + side * k, first, second) for k in (-0.5, 0.5)
        ]
    else:
        corners = [applied(graph, each, first, second) for each in ("minimum", "maximum")]

    def threshold(index: int, default: float) -> Value:
        if call.has(index):
            return views.reshape(graph, call.floats(index), (1, 1))
        return Value.of(np.full((1, 1), default, np.float32))

    score, overlap = threshold(4, -np.inf), threshold(3, 0)
    op = Suppress(formula=Argument(0, DType.s64), count=least(greatest(most, 0), scores.shape[2]))
    limits = views.concat(graph, [score, overlap], 1)
    kept = graph.add(op, scores, views.concat(graph, corners, 2), limits)
    return InNumPy(_SIZED_BY_DATA, in_numpy.chosen_boxes, [kept, overlap], [((None, 3), DType.s64)])


def _one_hot(call: Call) -> Value:
    graph, indices, (depth,) = call.graph, cast(call.graph, call.data, DType.s64), call.numbers(1)
    depth = int(depth) if isinstance(depth, float) else depth
    if depth < 1:
        raise invalid("depth", depth, "must be at least 1")
    axis = views.axis_of(Value((*indices.shape, 1), DType.s64), call.get("axis", -1))
    indices = views.reshape(graph, indices, (*indices.shape[:axis], 1, *indices.shape[axis:]))
    places = indexing.places(graph, resized(indices.shape, axis, depth), axis)

    def chosen(index: Formula, place: Formula, n: Formula, off: Formula, on: Formula) -> Formula:
        is_on = index.then("equal", place).then("or", (index + n).then("equal", place))
        return select(is_on, on, off)

    values = views.split(graph, views.reshape(graph, call.value(2), (2,)), 0, [1, 1])
    return mapped(graph, chosen, indices, places, recipes.listed(depth, DType.s64), *values)


IMPORTERS: dict[str, Importer] = {
    "Compress": _compress,
    "Hardmax": _hardmax,
    "NonMaxSuppression": _suppression,
    "NonZero": _non_zero,
    "OneHot": _one_hot,
    "TopK": _top,
    "Unique": _unique,
}
