"""Move bytes and dequantize after, where a node only moves or picks elements of one scale."""

from __future__ import annotations

from dataclasses import replace

from pooldnn.core.descriptor import Descriptor
from pooldnn.core.dtypes import DType
from pooldnn.graph.nodes import PRIMITIVE_RANKS, Node, Value
from pooldnn.graph.passes.quantized import dequantizes, picks, rewired, src_quant
from pooldnn.graph.passes.rewriting import Answer, Sweep, at_every_node


@at_every_node
def dequantize_late(node: Node, sweep: Sweep) -> Answer:
    sources = [each for each in map(sweep.producer, node.inputs) if each and dequantizes(each)]
    if len(sources) < len(node.inputs) or not _computes_nothing(node):
        return None
    first = sources[0]
    if any((s.src.dtype, src_quant(s)) != (first.src.dtype, src_quant(first)) for s in sources):
        return None
    moved = Value(node.output.shape, first.src.dtype)
    if isinstance(node.op, Descriptor):
        before = [rewired(node, first.src, moved, src_quant=src_quant(first))]
    else:
        before = [replace(node, inputs=tuple(each.src for each in sources), output=moved)]
    return [*before, rewired(first, moved, node.output)]


def _computes_nothing(node: Node) -> bool:
    if not isinstance(node.op, Descriptor):
        return len(node.output.shape) in PRIMITIVE_RANKS
    return picks(node) and node.output.dtype == DType.f32
