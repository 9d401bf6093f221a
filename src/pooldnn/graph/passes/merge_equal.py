"""Drop a node that repeats an earlier one, as when each layer works out the same mask."""

from __future__ import annotations

import math
from collections.abc import Hashable

from pooldnn.graph.ir.moves import Pad
from pooldnn.graph.ir.program import Node, Program
from pooldnn.graph.ir.values import Value
from pooldnn.graph.passes.rewriting import Answer, Rewriter, Settings


def merge_equal(program: Program, settings: Settings) -> Program:
    earlier: dict[Hashable, Value] = {}

    def merge(node: Node, rewriter: Rewriter) -> Answer:
        sign = isinstance(node.op, Pad) and math.copysign(1, node.op.fill)  # -0.0 equals 0.0
        key = node.op, sign, *((x.identity, x.shape) if x.is_constant else x for x in node.inputs)
        if (found := earlier.get(key)) and rewriter.producer(found):
            return found
        earlier[key] = node.output
        return None

    return Rewriter(program, settings).apply(merge)
