"""Give every convolution `alg="direct"`, when the network is asked to."""

from __future__ import annotations

from dataclasses import replace

from pooldnn.graph.ir.kernels import BaseConvolution
from pooldnn.graph.ir.program import Node
from pooldnn.graph.passes.rewriting import Answer, Sweep, at_every_node


@at_every_node
def forbid_winograd(node: Node, _: Sweep) -> Answer:
    if not isinstance(node.op, BaseConvolution) or node.op.alg == "direct":
        return None
    return [replace(node, op=replace(node.op, alg="direct", winograd_unit=None))]
