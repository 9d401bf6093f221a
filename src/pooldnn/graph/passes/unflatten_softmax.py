"""Take a softmax before a reshape that only merges its rows, as old ONNX opsets have it do."""

from __future__ import annotations

from dataclasses import replace

from pooldnn.core.layouts import DESCRIBED_RANKS
from pooldnn.graph.ir.moves import Reshape
from pooldnn.graph.ir.program import Node
from pooldnn.graph.ir.rows import Softmax
from pooldnn.graph.passes.rewriting import Answer, NewNodes, Rewriter, at_every_node


@at_every_node
def unflatten_softmax(node: Node, rewriter: Rewriter) -> Answer:
    merge, rank = rewriter.producer(node.src), len(node.src.shape)
    if not (isinstance(node.op, Softmax) and merge and isinstance(merge.op, Reshape)):
        return None
    shape, is_last = merge.src.shape, node.op.axis == rank - 1 and len(node.inputs) == 1
    merges_rows = rank < len(shape) <= DESCRIBED_RANKS[-1] and shape[-1] == node.src.shape[-1]
    if not (is_last and merges_rows):
        return None
    new, op = NewNodes(node.names), replace(node.op, axis=len(shape) - 1)
    y = new.add(op, shape, merge.src, dtype=node.output.dtype)
    return [*new.nodes, replace(merge, inputs=(y,), outputs=node.outputs)]
