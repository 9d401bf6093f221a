"""Make a padding node the padding of the convolution or the pooling that reads it.

Zeros go only into a convolution: to a maximum, a zero is a value and padding is none. One op has
one padding mode, so it must have no padding of another kind.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pooldnn.core.symbols import is_open
from pooldnn.core.window import parse_padding
from pooldnn.graph.ir.kernels import Convolution, Pool
from pooldnn.graph.ir.moves import Pad
from pooldnn.graph.ir.program import Node
from pooldnn.graph.passes.rewriting import Answer, Rewriter, at_every_node


@at_every_node
def fold_padding(node: Node, rewriter: Rewriter) -> Answer:
    op, before = node.op, rewriter.producer(node.src)
    if not (isinstance(op, Convolution | Pool) and before and isinstance(pad := before.op, Pad)):
        return None
    padding = parse_padding(op.padding, len(node.src.shape) - 2)
    if pad.axis < 2 or isinstance(padding, str) or is_open(pad.before) or is_open(pad.after):
        return None
    old = padding[pad.axis - 2]
    if (any(map(any, padding)) and op.padding_mode != pad.mode) or old[1] < 0:
        return None
    if pad.mode == "constant":
        is_taken = _takes_zeros(node, pad)
    else:
        is_taken = _takes_a_border(node) and not any(old)
    if not is_taken:
        return None
    new = old[0] + pad.before, old[1] + pad.after
    padding = (*padding[: pad.axis - 2], new, *padding[pad.axis - 1 :])
    op = replace(op, padding=padding, padding_mode=pad.mode)
    return [Node(op, (before.src, *node.inputs[1:]), node.outputs, before.names + node.names)]


def _takes_zeros(node: Node, pad: Pad) -> bool:
    """Whether the fill may become padding. Zero times an infinite weight is NaN; padding is not."""
    zero = node.op.src_quant.zero_point if node.op.src_quant else 0
    is_zero = isinstance(node.op, Convolution) and pad.fill == zero
    return is_zero and bool(np.isfinite(node.inputs[-2].constant).all())


def _takes_a_border(node: Node) -> bool:
    """Whether it can repeat a border itself. A pooling needs whole windows and a fixed picture."""
    if isinstance(op := node.op, Convolution):
        return True
    return not (op.output_size or op.ceil_mode or any(map(is_open, node.src.shape[1:])))
