"""Compute a node whose inputs are all constant, while the results stay within a budget."""

from __future__ import annotations

from pooldnn.core.errors import blaming
from pooldnn.graph.ir.control import Control
from pooldnn.graph.ir.program import Node, Program, has_open_size
from pooldnn.graph.ir.values import Value
from pooldnn.graph.passes.rewriting import Answer, Rewriter, Settings

# What is left runs as steps, whose memory is counted against the limit before it is allocated.
_BUDGET_BYTES = 64 << 20


def fold_constants(program: Program, settings: Settings) -> Program:
    budget = _BUDGET_BYTES

    def fold(node: Node, _: Rewriter) -> Answer:
        nonlocal budget
        if isinstance(node.op, Control) or not all(value.is_constant for value in node.inputs):
            return None
        if has_open_size(node.op, node.output.shape):
            return None
        if (cost := max(value.nbytes for value in (node.output, *node.inputs))) > budget:
            return None
        budget -= cost
        with blaming(node.names):
            return Value.of(*node.op.compute(*(value.constant for value in node.inputs)))

    return Rewriter(program, settings).apply(fold)
