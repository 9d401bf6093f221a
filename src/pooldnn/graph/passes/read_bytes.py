"""Let a kernel read the bytes that its src or an operand was dequantized from.

A layer's src needs weights to match, which is `multiply_bytes`' rule.
"""

from __future__ import annotations

from pooldnn.core.formula import Argument
from pooldnn.graph.ir.kernels import KernelOp, Map, Windowed, operands_of, with_formula
from pooldnn.graph.ir.program import Node
from pooldnn.graph.passes.quantized import between, dequantization
from pooldnn.graph.passes.rewriting import Answer, Rewriter, at_every_node


@at_every_node
def read_bytes(node: Node, rewriter: Rewriter) -> Answer:
    if not isinstance(op := node.op, KernelOp):
        return None
    for index, value in enumerate((node.src, *operands_of(node))):
        if not (source := rewriter.producer(value)) or not (quant := dequantization(source)):
            continue
        if index or isinstance(op, Map):
            read = source.op.formula.with_arguments({0: Argument(index, source.src.dtype)})
            formula = op.formula.with_arguments({index: read})
            return [with_formula(node, formula, {index: source.src})]
        if isinstance(op, Windowed) and op.takes_bytes:
            return [between(node, source.src, node.output, src_quant=quant)]
    return None
