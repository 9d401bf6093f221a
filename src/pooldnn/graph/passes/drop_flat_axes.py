"""Give a convolution no spatial axis on which its input, its window and its result are all 1.

TensorFlow writes one over a series as one over a picture, where Winograd would refuse its window.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pooldnn.core import checks
from pooldnn.core.symbols import same
from pooldnn.core.window import parse_padding
from pooldnn.graph.ir.builder import viewed
from pooldnn.graph.ir.kernels import Convolution, operands_of
from pooldnn.graph.ir.moves import Reshape
from pooldnn.graph.ir.program import Node
from pooldnn.graph.passes.rewriting import Answer, NewNodes, Rewriter, at_every_node


@at_every_node
def drop_flat_axes(node: Node, _: Rewriter) -> Answer:
    op = node.op
    if not isinstance(op, Convolution) or operands_of(node) or max(op.kernel) == 1:
        return None
    rank, (src, weights, bias) = len(op.kernel), node.inputs
    padding = parse_padding(op.padding, rank)
    is_padded = [False] * rank if isinstance(padding, str) else list(map(any, padding))
    axes = zip(src.shape[2:], op.kernel, is_padded, strict=True)
    stays = [padded or taps > 1 or not same(extent, 1) for extent, taps, padded in axes]
    if all(stays):
        return None

    def kept(each: Any) -> tuple[Any, ...]:
        return tuple(item for item, is_kept in zip(each, stays, strict=True) if is_kept)

    def flat(shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[:2] + kept(shape[2:])

    window = {
        name: kept(checks.each_axis(name, getattr(op, name), rank))
        for name in ("kernel", "stride", "dilation")
    }
    op = replace(op, padding=padding if isinstance(padding, str) else kept(padding), **window)  # type: ignore[arg-type]
    new, filters = NewNodes(node.names), viewed(Reshape(flat(weights.shape)), weights)
    inputs = new.reshaped(src, flat(src.shape)), filters, bias
    y = new.add(op, flat(node.output.shape), *inputs, dtype=node.output.dtype)
    return [*new.nodes, Node(Reshape(node.output.shape), (y,), node.outputs, node.names)]
