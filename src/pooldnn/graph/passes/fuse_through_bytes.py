"""Move an eltwise node into the output stage of a primitive whose bytes only it reads.

Those bytes are never stored, but they are still rounded and saturated: left out, that would be
within one unit, yet change a network's top class where it is close. A costly activation stays
apart, since it is quicker as a table.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from pooldnn import post_op
from pooldnn.core.attributes import MAX_POST_OPS, PostOp, Quantization
from pooldnn.core.descriptor import Descriptor, stage_of
from pooldnn.core.dtypes import DType
from pooldnn.core.post_ops import MIRRORED
from pooldnn.eltwise.desc import EltwiseDesc
from pooldnn.eltwise.table import has_table, is_costly
from pooldnn.graph.nodes import Link, Node, Value
from pooldnn.graph.passes.quantized import (
    BYTES,
    dst_quant,
    picks,
    rewired,
    scale_of,
    src_quant,
    steps_of,
)
from pooldnn.graph.passes.rewriting import Answer, Sweep, at_every_node


@at_every_node
def fuse_through_bytes(node: Node, sweep: Sweep) -> Answer:
    if not isinstance(node.op, EltwiseDesc) or node.output.dtype not in (*BYTES, DType.f32):
        return None
    options = [
        (host, [*host.links, *_round_trip(host), *links])
        for src, quant, links in _readings(node)
        if (host := sweep.private_producer(src)) and _stores(host, quant)
        if isinstance(host.op, EltwiseDesc) or not (has_table(node.op) and is_costly(node.op))
    ]
    if not (options := [option for option in options if len(option[1]) <= MAX_POST_OPS]):
        return None
    host, links = max(options, key=lambda option: sweep.position(option[0]))
    quant = None if node.output.dtype.is_float else dst_quant(node)
    attr = {"dst_quant": quant, "rounding": node.desc.attr.rounding}
    fused = rewired(host, host.src, node.output, links, **attr)
    return [replace(fused, names=host.names + node.names)]


def _stores(host: Node, quant: Quantization) -> bool:
    # A quantization of floats must divide, where `_round_trip` multiplies.
    if not isinstance(host.op, Descriptor) or not {host.src.dtype, host.output.dtype} <= {*BYTES}:
        return False
    stage = stage_of(host.op)
    is_plain = stage.real == DType.f32 and stage.rounding == "half_even"
    return is_plain and stage.arithmetic != "fixed_point" and dst_quant(host) == quant


def _readings(node: Node) -> Iterator[tuple[Value, Quantization, list[Link]]]:
    """The node as post-ops on its src, and as post-ops on its first operand."""
    links = node.links
    yield node.src, src_quant(node), links
    if not links or links[0].op.kind not in MIRRORED:
        return
    op, other = links[0]
    if other and op.quant and other.shape == node.src.shape:
        mirrored = PostOp(
            kind=MIRRORED[op.kind], operand=node.src.desc, quant=node.desc.attr.src_quant
        )
        yield other, op.quant, [Link(mirrored, node.src), *links[1:]]


def _round_trip(host: Node) -> list[Link]:
    """What storing the host's result and reading it again does to it."""
    quant, dtype = dst_quant(host), host.output.dtype
    if picks(host) and (host.src.dtype, src_quant(host)) == (dtype, quant):
        return []
    scale, (low, high) = scale_of(quant), steps_of(quant, dtype)
    in_units = post_op.linear(1 / scale, 0), post_op.clip(low, high), post_op.round()
    return list(map(Link, (*in_units, post_op.linear(scale, 0))))
