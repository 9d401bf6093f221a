"""Tell an eltwise step on bytes that its operands are all its src, so that it can be a table.

Swish is such a step when its gate is quantized too.
"""

from __future__ import annotations

from dataclasses import replace

from pooldnn.eltwise.desc import EltwiseDesc
from pooldnn.eltwise.table import OwnOperands
from pooldnn.graph.nodes import Node
from pooldnn.graph.passes.quantized import BYTES
from pooldnn.graph.passes.rewriting import Answer, Sweep, at_every_node


@at_every_node
def mark_own_operands(node: Node, _: Sweep) -> Answer:
    if not isinstance(node.op, EltwiseDesc) or isinstance(node.op.attr, OwnOperands):
        return None
    if set(node.inputs[1:]) != {node.src} or node.src.dtype not in BYTES:
        return None
    attr = OwnOperands(**dict(node.op.attr))
    return [replace(node, op=node.op.model_copy(update={"attr": attr}))]
