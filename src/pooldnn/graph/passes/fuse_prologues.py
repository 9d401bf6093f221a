"""Let an op over rows make its elements itself, in the place of a map that only it reads.

That serves a residual sum, a mask or a square which no kernel before could take. An op that reads
its elements in several passes takes only a short formula, which it repeats in each.
"""

from __future__ import annotations

from dataclasses import replace

from pooldnn.core.dtypes import DType
from pooldnn.core.formula import Argument
from pooldnn.graph.ir.kernels import Map, operands_of
from pooldnn.graph.ir.program import Node
from pooldnn.graph.ir.rows import Normalize, OverRows, Reduce
from pooldnn.graph.passes.rewriting import Answer, Rewriter, at_every_node

_MOST_REPEATED = 2
_CHEAP = {"", "add", "sub", "mul", "cast", "dequantize", "select"}


@at_every_node
def fuse_prologues(node: Node, rewriter: Rewriter) -> Answer:
    op, source = node.op, rewriter.private_producer(node.src)
    if not (isinstance(op, OverRows) and source and isinstance(source.op, Map)):
        return None
    formula, is_own = source.op.formula, op.prologue in (None, Argument(0, node.src.dtype))
    if not is_own or op.src_quant or node.src in operands_of(node) or rewriter.settings.chains:
        return None
    functions = {term.function for term in formula.terms}
    is_cheap = formula.function_count <= _MOST_REPEATED and functions <= _CHEAP
    if (_reads_again(op) and not is_cheap) or not (op.prologue or formula.dtype.is_float):
        return None
    # One of them stands as the problem's src, and only a reduction's may hold booleans.
    numbers = (x for x in source.inputs if x.dtype != DType.boolean or isinstance(op, Reduce))
    if not (whole := [x for x in numbers if x.shape == node.src.shape]):
        return None
    main = min(whole, key=lambda x: x.is_constant)
    inputs = list(dict.fromkeys([main, *(source.inputs[each.index] for each in formula.arguments)]))
    renumbered = {
        each.index: Argument(inputs.index(source.inputs[each.index]), each.dtype)
        for each in formula.arguments
    }
    fused = replace(op, prologue=formula.with_arguments(renumbered))
    names = source.names + node.names
    return [Node(fused, (main, *operands_of(node), *inputs[1:]), node.outputs, names)]


def _reads_again(op: OverRows) -> bool:
    is_search = isinstance(op, Reduce) and op.alg.startswith(("first_", "last_", "log_"))
    return is_search or isinstance(op, Normalize)
