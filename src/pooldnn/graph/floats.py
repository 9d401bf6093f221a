"""Which nodes of a quantized graph stayed in floats, and why."""

from __future__ import annotations

from pooldnn.graph.ir.kernels import KernelOp, Layer
from pooldnn.graph.ir.moves import Concat
from pooldnn.graph.ir.program import Names, Node, Program
from pooldnn.graph.passes.multiply_bytes import byte_weights
from pooldnn.graph.passes.quantized import BYTES


def reasons_for_floats(program: Program) -> dict[Names, str]:
    """Why nodes stay in floats, by their names. Empty for a program with nothing quantized."""
    if not any(map(_is_quantized, program.nodes)):
        return {}
    # A layer's bands are joined under its own names, and its reason is the one to give.
    nodes = sorted(program.nodes, key=lambda node: isinstance(node.op, KernelOp))
    return {node.names: reason for node in nodes if (reason := _reason(node))}


def _is_quantized(node: Node) -> bool:
    if not isinstance(node.op, KernelOp):
        return False
    has_bytes = isinstance(node.op, Layer) and not isinstance(byte_weights(node), str)
    converts = any(term.function.endswith("quantize") for term in node.op.formula.terms)
    return has_bytes or converts or bool(getattr(node.op, "src_quant", None))


def _reason(node: Node) -> str | None:
    if not node.src.dtype.is_float:
        return None
    if isinstance(node.op, Layer):
        weights = byte_weights(node)
        needed = "its input is not dequantized to f32 from bytes with one positive scale"
        return weights if isinstance(weights, str) else needed
    if isinstance(node.op, Concat):
        return "its parts are not bytes of one scale, and its result is not only quantized"
    if isinstance(node.op, KernelOp) and node.output.dtype not in BYTES:
        return "neither its input nor its result is quantized"
    return None
