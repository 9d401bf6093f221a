"""Give each post-op of an eltwise node its own node, so that later rules see one at a time."""

from __future__ import annotations

from pooldnn.graph.nodes import Node, Value
from pooldnn.graph.passes.arithmetic import eltwise, is_arithmetic
from pooldnn.graph.passes.rewriting import Answer, Sweep, at_every_node


@at_every_node
def split_chains(node: Node, _: Sweep) -> Answer:
    if not is_arithmetic(node) or len(links := node.links) == 1:
        return None
    if not links:
        return node.src
    values = [node.src, *(Value(node.src.shape, node.src.dtype) for _ in links[1:]), node.output]
    return [eltwise(values[i], [link], values[i + 1], node.names) for i, link in enumerate(links)]
