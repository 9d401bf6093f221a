"""Leave the sums of a layer of bytes as real numbers, where they are only cast to those.

    cast(rounded(sums) - excess)   →   sums - cast(excess)

Their scaling and bias can then fuse into the layer. Past 2^24 each side is rounded on its own.
"""

from __future__ import annotations

from pooldnn.core.attributes import UNQUANTIZED
from pooldnn.core.dtypes import DType
from pooldnn.core.formula import Argument
from pooldnn.graph.ir.kernels import Layer, Map
from pooldnn.graph.ir.program import Node
from pooldnn.graph.ir.values import Quantized, Value
from pooldnn.graph.passes.quantized import dequantization
from pooldnn.graph.passes.rewriting import Answer, Rewriter, at_every_node

_REAL, _SUM, _EXCESS = Argument(0, DType.f32), Argument(0, DType.s32), Argument(1, DType.s32)
_ROUNDED = Map(formula=_REAL.quantized(DType.s32, 1.0, 0, "half_even"))
_CAST, _LESS = Map(formula=_SUM.cast(DType.f32)), Map(formula=_SUM - _EXCESS)


@at_every_node
def keep_sums_real(node: Node, rewriter: Rewriter) -> Answer:
    if node.op != _CAST or not (before := rewriter.private_producer(node.src)):
        return None
    if before.op != _LESS:
        return _whole_sums(node.src, rewriter)
    if not (sums := _whole_sums(before.src, rewriter)):
        return None
    less = Map(formula=_REAL - _EXCESS.cast(DType.f32))
    return [Node(less, (sums, before.inputs[1]), node.outputs, before.names + node.names)]


def _whole_sums(x: Value, rewriter: Rewriter) -> Value | None:
    """What x is the rounding of, if that is a sum of products of integers."""
    if not ((rounding := rewriter.private_producer(x)) and rounding.op == _ROUNDED):
        return None
    if not ((layer := rewriter.producer(rounding.src)) and isinstance(layer.op, Layer)):
        return None
    (weights, bias), quant = layer.inputs[-2:], dequantization(rewriter.producer(layer.src))
    if not (quant and quant.scale == UNQUANTIZED.scale and isinstance(weights.contents, Quantized)):
        return None
    is_whole = (weights.contents.scale == 1).all() and not bias.constant.any()
    return rounding.src if is_whole and layer.op.formula == _REAL else None
