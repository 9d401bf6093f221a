"""Move an eltwise node into the output stage of a primitive whose result only it reads.

That primitive may be eltwise too, which joins a chain. Of the two sides of a sum or a product, the
later one takes it, so that neither has to wait.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from pooldnn.core.attributes import MAX_POST_OPS
from pooldnn.core.post_ops import MIRRORED
from pooldnn.graph.nodes import Link, Node, Value
from pooldnn.graph.passes.arithmetic import binary, ends_unrounded, is_arithmetic
from pooldnn.graph.passes.rewriting import Answer, Sweep, at_every_node


@at_every_node
def fuse_eltwise(node: Node, sweep: Sweep) -> Answer:
    if not is_arithmetic(node):
        return None
    options = [
        (host, host.links + links)
        for src, links in _readings(node)
        if (host := sweep.private_producer(src)) and ends_unrounded(host)
        if len(host.links) + len(links) <= MAX_POST_OPS
    ]
    if not options:
        return None
    host, links = max(options, key=lambda option: sweep.position(option[0]))
    return [replace(host.with_links(links), output=node.output, names=host.names + node.names)]


def _readings(node: Node) -> Iterator[tuple[Value, list[Link]]]:
    """The node as post-ops on its src, and as post-ops on its first operand."""
    links = node.links
    yield node.src, links
    if not links or links[0].op.kind not in MIRRORED:
        return
    op, other = links[0]
    if other and (other.shape, other.dtype) == (node.src.shape, node.src.dtype):
        yield other, [binary(MIRRORED[op.kind], node.src), *links[1:]]
