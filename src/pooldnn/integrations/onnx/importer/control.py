"""Branches and loops."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from pooldnn.core.dtypes import Array, DType
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.graph.ir import recipes
from pooldnn.graph.ir.builder import Builder, RunsApart
from pooldnn.graph.ir.values import Value, resized
from pooldnn.graph.operators import control, indexing, views
from pooldnn.integrations.onnx.control_flow import Join, scan_ways
from pooldnn.integrations.onnx.importer.call import Call, Importer, InNumPy


def _if(call: Call) -> Sequence[Value]:
    flag = control.scalar(call.graph, call.data, DType.boolean, "condition")
    first, second = call.bodies["then_branch"], call.bodies["else_branch"]
    if flag.is_constant or recipes.is_listed(flag):
        return (first if recipes.elements_of(flag).item() else second)(call.graph)
    return control.branch(call.graph, flag, first, second)


def _loop(call: Call) -> Sequence[Value] | InNumPy:
    graph, given = call.graph, {index: call.value(index) for index in range(2, len(call.inputs))}
    varying = [index for index in given if index not in call.invariants]
    states = [given[index] for index in varying]

    def every(own: Sequence[Value]) -> list[Value]:
        return list((given | dict(zip(varying, own, strict=True))).values())

    most = control.scalar(graph, call.value(0), DType.s64, "count") if call.has(0) else None
    flag = control.scalar(graph, call.value(1), DType.boolean, "condition") if call.has(1) else None

    def body(inner: Builder, number: Value, own: Sequence[Value]) -> control.Turn:
        again, *results = call.bodies["body"](inner, number, control.TRUE, *every(own))
        again = control.scalar(inner, again, DType.boolean, "body's condition")
        return control.Turn(again, [results[index - 2] for index in varying], results[len(given) :])

    try:
        lasts, stacks, turns = control.loop(
            graph, body, states, flag or control.TRUE, most, length=lambda: call.sizes(0)[0]
        )
    except InvalidArguments:  # it may take no turn
        if most and most.is_constant and most.constant > 0 and (not flag or control.is_true(flag)):
            raise
        raise RunsApart("its body does not take these sizes") from None
    lasts = every(lasts)
    joins = [Join.of(call.attributes, n) for n in reversed(range(len(stacks)))]
    if not (stacks and turns):
        return [*lasts, *map(partial(_joined, graph), stacks, joins)]
    if any(join != Join() for join in joins):
        raise control.Uncounted("the number of its turns depends on data")

    def cut(count: Array, *results: Array) -> list[Array]:
        return [*results[: len(lasts)], *(y[:count].copy() for y in results[len(lasts) :])]

    types: list[Any] = [(y.shape, y.dtype) for y in lasts]
    types += [((None, *y.shape[1:]), y.dtype) for y in stacks]
    reason = "the length of its results depends on data"
    return InNumPy(reason, cut, [turns, *lasts, *stacks], types)


def _joined(graph: Builder, stack: Value, join: Join) -> Value:
    if join.is_new:
        return views.move_axis(graph, stack, 0, views.axis_of(stack, join.axis))
    (turns, *row), axis = stack.shape, views.axis_of(Value(stack.shape[1:], stack.dtype), join.axis)
    shape = resized(tuple(row), axis, turns * row[axis])
    return views.reshape(graph, views.move_axis(graph, stack, 0, axis), shape)


def _scan(call: Call) -> Sequence[Value]:
    graph, inputs = call.graph, list(map(call.value, range(len(call.inputs))))
    if not 0 <= (kept := len(inputs) - call.required("num_scan_inputs")) < len(inputs):
        raise invalid("num_scan_inputs", len(inputs) - kept, f"it has {len(inputs)} inputs")

    scanned = [
        views.sliced(graph, views.move_axis(graph, x, axis, 0), 0, None, None, step)
        for x, axis, step in scan_ways(call.attributes, "input", inputs[kept:])
    ]
    if any(x.shape[0] != scanned[0].shape[0] for x in scanned):
        raise InvalidArguments(f"it scans unequal lengths: {[x.shape[0] for x in scanned]}")

    def body(inner: Builder, number: Value, own: Sequence[Value]) -> control.Turn:
        rows = (indexing.take(inner, x, number, 0) for x in scanned)
        results = call.bodies["body"](inner, *own, *rows)
        return control.Turn(control.TRUE, results[:kept], results[kept:])

    lasts, rows, _ = control.counted_loop(graph, body, inputs[:kept], scanned[0].shape[0])
    stacks = (
        views.move_axis(graph, views.sliced(graph, y, 0, None, None, step), 0, axis)
        for y, axis, step in scan_ways(call.attributes, "output", rows)
    )
    return [*lasts, *stacks]


IMPORTERS: dict[str, Importer] = {"If": _if, "Loop": _loop, "Scan": _scan}
