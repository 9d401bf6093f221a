"""Operators that pick elements by indices or by position."""

from __future__ import annotations

import numpy as np

from pooldnn.graph.ir import sizes
from pooldnn.graph.ir.values import Value
from pooldnn.graph.operators import indexing, rearranging, views
from pooldnn.integrations.onnx.importer.call import Call, Importer


def _gather(call: Call) -> Value:
    x, indices = call.data, call.value(1)
    axis = views.axis_of(x, call.get("axis", 0))
    if not (indices.is_constant or sizes.is_listed(indices)):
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


IMPORTERS: dict[str, Importer] = {
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "Trilu": _trilu,
}
