"""Which nodes of a quantized graph stayed in floats, and why."""

from __future__ import annotations

from pooldnn.core.descriptor import Descriptor
from pooldnn.graph.nodes import Concat, Draft, Node
from pooldnn.graph.passes.multiply_bytes import byte_weights
from pooldnn.graph.passes.quantized import BYTES


def reasons_for_floats(draft: Draft) -> dict[tuple[str, ...], str]:
    """By the nodes' names. A graph with nothing quantized in it needs no reasons."""
    if not any(map(_is_quantized, draft.nodes)):
        return {}
    # A layer's bands are joined under its own names, and its reason is the one to give.
    nodes = sorted(draft.nodes, key=lambda node: isinstance(node.op, Descriptor))
    return {node.names: reason for node in nodes if (reason := _reason(node))}


def _is_quantized(node: Node) -> bool:
    if not isinstance(node.op, Descriptor):
        return False
    attr = node.desc.attr
    has_bytes = node.weights is not None and not isinstance(byte_weights(node), str)
    return bool(has_bytes or attr.src_quant or attr.dst_quant)


def _reason(node: Node) -> str | None:
    if not node.src.dtype.is_float:
        return None
    if node.weights is not None:
        weights = byte_weights(node)
        needed = "its input is not dequantized to f32 from bytes with one positive scale"
        return weights if isinstance(weights, str) else needed
    if isinstance(node.op, Concat):
        return "its parts are not bytes of one scale, and its result is not only quantized"
    if isinstance(node.op, Descriptor) and node.output.dtype not in BYTES:
        return "neither its input nor its result is quantized"
    return None
