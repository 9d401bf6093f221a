"""Spell out a padding that no kernel took over, as a concatenation of views."""

from __future__ import annotations

import numpy as np

from pooldnn.core.symbols import same
from pooldnn.graph.ir.moves import Broadcast, Concat, Pad, Slice
from pooldnn.graph.ir.program import Node
from pooldnn.graph.ir.values import Value, resized
from pooldnn.graph.passes.rewriting import Answer, NewNodes, Rewriter, at_every_node


@at_every_node
def spell_padding(node: Node, _: Rewriter) -> Answer:
    if not isinstance(pad := node.op, Pad):
        return None
    x, axis, new = node.src, pad.axis, NewNodes(node.names)
    size = x.shape[axis]

    def view(op: Slice | Broadcast, src: Value, count: int) -> Value:
        return new.add(op, resized(x.shape, axis, count), src)

    def border(count: int, is_first: bool) -> Value:
        if pad.mode == "reflect":
            return view(Slice(axis, count if is_first else size - 2, count, -1), x, count)
        if pad.mode == "wrap":
            return view(Slice(axis, size - count if is_first else 0, count), x, count)
        one = Value.of(np.full((1,) * len(x.shape), pad.fill, x.dtype.numpy))
        if pad.mode == "edge":
            one = view(Slice(axis, 0 if is_first else size - 1, 1), x, 1)
        return view(Broadcast(resized(x.shape, axis, count)), one, count)

    ends = (pad.before, True), (pad.after, False)
    first, last = ([] if same(count, 0) else [border(count, is_first)] for count, is_first in ends)
    return [*new.nodes, Node(Concat(axis), (*first, x, *last), node.outputs, node.names)]
