"""Multiply by a table where it lies, if a gather reads it too, as with tied embeddings.

A layer would pack a second copy, which in a small language model is a fifth of all its weights.
The table is held in 16-bit floats, if they give back each of its numbers.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

from pooldnn.core.dtypes import Array, DType
from pooldnn.core.formula import Argument
from pooldnn.core.numerics import narrowest_float
from pooldnn.graph.ir.kernels import Map
from pooldnn.graph.ir.moves import Transpose
from pooldnn.graph.ir.products import Gather, MatMul
from pooldnn.graph.ir.program import Node, Program
from pooldnn.graph.ir.values import Value, identity_of, inverse
from pooldnn.graph.passes.arithmetic import is_bare_product
from pooldnn.graph.passes.rewriting import Answer, NewNodes, Rewriter, Settings


def share_tables(program: Program, settings: Settings) -> Program:
    gathered = set(map(_key, filter(None, map(_table, program.nodes))))
    if not gathered:
        return program  # a key would work out each layer's weights, even quantized ones
    shared = {_key(x): x for x in filter(None, map(_matrix, program.nodes)) if _key(x) in gathered}
    tables = {key: _narrowed(x, settings) for key, x in shared.items()}

    def share(node: Node, _: Rewriter) -> Answer:
        x = _table(node) or _matrix(node)
        if not x or (table := tables.get(_key(x))) is None:
            return None
        if not isinstance(node.op, Gather):
            return _multiplied(node, table.reshape(x.shape[:2]).T)
        narrow, new = Value.of(table.reshape(x.shape)), NewNodes(node.names)
        if narrow.dtype == x.dtype:
            return None
        stored = Argument(0, narrow.dtype)
        op = replace(node.op, formula=stored)
        y = new.add(op, node.output.shape, narrow, *node.inputs[1:], dtype=narrow.dtype)
        widened = Map(formula=stored.cast(x.dtype))
        return [*new.nodes, Node(widened, (y,), node.outputs, node.names)]

    return Rewriter(program, settings).apply(share)


def _table(node: Node) -> Value | None:
    return node.src if isinstance(node.op, Gather) and node.src.is_constant else None


def _matrix(node: Node) -> Value | None:
    return node.inputs[-2] if is_bare_product(node) else None


def _key(x: Value) -> Hashable:
    return identity_of(x.constant.squeeze())


def _narrowed(x: Value, settings: Settings) -> Array:
    table = x.constant.squeeze()
    if x.dtype != DType.f32 or settings.chains:
        return table
    return table.astype(narrowest_float(table).numpy, copy=False)


def _multiplied(layer: Node, matrix: Array) -> list[Node]:
    new, rank, bias = NewNodes(layer.names), len(layer.src.shape), layer.inputs[-1]
    axes, ones = (0, *range(2, rank), 1), (1,) * (rank - 2)
    rows = new.transposed(layer.src, axes)
    inputs, formula = [rows, Value.of(matrix.reshape(ones + matrix.shape))], layer.op.formula
    if bias.constant.any():
        (result,) = formula.arguments
        formula = formula.with_arguments({0: result + Argument(1, bias.dtype).cast(result.dtype)})
        inputs.insert(1, Value.of(bias.constant.reshape(*ones, 1, -1)))
    shape = (*rows.shape[:-1], layer.op.out_channels)
    y = new.add(MatMul(formula=formula), shape, *inputs, dtype=layer.output.dtype)
    return [*new.nodes, Node(Transpose(inverse(axes)), (y,), layer.outputs, layer.names)]
