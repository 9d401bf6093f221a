"""Move the division by dst's scale back through the post-ops, into a product that is there anyway.

A division is the output stage's slowest instruction, and a kernel that holds no scale can serve
several layers. A step that reads floats keeps its division and its order, which define it.
"""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from pooldnn import post_op
from pooldnn.core.attributes import MAX_POST_OPS, UNQUANTIZED, Quantization
from pooldnn.core.descriptor import Descriptor, stage_of
from pooldnn.core.errors import InvalidArguments
from pooldnn.graph.nodes import Link, Node, Value
from pooldnn.graph.passes.quantized import BYTES, dst_quant, rewired, scale_of, src_quant
from pooldnn.graph.passes.rewriting import Answer, Sweep, at_every_node
from pooldnn.softmax.desc import SoftmaxDesc

_OF_BOTH_SIDES = "add", "sub", "rsub", "maximum", "minimum"  # k * f(x, y) = f(k * x, k * y)
_MOST_FACTOR = 2.0**60  # far from where f32 overflows
_MOST_SHIFT = 2.0**12  # in units of dst; once scaled, a larger one would cancel less exactly


@at_every_node
def fold_dst_scale(node: Node, _: Sweep) -> Answer:
    if not isinstance(node.op, Descriptor) or not {node.src.dtype, node.output.dtype} <= {*BYTES}:
        return None
    quant = dst_quant(node)
    if stage_of(node.op).arithmetic != "real" or quant.scale == 1:
        return None
    with suppress(InvalidArguments):  # a scale has left the range of f32
        factor, links = _moved_back(1 / scale_of(quant), node.links)
        attr = {"dst_quant": Quantization(1.0, quant.zero_point)}
        if isinstance(node.op, SoftmaxDesc):
            links = _times(factor) + links
        elif node.weights is None:
            attr["src_quant"] = _scaled(src_quant(node), factor)
        else:
            src = src_quant(node)
            weights = node.desc.attr.weights_quant or UNQUANTIZED
            attr["src_quant"] = Quantization(1.0, src.zero_point)
            attr["weights_quant"] = _scaled(weights, factor * scale_of(src))
        if len(links) <= MAX_POST_OPS:
            return [rewired(node, node.src, node.output, links, **attr)]
    return None


def _moved_back(factor: float, links: list[Link]) -> tuple[float, list[Link]]:
    """`factor * links(x)` as `others(rest * x)`. It gives `rest` and `others`."""
    others: list[Link] = []
    for link in reversed(links):
        factor, changed = _through(link, _moderate(factor))
        others = changed + others
    return _moderate(factor), others


def _moderate(factor: float) -> float:
    if not 1 / _MOST_FACTOR < factor < _MOST_FACTOR:
        raise InvalidArguments(f"the factor {factor} could overflow")
    return factor


def _through(link: Link, factor: float) -> tuple[float, list[Link]]:
    op, operand = link
    if op.kind in ("relu", "abs", "prelu", "div") or (op.kind == "mul" and not op.quant):
        return factor, [link]
    if op.kind == "clip":
        return factor, [Link(post_op.clip(op.alpha * factor, op.beta * factor))]
    if op.kind == "linear" and abs(op.beta * factor) < _MOST_SHIFT:
        if op.alpha > 0 and not op.beta:
            return factor * op.alpha, []
        return 1.0, [Link(post_op.linear(op.alpha * factor, op.beta * factor))]
    if op.kind == "mul" and op.quant:
        plain = op.model_copy(update={"quant": Quantization(1.0, op.quant.zero_point)})
        return factor * scale_of(op.quant), [Link(plain, operand)]
    if op.kind in _OF_BOTH_SIDES and (scaled := _operand_times(link, factor)):
        return factor, [scaled]
    return 1.0, [link, *_times(factor)]


@np.errstate(over="ignore", under="ignore")
def _operand_times(link: Link, factor: float) -> Link | None:
    op, operand = link
    if op.quant:
        return Link(op.model_copy(update={"quant": _scaled(op.quant, factor)}), operand)
    if operand and operand.constant is not None and operand.dtype == "f32":
        scaled = operand.constant * np.float32(factor)
        return Link(op, Value.of(scaled)) if np.abs(scaled).max() < _MOST_SHIFT else None
    return None


def _times(factor: float) -> list[Link]:
    return [] if factor == 1 else [Link(post_op.linear(factor, 0))]


def _scaled(quant: Quantization, factor: float) -> Quantization:
    return Quantization(np.multiply(quant.scale, factor).tolist(), quant.zero_point)
