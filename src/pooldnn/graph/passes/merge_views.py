"""Make one node of two reshapes or two transposes, and drop a node that moves nothing."""

from __future__ import annotations

from dataclasses import replace

from pooldnn.graph.ir.moves import Broadcast, Concat, Reshape, Slice, Transpose, last_two_swapped
from pooldnn.graph.ir.program import Node
from pooldnn.graph.ir.values import Value
from pooldnn.graph.passes.rewriting import Answer, Rewriter, at_every_node


@at_every_node
def merge_views(node: Node, rewriter: Rewriter) -> Answer:
    if _moves_nothing(node):
        return node.src
    if not (before := rewriter.producer(node.src)):
        return None
    match before.op, node.op:
        case Transpose(), Reshape() if whole := _matrices_merged(before, node, rewriter):
            swap = Transpose(last_two_swapped(len(whole.shape)))
            return [replace(node, op=swap, inputs=(whole,))]
        case Reshape(), Reshape():
            return [replace(node, inputs=before.inputs)]
        case Transpose(first), Transpose(second):
            both = Transpose(tuple(first[axis] for axis in second))
            return [replace(node, op=both, inputs=before.inputs)]
    return None


def _matrices_merged(transpose: Node, split: Node, rewriter: Rewriter) -> Value | None:
    """A tensor whose batch axes were merged only for the transposition of its matrices."""
    merge, shape = rewriter.producer(transpose.src), split.output.shape
    if not (merge and isinstance(merge.op, Reshape)) or len(shape) < 2:
        return None
    is_swap = transpose.op.axes == last_two_swapped(len(transpose.src.shape))
    is_kept = transpose.output.shape[-2:] == shape[-2:]
    is_restored = merge.src.shape == (*shape[:-2], shape[-1], shape[-2])
    return merge.src if is_swap and is_kept and is_restored else None


def _moves_nothing(node: Node) -> bool:
    match node.op:
        case Reshape() | Concat() | Broadcast() | Slice(start=0, step=1):
            return node.output.shape == node.src.shape
        case Transpose(axes):
            return list(axes) == sorted(axes)
    return False
