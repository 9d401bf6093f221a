"""Drop a node that repeats an earlier one, as when each layer works out the same mask."""

from __future__ import annotations

from collections.abc import Hashable

from pooldnn.graph.ir.program import Node, Program
from pooldnn.graph.ir.values import Value
from pooldnn.graph.passes.rewriting import Answer, Rewriter, Settings


def merge_equal(program: Program, settings: Settings) -> Program:
    earlier: dict[Hashable, Value] = {}

    def merge(node: Node, rewriter: Rewriter) -> Answer:
        key = node.op, *((x.identity, x.shape) if x.is_constant else x for x in node.inputs)
        if (found := earlier.get(key)) and rewriter.producer(found):
            return found
        earlier[key] = node.output
        return None

    return Rewriter(program, settings).apply(merge)
