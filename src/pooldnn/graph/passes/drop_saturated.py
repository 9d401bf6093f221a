"""Drop a last relu or clip that cuts off only what storing bytes does anyway."""

from __future__ import annotations

import math

from pooldnn.core.descriptor import Descriptor
from pooldnn.graph.nodes import Node
from pooldnn.graph.passes.quantized import BYTES, dst_quant, scale_of, steps_of
from pooldnn.graph.passes.rewriting import Answer, Sweep, at_every_node

_SLACK = 0.25  # of a unit; a bound that near to the last step rounds to it


@at_every_node
def drop_saturated(node: Node, _: Sweep) -> Answer:
    if not (isinstance(node.op, Descriptor) and node.output.dtype in BYTES and node.links):
        return None
    *others, (op, _operand) = node.links
    is_relu = op.kind == "relu" and not op.alpha
    if not (is_relu or op.kind == "clip") or node.desc.attr.rounding == "floor":
        return None
    quant = dst_quant(node)
    low, high = (0, math.inf) if is_relu else (op.alpha, op.beta)
    least, most = steps_of(quant, node.output.dtype)
    if low / scale_of(quant) <= least + _SLACK and high / scale_of(quant) >= most - _SLACK:
        return [node.with_links(others)]
    return None
