"""Give every product `precision="fast"`, when the network is asked to."""

from __future__ import annotations

from dataclasses import replace

from pooldnn.core.precision import Precision
from pooldnn.graph.ir.kernels import Windowed
from pooldnn.graph.ir.program import Node
from pooldnn.graph.passes.rewriting import Answer, Rewriter, at_every_node


@at_every_node
def allow_integers(node: Node, rewriter: Rewriter) -> Answer:
    is_full = isinstance(op := node.op, Windowed) and op.multiplies and op.precision == "full"
    if not (is_full and rewriter.settings.fast):
        return None
    return [replace(node, op=replace(op, precision=Precision.fast))]
