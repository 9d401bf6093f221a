"""Drop a conversion of bytes to the dtype, the scale and the zero point that they have."""

from __future__ import annotations

from pooldnn.graph.nodes import Node
from pooldnn.graph.passes.quantized import BYTES, dst_quant, is_conversion, src_quant
from pooldnn.graph.passes.rewriting import Answer, Sweep, at_every_node


@at_every_node
def drop_requantization(node: Node, _: Sweep) -> Answer:
    keeps_dtype = is_conversion(node) and node.src.dtype == node.output.dtype in BYTES
    return node.src if keeps_dtype and src_quant(node) == dst_quant(node) else None
