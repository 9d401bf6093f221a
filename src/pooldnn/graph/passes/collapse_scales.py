"""Make one scale and one shift of two in a row, if the dtype can hold their constants."""

from __future__ import annotations

import numpy as np

from pooldnn.core.attributes import PostOp
from pooldnn.graph.nodes import Link, Node, Value
from pooldnn.graph.passes.arithmetic import Affine, binary, eltwise
from pooldnn.graph.passes.rewriting import Answer, Sweep, at_every_node


@at_every_node
def collapse_scales(node: Node, sweep: Sweep) -> Answer:
    if not (Affine.may_be(node) and (before := sweep.private_producer(node.src))):
        return None
    if not ((first := Affine.of(before)) and (second := Affine.of(node))):
        return None
    if not (both := first.then(second)):
        return None
    try:
        with np.errstate(over="raise", under="raise"):
            scale, shift = (part.astype(node.output.dtype.numpy) for part in both)
    except FloatingPointError:
        return None
    links = [binary("mul", Value.of(scale))] if scale.ndim else []
    alpha, beta = 1.0 if scale.ndim else float(scale), -0.0 if shift.ndim else float(shift)
    if (alpha, beta) != (1, 0):
        links.append(Link(PostOp(kind="linear", alpha=alpha, beta=beta)))
    if shift.ndim:
        links.append(binary("add", Value.of(shift)))
    if not links:
        return before.src
    return [eltwise(before.src, links, node.output, before.names + node.names)]
