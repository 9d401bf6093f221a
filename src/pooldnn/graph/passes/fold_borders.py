"""Make a border that repeats a tensor's own elements the padding of the windows that read it.

One node has one padding mode, so the node must have no padding of another kind.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pooldnn.convolution.desc import ConvolutionDesc
from pooldnn.core.descriptor import axes_of
from pooldnn.core.window import PaddingMode
from pooldnn.eltwise.desc import EltwiseDesc
from pooldnn.graph.nodes import Concat, Node, Slice, Value
from pooldnn.graph.passes.rewriting import Answer, Sweep, at_every_node
from pooldnn.pooling.desc import PoolingDesc

_MOST_ZEROS = 1 << 26  # to look at


@at_every_node
def fold_borders(node: Node, sweep: Sweep) -> Answer:
    desc, concat = node.op, sweep.producer(node.src)
    if not (concat and isinstance(concat.op, Concat) and concat.op.axis >= 2 and _slides(node)):
        return None
    assert isinstance(desc, ConvolutionDesc | PoolingDesc)
    axis, padding = concat.op.axis, [(a.before, a.after) for a in axes_of(desc)]
    if padding[axis - 2] != (0, 0):
        return None
    modes = {desc.padding_mode} if any(map(any, padding)) else set(PaddingMode)
    before = 0
    for src in concat.inputs:
        size = src.shape[axis]
        read = [at for part in concat.inputs for at in _positions(sweep, part, src, axis)]
        places = np.arange(node.src.shape[axis]) - before
        for mode in PaddingMode if size and len(read) == len(places) else ():
            if mode in modes - {"constant"} and np.array_equal(mode.source(places, size), read):
                padding[axis - 2] = before, len(places) - before - size
                fields = {"src": src.desc, "dst": desc.dst_desc, "padding": padding}
                padded = desc.model_copy(update=fields | {"padding_mode": mode})
                inputs = src, *node.inputs[1:]
                return [replace(node, op=padded, inputs=inputs, names=concat.names + node.names)]
        before += size
    return None


def _slides(node: Node) -> bool:
    """Whether it has whole windows of one size, and crops nothing."""
    desc = node.op
    if isinstance(desc, PoolingDesc):
        if desc.output_size or desc.ceil_mode or desc.prop != "forward_inference":
            return False
    elif not isinstance(desc, ConvolutionDesc):
        return False
    return tuple(axis.size for axis in axes_of(desc)) == node.src.shape[2:]


def _positions(sweep: Sweep, part: Value, whole: Value, axis: int) -> list[int]:
    """Where along the axis the part's elements lie in `whole`. Nothing, if they do not."""
    if part is whole:
        return list(range(whole.shape[axis]))
    if not (node := sweep.producer(part)):
        return []
    if isinstance(node.op, Slice) and node.op.axis == axis and node.src is whole:
        return list(node.op.indices)
    if _repeats(node) and node.inputs[1].shape[axis] == 1:
        return _positions(sweep, node.inputs[1], whole, axis) * part.shape[axis]
    return []


def _repeats(node: Node) -> bool:
    """Whether it only adds its operand to negative zeros, which is how a graph broadcasts."""
    zeros = node.src.constant if isinstance(node.op, EltwiseDesc) else None
    if zeros is None or zeros.size > _MOST_ZEROS or len(node.inputs) != 2:
        return False
    is_plain = [link.op.kind for link in node.links] == ["add"] and not node.links[0].op.quant
    is_plain &= node.output.dtype == node.inputs[1].dtype and node.output.dtype.is_float
    return is_plain and not zeros.any() and bool(np.signbit(zeros).all())
