"""Drop a map that gives back its input, such as one that stores bytes at their own scale."""

from __future__ import annotations

from pooldnn.core.formula import Argument
from pooldnn.graph.ir.kernels import Map
from pooldnn.graph.ir.program import Node
from pooldnn.graph.passes.quantized import stored_bytes
from pooldnn.graph.passes.rewriting import Answer, Rewriter, at_every_node


@at_every_node
def drop_requantization(node: Node, _: Rewriter) -> Answer:
    if not isinstance(node.op, Map) or len(node.inputs) > 1:
        return None
    x = Argument(0, node.output.dtype)
    if stored := stored_bytes(node):
        real, scale, zero_point, rounding = stored
        is_undone = real == x.dequantized(real.dtype, scale, zero_point) and rounding != "floor"
        return node.src if is_undone else None
    return node.src if node.op.formula == x else None
