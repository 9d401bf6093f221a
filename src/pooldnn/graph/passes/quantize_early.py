"""Quantize before a view, a padding or a concatenation that nothing else reads."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pooldnn.core.dtypes import DType
from pooldnn.graph.ir.kernels import Map
from pooldnn.graph.ir.moves import Move, Pad, Slice
from pooldnn.graph.ir.program import Node
from pooldnn.graph.ir.values import Value
from pooldnn.graph.passes.quantized import between
from pooldnn.graph.passes.rewriting import Answer, Rewriter, at_every_node


@at_every_node
def quantize_early(node: Node, rewriter: Rewriter) -> Answer:
    is_quantization = isinstance(node.op, Map) and node.op.formula.function == "quantize"
    if not is_quantization or len(node.inputs) > 1 or node.src.dtype != DType.f32:
        return None
    if not (move := rewriter.private_producer(node.src)) or not isinstance(op := move.op, Move):
        return None
    if isinstance(op, Slice) and not rewriter.private_producer(move.src):
        return None  # each slice would quantize the whole
    if isinstance(op, Pad):
        op = replace(op, fill=node.op.compute(np.float32(op.fill))[0].item())
    parts = {part: Value(part.shape, node.output.dtype) for part in move.inputs}
    moved = Node(op, tuple(parts[part] for part in move.inputs), node.outputs, move.names)
    return [*(between(node, *pair) for pair in parts.items()), moved]
