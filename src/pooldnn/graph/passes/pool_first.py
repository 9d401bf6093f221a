"""Average before a pointwise convolution that nothing else reads, if that leaves fewer pixels.

Both are linear, and the bias survives an average that counts only real elements.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pooldnn.convolution.desc import ConvolutionDesc
from pooldnn.core.descriptor import axes_of
from pooldnn.graph.nodes import Node, Value
from pooldnn.graph.passes.arithmetic import ends_unrounded
from pooldnn.graph.passes.rewriting import Answer, Sweep, at_every_node
from pooldnn.pooling.desc import PoolingDesc, gaps_of
from pooldnn.pooling.gaps import Gaps


@at_every_node
def pool_first(pool: Node, sweep: Sweep) -> Answer:
    conv = sweep.private_producer(pool.src)
    if not (conv and _is_true_average(pool) and _is_pointwise(conv)):
        return None
    if pool.output.size >= pool.src.size or conv.src.dtype != pool.output.dtype:
        return None
    pooled = Value((*conv.src.shape[:2], *pool.output.shape[2:]), conv.src.dtype)
    pooling = pool.described(pooled.desc, [conv.src.desc])
    convolution = conv.desc.model_copy(update={"src": pooled.desc, "dst": None})
    return [
        replace(pool, op=pooling, inputs=conv.inputs, output=pooled),
        replace(conv, op=convolution, inputs=(pooled,), output=pool.output),
    ]


def _is_true_average(node: Node) -> bool:
    desc = node.op
    if not isinstance(desc, PoolingDesc) or not desc.alg.is_average or desc.divisor_override:
        return False
    if gaps_of(desc) != Gaps():
        return False
    is_padded = any(axis.before or axis.after for axis in axes_of(desc))
    counts_padding = is_padded and desc.alg == "avg_include_padding"
    return not counts_padding and not node.links and ends_unrounded(node)


def _is_pointwise(node: Node) -> bool:
    if not isinstance(node.op, ConvolutionDesc) or node.links or not ends_unrounded(node):
        return False
    keeps_pixels = node.src.shape[2:] == node.output.shape[2:]
    is_plain = all(
        (a.kernel, a.stride, a.before, a.after) == (1, 1, 0, 0) for a in axes_of(node.op)
    )
    # An infinite weight gives NaN where the signs in a window differ, and none on their average.
    return keeps_pixels and is_plain and bool(np.isfinite(np.asarray(node.weights)).all())
