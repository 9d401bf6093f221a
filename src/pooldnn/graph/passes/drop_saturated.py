"""Drop a last relu or clip that cuts off only what storing bytes does anyway."""

from __future__ import annotations

import math

from pooldnn.core.formula import Apply
from pooldnn.graph.ir.kernels import with_formula
from pooldnn.graph.ir.program import Node
from pooldnn.graph.passes.quantized import integer_range, stored_bytes
from pooldnn.graph.passes.rewriting import Answer, Rewriter, at_every_node

_SLACK = 0.25  # of a unit; a bound that near to the last step rounds to it


@at_every_node
def drop_saturated(node: Node, _: Rewriter) -> Answer:
    if not (stored := stored_bytes(node)):
        return None
    last, scale, zero_point, rounding = stored
    if not isinstance(last, Apply) or rounding == "floor":
        return None
    is_relu = last.function == "relu" and not last.parameters[0]
    if not (is_relu or last.function == "clip"):
        return None
    low, high = (0, math.inf) if is_relu else last.parameters
    least, most = integer_range(node.output.dtype, zero_point)
    if low / scale > least + _SLACK or high / scale < most - _SLACK:
        return None
    return [with_formula(node, last.operands[0].quantized(node.output.dtype, *stored[1:]))]
