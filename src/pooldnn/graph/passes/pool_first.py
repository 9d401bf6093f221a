"""Average before a pointwise convolution that nothing else reads, if that leaves fewer pixels.

Both are linear, and the bias survives an average that counts only real elements.
"""

from __future__ import annotations

import numpy as np

from pooldnn.core.symbols import typical
from pooldnn.core.window import parse_padding
from pooldnn.graph.ir.kernels import Convolution, Pool
from pooldnn.graph.ir.program import Node
from pooldnn.graph.ir.values import Value
from pooldnn.graph.passes.arithmetic import stores_its_result
from pooldnn.graph.passes.quantized import between
from pooldnn.graph.passes.rewriting import Answer, Rewriter, at_every_node


@at_every_node
def pool_first(pool: Node, rewriter: Rewriter) -> Answer:
    conv = rewriter.private_producer(pool.src)
    if not (conv and _is_true_average(pool) and _is_pointwise(conv)):
        return None
    if typical(pool.output.size) >= typical(pool.src.size) or conv.src.dtype != pool.output.dtype:
        return None
    pooled = Value((*conv.src.shape[:2], *pool.output.shape[2:]), conv.src.dtype)
    return [between(pool, conv.src, pooled), between(conv, pooled, pool.output)]


def _is_padded(node: Node) -> bool:
    padding = parse_padding(node.op.padding, len(node.src.shape) - 2)
    return isinstance(padding, str) or any(map(any, padding))


def _is_true_average(node: Node) -> bool:
    op = node.op
    if not (isinstance(op, Pool) and op.alg.startswith("avg") and stores_its_result(node)):
        return False
    counts_padding = op.alg == "avg_include_padding" and _is_padded(node)
    return not (counts_padding or op.divisor_override or op.has_gaps)


def _is_pointwise(node: Node) -> bool:
    op = node.op
    if not (isinstance(op, Convolution) and stores_its_result(node)):
        return False
    is_plain = op.is_pointwise and (isinstance(op.padding, str) or not _is_padded(node))
    # An infinite weight gives NaN where the signs in a window differ, and none on their average.
    return is_plain and bool(np.isfinite(node.inputs[-2].constant).all())
