"""Let a primitive read the bytes that its src or an operand was dequantized from.

A layer's src needs weights to match, which is `multiply_bytes`' rule.
"""

from __future__ import annotations

from pooldnn.core.descriptor import Descriptor
from pooldnn.graph.nodes import Link, Node, Value
from pooldnn.graph.passes.quantized import dequantizes, dst_quant, rewired, src_quant
from pooldnn.graph.passes.rewriting import Answer, Sweep, at_every_node


@at_every_node
def read_bytes(node: Node, sweep: Sweep) -> Answer:
    def source(value: Value | None) -> Node | None:
        producer = value and sweep.producer(value)
        return producer if producer and dequantizes(producer) else None

    def read(link: Link) -> Link:
        if not (found := source(link.operand)):
            return link
        fields = {"operand": found.src.desc, "quant": src_quant(found)}
        return Link(link.op.model_copy(update=fields), found.src)

    if not isinstance(node.op, Descriptor):
        return None
    if node.weights is None and (found := source(node.src)):
        kept = None if node.output.dtype.is_float else dst_quant(node)
        return [rewired(node, found.src, node.output, src_quant=src_quant(found), dst_quant=kept)]
    if any(map(source, node.inputs[1:])):
        return [rewired(node, node.src, node.output, list(map(read, node.links)))]
    return None
