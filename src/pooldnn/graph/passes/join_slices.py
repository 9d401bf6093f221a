"""In a concatenation, take adjacent slices of one value as one, so it can be written in place."""

from __future__ import annotations

from dataclasses import replace

from pooldnn.graph.ir.moves import Concat, Slice
from pooldnn.graph.ir.program import Node
from pooldnn.graph.ir.values import Value, resized
from pooldnn.graph.passes.rewriting import Answer, Rewriter, at_every_node


@at_every_node
def join_slices(node: Node, rewriter: Rewriter) -> Answer:
    if not isinstance(node.op, Concat):
        return None
    parts, new = [node.src], dict[Value, Node]()
    for part in node.inputs[1:]:
        left, right = new.get(parts[-1]) or rewriter.producer(parts[-1]), rewriter.producer(part)
        if left and right and (both := _joined(left, right, node.op.axis)):
            new.pop(parts.pop(), None)
            new[both.output], part = both, both.output
        parts.append(part)
    return [*new.values(), replace(node, inputs=tuple(parts))] if new else None


def _joined(left: Node, right: Node, axis: int) -> Node | None:
    first, second = left.op, right.op
    if not (isinstance(first, Slice) and isinstance(second, Slice)) or left.src != right.src:
        return None
    is_along = first.axis == second.axis == axis and first.step == second.step == 1
    if not is_along or first.start + first.count != second.start:
        return None
    op = replace(first, count=first.count + second.count)
    output = Value(resized(left.src.shape, axis, op.count), left.src.dtype)
    return Node(op, left.inputs, (output,), left.names)
