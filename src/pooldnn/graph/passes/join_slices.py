"""In a concatenation, take adjacent slices of one value as one, so it can be written in place."""

from __future__ import annotations

from dataclasses import replace

from pooldnn.graph.nodes import Concat, Node, Slice, Value, resized
from pooldnn.graph.passes.rewriting import Answer, Sweep, at_every_node


@at_every_node
def join_slices(node: Node, sweep: Sweep) -> Answer:
    if not isinstance(node.op, Concat):
        return None
    parts, new = [node.src], dict[Value, Node]()
    for part in node.inputs[1:]:
        left, right = new.get(parts[-1]) or sweep.producer(parts[-1]), sweep.producer(part)
        if left and right and (both := _joined(left, right, node.op.axis)):
            new.pop(parts.pop(), None)
            new[both.output], part = both, both.output
        parts.append(part)
    return [*new.values(), replace(node, inputs=tuple(parts))] if new else None


def _joined(left: Node, right: Node, axis: int) -> Node | None:
    if not (isinstance(left.op, Slice) and isinstance(right.op, Slice)) or left.src != right.src:
        return None
    first, second = left.op.indices, right.op.indices
    is_along = left.op.axis == right.op.axis == axis and first.step == second.step == 1
    if not (is_along and first and second and first.stop == second.start):
        return None
    indices = range(first.start, second.stop)
    output = Value(resized(left.src.shape, axis, len(indices)), left.src.dtype)
    return replace(left, op=Slice(axis, indices), output=output)
