"""Fuse a map into a kernel whose bytes only it reads.

Those bytes are never stored, but they are still rounded and saturated: left out, that would be
within one unit, yet change a network's top class where it is close. A costly activation stays
apart, since it is quicker as a table.
"""

from __future__ import annotations

from pooldnn.core.attributes import Quantization
from pooldnn.core.dtypes import DType
from pooldnn.core.formula import Argument, Formula
from pooldnn.eltwise.table import is_costly
from pooldnn.graph.ir.kernels import Map
from pooldnn.graph.ir.program import Node
from pooldnn.graph.passes.fuse_maps import fused
from pooldnn.graph.passes.quantized import BYTES, integer_range, picks, reads_bytes, stored_bytes
from pooldnn.graph.passes.rewriting import Answer, Rewriter, at_every_node


@at_every_node
def fuse_through_bytes(node: Node, rewriter: Rewriter) -> Answer:
    return fused(node, rewriter, _round_trip) if node.output.dtype in (*BYTES, DType.f32) else None


def _round_trip(host: Node, node: Node, argument: Argument) -> tuple[Formula, Formula] | None:
    """What storing the kernel's result and reading it again does to it."""
    # A quantization of floats must divide, where this multiplies.
    if not (stored := stored_bytes(host)) or not reads_bytes(host):
        return None
    (real, scale, zero_point, rounding), formula = stored, node.op.formula
    read = argument.dequantized(DType.f32, scale, zero_point)
    if rounding != "half_even" or real.dtype != DType.f32:
        return None
    if read not in formula.terms or formula.uses[argument] > 1:
        return None
    is_table = len(node.inputs) == 1 and node.output.dtype in BYTES and is_costly(formula)
    if is_table and not isinstance(host.op, Map):
        return None
    is_kept = picks(host) and host.op.src_quant == Quantization(scale, zero_point)
    if is_kept and host.src.dtype == argument.dtype:
        return read, real
    low, high = integer_range(argument.dtype, zero_point)
    units = real.then("linear", 1 / scale, 0).then("clip", low, high)
    return read, units.then("round").then("linear", scale, 0)
