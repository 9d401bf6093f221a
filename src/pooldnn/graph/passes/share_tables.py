"""Multiply by a table where it lies, if a gather reads it too, as with tied embeddings.

A layer would pack a second copy, which in a small language model is a fifth of all its weights.
"""

from __future__ import annotations

from pooldnn.core.formula import Argument
from pooldnn.graph.ir.kernels import is_plain_product
from pooldnn.graph.ir.moves import Transpose
from pooldnn.graph.ir.products import Gather, MatMul
from pooldnn.graph.ir.program import Node, Program
from pooldnn.graph.ir.values import Value, identity_of, inverse
from pooldnn.graph.passes.rewriting import Answer, NewNodes, Rewriter, Settings


def share_tables(program: Program, settings: Settings) -> Program:
    gathers = (node for node in program.nodes if isinstance(node.op, Gather))
    tables = {identity_of(node.src.constant.squeeze()) for node in gathers if node.src.is_constant}

    def share(node: Node, _: Rewriter) -> Answer:
        if not (tables and is_plain_product(node) and not node.op.formula.function_count):
            return None
        weights, bias = node.inputs[-2:]
        if identity_of(weights.constant.squeeze()) not in tables:
            return None
        new, rank = NewNodes(node.names), len(node.src.shape)
        axes, ones = (0, *range(2, rank), 1), (1,) * (rank - 2)
        rows = new.transposed(node.src, axes)
        matrix = weights.constant.reshape(weights.shape[:2]).T
        inputs, formula = [rows, Value.of(matrix.reshape(ones + matrix.shape))], node.op.formula
        if bias.constant.any():
            (result,) = formula.arguments
            formula = formula.with_arguments(
                {0: result + Argument(1, bias.dtype).cast(result.dtype)}
            )
            inputs.insert(1, Value.of(bias.constant.reshape(*ones, 1, -1)))
        shape = (*rows.shape[:-1], node.op.out_channels)
        y = new.add(MatMul(formula=formula), shape, *inputs, dtype=node.output.dtype)
        return [*new.nodes, Node(Transpose(inverse(axes)), (y,), node.outputs, node.names)]

    return Rewriter(program, settings).apply(share)
