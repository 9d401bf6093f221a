"""Give every convolution `alg="direct"`, when the network is asked to."""

from __future__ import annotations

from dataclasses import replace

from pooldnn.graph.ir.kernels import BaseConvolution
from pooldnn.graph.ir.program import Node
from pooldnn.graph.passes.rewriting import Answer, Rewriter, at_every_node


@at_every_node
def forbid_winograd(node: Node, rewriter: Rewriter) -> Answer:
    is_free = isinstance(node.op, BaseConvolution) and node.op.alg != "direct"
    if not (is_free and rewriter.settings.direct):
        return None
    return [replace(node, op=replace(node.op, alg="direct", winograd_unit=None))]
