"""Importing the graphs within a node: its branches, its loop's body, or its definition."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Protocol

from pooldnn.core.errors import Error, InvalidArguments, Unimplemented, printable
from pooldnn.core.symbols import typical
from pooldnn.graph.ir.builder import Builder, NeedsFixedSizes, RunsApart
from pooldnn.graph.ir.recipes import MOST_LISTED, is_listed
from pooldnn.graph.ir.values import Value
from pooldnn.graph.operators import views
from pooldnn.integrations.onnx.evaluator import Evaluator
from pooldnn.integrations.onnx.functions import body_of
from pooldnn.integrations.onnx.importer.call import NeedsElements
from pooldnn.integrations.onnx.inputs import Input
from pooldnn.integrations.onnx.model import Body, Node
from pooldnn.integrations.onnx.protos import name_of
from pooldnn.integrations.onnx.work import Work, unknown_nodes


class Walker(Protocol):
    """What a body needs of the `Walk` that meets it, and of its own."""

    work: Work
    graph: Builder
    caller: str
    constants: dict[str, Any]
    left: list[Node]
    refused: dict[Node, Error]
    waiting: dict[Node, str]
    needs_fixed_sizes: bool

    def value(self, name: str) -> Value: ...
    def as_input(self, name: str) -> Input: ...
    def inner(
        self, work: Work, inputs: dict[str, Value], graph: Builder, caller: str
    ) -> Walker: ...


def imported(
    outer: Walker, node: Node, body: Body, graph: Builder, *arguments: Value
) -> list[Value]:
    """The results of a branch, or of one turn of a loop."""
    if len(arguments) != len(body.inputs):
        raise InvalidArguments(f"its graph takes {len(body.inputs)} inputs, not {len(arguments)}")
    work = replace(outer.work, constants=outer.constants).within(body, node)
    given = {
        own.name: views.with_rank(graph, x, int(own.dims == (1,)))  # a counter may have an axis
        for own, x in zip(body.inputs, arguments, strict=True)
    }
    inputs = {name: given.get(name) or outer.value(name) for name in work.variables}
    inner = outer.inner(work, inputs, graph, outer.caller)
    for part, error in inner.refused.items():
        kind = NeedsFixedSizes if inner.needs_fixed_sizes else type(error)
        raise kind(f"in its graph, {part}: {error}")
    for part, reason in unknown_nodes(inner.left, set(inner.constants)).items():
        raise Unimplemented(f"in its graph, {part}: {reason}")
    for part, reason in inner.waiting.items():
        raise RunsApart(f"in its graph, {part}: {reason}")
    return list(map(inner.value, body.outputs))


def inlined(outer: Walker, node: Node) -> list[Value | None]:
    """The results of the function that ONNX defines a node by."""
    constants = {name: outer.constants[name] for name in node.reads if name in outer.constants}
    body = body_of(node, {name: outer.as_input(name) for name in node.reads}, constants)
    work = Work.of(body, Evaluator(body, outer.work.evaluator.options))
    inputs = {name: outer.value(name) for name in work.variables}
    inner = outer.inner(work, inputs, outer.graph, outer.caller or name_of(node.proto))
    for part, error in inner.refused.items():
        raise type(error)(f"in its definition, {printable(part.operator)}: {error}")
    for reason in inner.waiting.values():
        raise _need_among(inputs.values(), f"in its definition, {reason}")
    return [inner.value(name) if name else None for name in node.outputs]


def _need_among(inputs: Iterable[Value], reason: str) -> Unimplemented:
    """The error for a definition that waits. It blames a small input, of integers if any is."""
    small = [x for x in inputs if not x.is_constant and typical(x.size) <= MOST_LISTED]
    if not small:
        return Unimplemented(reason)
    x = min(small, key=lambda x: x.dtype.is_float)
    return NeedsElements(reason, x, are_sizes=not (x.dtype.is_float or is_listed(x)) and x.size > 0)
