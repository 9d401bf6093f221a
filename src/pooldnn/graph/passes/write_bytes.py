"""Let a primitive quantize its own result, if nothing else reads the floats."""

from __future__ import annotations

from dataclasses import replace

from pooldnn.graph.nodes import Node
from pooldnn.graph.passes.arithmetic import ends_unrounded
from pooldnn.graph.passes.quantized import dst_quant, quantizes, rewired
from pooldnn.graph.passes.rewriting import Answer, Sweep, at_every_node


@at_every_node
def write_bytes(node: Node, sweep: Sweep) -> Answer:
    host = sweep.private_producer(node.src)
    if not (host and quantizes(node) and ends_unrounded(host)):
        return None
    attr = {"dst_quant": dst_quant(node), "rounding": node.desc.attr.rounding}
    return [replace(rewired(host, host.src, node.output, **attr), names=host.names + node.names)]
