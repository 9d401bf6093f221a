"""Keep the values between a model's nodes in f32, where it declares 16-bit floats.

The other rules then see what they see in an f32 model. Inputs, outputs, tables and explicit casts
stay narrow, and so does what is joined to them. `narrow_weights` stores the weights narrow again.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from pooldnn.core.dtypes import DType
from pooldnn.core.formula import Argument, Formula
from pooldnn.graph.ir.kernels import KernelOp, Layer, Map, operands_of
from pooldnn.graph.ir.moves import Move
from pooldnn.graph.ir.products import Gather
from pooldnn.graph.ir.program import Node, Program
from pooldnn.graph.ir.values import Value
from pooldnn.graph.passes.drop_dead import drop_dead
from pooldnn.graph.passes.rewriting import Settings

_HALVES = DType.f16, DType.bf16


def widen_halves(program: Program, settings: Settings) -> Program:
    if not settings.wide or not any(node.output.dtype in _HALVES for node in program.nodes):
        return program
    widening = _Widening()
    for node in program.nodes:
        widening.add(node)
    outputs = {name: widening.equals.get(y, y) for name, y in program.outputs.items()}
    return drop_dead(Program(program.inputs, widening.nodes, outputs), settings)


class _Widening:
    """The nodes so far. A value that gains an f32 form is still made, by a cast, if needed."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.equals: dict[Value, Value] = {}  # the results of casts that now change nothing
        self._wide: dict[Value, Value] = {}
        self._constants: dict[Hashable, Value] = {}

    def add(self, node: Node) -> None:
        node = replace(node, inputs=tuple(self.equals.get(x, x) for x in node.inputs))
        is_kernel = isinstance(node.op, KernelOp) and not isinstance(node.op, Gather)
        new = self._kernel(node) if is_kernel else self._move(node)
        if new.op == Map(formula=Argument(0, DType.f32)) and new.output.dtype == DType.f32:
            self.equals[node.output] = new.src
            return
        self.nodes.append(new)
        if new.output is not node.output:
            self._wide[node.output] = new.output
            narrowing = Map(formula=Argument(0, DType.f32).cast(node.output.dtype))
            self.nodes.append(Node(narrowing, new.outputs, node.outputs, node.names))

    def _kernel(self, node: Node) -> Node:
        op, inputs, is_map = node.op, list(node.inputs), isinstance(node.op, Map)
        read = range(len(inputs)) if is_map else range(1, 1 + len(operands_of(node)))
        others = range(len(inputs) - op.weight_count)[::-1][: len(op.other_tensors)]
        # A prologue may name the dtypes of src and of its own inputs.
        takes_src = op.prologue is None or bool(op.other_tensors)
        for index in *read, *others, *[0] * takes_src:
            inputs[index] = self._wide.get(inputs[index], inputs[index])
        if isinstance(op, Layer) and inputs[0] is not node.src:
            inputs[-2:] = map(self._constant, inputs[-2:])
        formula = _reading(op.formula, {i for i in read if inputs[i] is not node.inputs[i]})
        is_explicit = is_map and op.formula.is_loading
        if formula.function != "cast" or formula.dtype not in _HALVES or is_explicit:
            return replace(node, op=replace(op, formula=formula), inputs=tuple(inputs))
        return _made_wide(node, inputs, formula=formula.operands[0].cast(DType.f32))

    def _move(self, node: Node) -> Node:
        is_gather = isinstance(node.op, Gather)
        moved = node.inputs[:1] if is_gather else node.inputs
        varying = [x for x in moved if not x.is_constant]
        if not (isinstance(node.op, Move | Gather) and varying and self._wide.keys() >= {*varying}):
            return node
        inputs = [self._wide.get(x) or self._constant(x) for x in moved]
        fields = {"formula": Argument(0, DType.f32)} if is_gather else {}
        return _made_wide(node, [*inputs, *node.inputs[len(moved) :]], **fields)

    def _constant(self, x: Value) -> Value:
        """A constant in f32. Layers that shared weights still do."""
        if (key := (x.identity, x.shape)) not in self._constants:
            self._constants[key] = Value.of(x.constant.astype(np.float32))
        return self._constants[key]


def _made_wide(node: Node, inputs: list[Value], **fields: Formula) -> Node:
    result = Value(node.output.shape, DType.f32)
    return Node(replace(node.op, **fields), tuple(inputs), (result,), node.names)


def _reading(formula: Formula, widened: set[int]) -> Formula:
    """The formula with f32 for these arguments. Only a use that does not widen one rounds it."""
    rounded = {
        Argument(each.index, DType.f32).cast(each.dtype): each
        for each in formula.arguments
        if each.index in widened
    }

    def unrounded(term: Formula) -> Formula | None:
        is_widening = term.function == "cast" and term.dtype.is_float and term.dtype.size > 2
        if is_widening and term.operands[0] in rounded:
            return term.operands[0].operands[0].cast(term.dtype)
        return None

    return formula.with_arguments({x.index: y for y, x in rounded.items()}).rewritten(unrounded)
