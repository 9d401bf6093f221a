"""Make zeros that are joined to a convolution's input part of its padding.

Only a convolution: to a maximum, a zero is a value and padding is none.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pooldnn.convolution.desc import ConvolutionDesc, src_quant
from pooldnn.core.descriptor import axes_of
from pooldnn.graph.nodes import Concat, Node, Value
from pooldnn.graph.passes.rewriting import Answer, Sweep, at_every_node

_MOST_ZEROS = 1 << 26  # to look at


@at_every_node
def fold_padding(node: Node, sweep: Sweep) -> Answer:
    desc, concat = node.op, sweep.producer(node.src)
    if not (isinstance(desc, ConvolutionDesc) and concat and isinstance(concat.op, Concat)):
        return None
    axis, parts = concat.op.axis, concat.inputs
    real = [index for index, part in enumerate(parts) if not _is_zeros(part, src_quant(desc)[1])]
    if axis < 2 or len(real) != 1 or desc.padding_mode != "constant":
        return None
    src = parts[real[0]]
    # Padding takes no part in a sum, whereas a zero times an infinite weight is NaN.
    if not src.size or node.weights is None or not np.isfinite(node.weights).all():
        return None
    before = sum(part.shape[axis] for part in parts[: real[0]])
    after = node.src.shape[axis] - src.shape[axis] - before
    is_named = isinstance(desc.padding, str)
    padding = [(a.before, a.after) for a in axes_of(desc)] if is_named else list(node.desc.padding)
    old_before, old_after = padding[axis - 2]
    if old_after < 0:
        return None
    padding[axis - 2] = old_before + before, old_after + after
    padded = desc.model_copy(update={"src": src.desc, "dst": desc.dst_desc, "padding": padding})
    names = concat.names + node.names
    return [replace(node, op=padded, inputs=(src, *node.inputs[1:]), names=names)]


def _is_zeros(part: Value, zero_point: int) -> bool:
    is_known = part.constant is not None and part.size <= _MOST_ZEROS
    return is_known and bool(np.all(part.constant == zero_point))
