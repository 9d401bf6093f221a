"""Make one node of two reshapes or two transposes, and drop a node that moves nothing."""

from __future__ import annotations

from dataclasses import replace

from pooldnn.graph.ir.moves import Broadcast, Concat, Reshape, Slice, Transpose
from pooldnn.graph.ir.program import Node
from pooldnn.graph.passes.rewriting import Answer, Rewriter, at_every_node


@at_every_node
def merge_views(node: Node, rewriter: Rewriter) -> Answer:
    if _moves_nothing(node):
        return node.src
    if not (before := rewriter.producer(node.src)):
        return None
    match before.op, node.op:
        case Reshape(), Reshape():
            return [replace(node, inputs=before.inputs)]
        case Transpose(first), Transpose(second):
            both = Transpose(tuple(first[axis] for axis in second))
            return [replace(node, op=both, inputs=before.inputs)]
    return None


def _moves_nothing(node: Node) -> bool:
    match node.op:
        case Reshape() | Concat() | Broadcast() | Slice(start=0, step=1):
            return node.output.shape == node.src.shape
        case Transpose(axes):
            return list(axes) == sorted(axes)
    return False
