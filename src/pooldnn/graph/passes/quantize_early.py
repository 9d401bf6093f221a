"""Quantize before a view or a concatenation that nothing else reads, and move integers."""

from __future__ import annotations

from dataclasses import replace

from pooldnn.core.descriptor import Descriptor
from pooldnn.graph.nodes import PRIMITIVE_RANKS, Node, Slice, Value
from pooldnn.graph.passes.quantized import quantizes, rewired
from pooldnn.graph.passes.rewriting import Answer, Sweep, at_every_node


@at_every_node
def quantize_early(node: Node, sweep: Sweep) -> Answer:
    move = sweep.private_producer(node.src)
    if not (move and quantizes(node)) or isinstance(move.op, Descriptor):
        return None
    if len(move.src.shape) not in PRIMITIVE_RANKS:
        return None
    if isinstance(move.op, Slice) and not sweep.private_producer(move.src):
        return None  # each slice would quantize the whole
    parts = {part: Value(part.shape, node.output.dtype) for part in move.inputs}
    moved = replace(move, inputs=tuple(parts[part] for part in move.inputs), output=node.output)
    return [*(rewired(node, *pair) for pair in parts.items()), moved]
