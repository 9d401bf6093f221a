"""Note the 16-bit float that holds all of a product's f32 weights exactly, if one does.

Many models were trained in one. Stored in it, they take half the memory and half the time to read.
"""

from __future__ import annotations

from dataclasses import replace

from pooldnn.core.dtypes import DType
from pooldnn.core.mapped import let_go
from pooldnn.core.numerics import narrowest_float
from pooldnn.graph.ir.kernels import is_plain_product
from pooldnn.graph.ir.program import Node
from pooldnn.graph.passes.rewriting import Answer, Rewriter, at_every_node


@at_every_node
def narrow_weights(node: Node, rewriter: Rewriter) -> Answer:
    if not is_plain_product(node) or node.op.weights_fit or rewriter.settings.chains:
        return None
    if (weights := node.inputs[-2]).dtype != DType.f32:
        return None
    dtype = narrowest_float(weights.constant)
    let_go([weights.constant])
    return None if dtype == DType.f32 else [replace(node, op=replace(node.op, weights_fit=dtype))]
