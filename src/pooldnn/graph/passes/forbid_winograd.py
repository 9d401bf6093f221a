"""Give every convolution `alg="direct"`, when the network is asked to."""

from __future__ import annotations

from dataclasses import replace

from pooldnn.convolution.desc import BaseConvolutionDesc
from pooldnn.graph.nodes import Node
from pooldnn.graph.passes.rewriting import Answer, Sweep, at_every_node


@at_every_node
def forbid_winograd(node: Node, _: Sweep) -> Answer:
    if not isinstance(node.op, BaseConvolutionDesc) or node.op.alg == "direct":
        return None
    return [replace(node, op=node.op.model_copy(update={"alg": "direct", "winograd_unit": None}))]
