"""Move bytes and dequantize after, where a node only moves or picks elements of one scale."""

from __future__ import annotations

from dataclasses import replace

from pooldnn.core.dtypes import DType
from pooldnn.graph.ir.moves import Move, Pad
from pooldnn.graph.ir.program import Node
from pooldnn.graph.ir.values import Value
from pooldnn.graph.passes.quantized import between, dequantization, picks
from pooldnn.graph.passes.rewriting import Answer, Rewriter, at_every_node


@at_every_node
def dequantize_late(node: Node, rewriter: Rewriter) -> Answer:
    if not (first := rewriter.producer(node.src)) or not (quant := dequantization(first)):
        return None
    sources = [each for each in map(rewriter.producer, node.inputs) if each]
    is_alike = all((s.src.dtype, dequantization(s)) == (first.src.dtype, quant) for s in sources)
    if len(sources) < len(node.inputs) or not is_alike:
        return None
    moved = Value(node.output.shape, first.src.dtype)
    if picks(node) and node.output.dtype == DType.f32:
        stored = node.op.formula.quantized(moved.dtype, quant.scale, quant.zero_point, "half_even")
        before = between(node, first.src, moved, src_quant=quant, formula=stored)
    elif isinstance(node.op, Move) and not getattr(node.op, "fill", 0):
        op = replace(node.op, fill=quant.zero_point) if isinstance(node.op, Pad) else node.op  # type: ignore[arg-type]
        before = Node(op, tuple(each.src for each in sources), (moved,), node.names)
    else:
        return None
    return [before, between(first, moved, node.output)]
