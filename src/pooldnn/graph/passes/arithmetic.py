"""What the rules about elementwise nodes share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pooldnn.core.attributes import Attributes, PostOp
from pooldnn.core.descriptor import Descriptor, stage_of
from pooldnn.core.dtypes import Array
from pooldnn.eltwise.desc import EltwiseDesc
from pooldnn.graph.nodes import Link, Node, Value

# The scale and the shift of a post-op whose operand is c.
_AFFINE: dict[str, Callable[[Array], tuple[Array | float, Array | float]]] = {
    "add": lambda c: (1.0, c),
    "sub": lambda c: (1.0, -c),
    "rsub": lambda c: (-1.0, c),
    "mul": lambda c: (c, 0.0),
    "div": lambda c: (1 / c, 0.0),
}
_MOST_ELEMENTS = 1 << 20  # of a scale or a shift that is worth working out


def ends_unrounded(node: Node) -> bool:
    """Whether it is a primitive that stores its result in the float type that it computes in."""
    return isinstance(node.op, Descriptor) and stage_of(node.op).real == node.output.dtype


def is_arithmetic(node: Node) -> bool:
    """Whether it is its post-ops and nothing else: no conversion comes before or after them."""
    is_eltwise = isinstance(node.op, EltwiseDesc)
    return is_eltwise and node.src.dtype == node.output.dtype and ends_unrounded(node)


def eltwise(src: Value, links: Sequence[Link], output: Value, names: tuple[str, ...]) -> Node:
    desc = EltwiseDesc(src.desc, attr=Attributes(post_ops=[link.op for link in links]))
    return Node(desc, (src, *(link.operand for link in links if link.operand)), output, names)


def binary(kind: str, operand: Value) -> Link:
    return Link(PostOp(kind=kind, operand=operand.desc), operand)


class Affine(NamedTuple):
    """`x * scale + shift`. Each is a finite f64 array that broadcasts to x, or has no axis."""

    scale: Array
    shift: Array

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, node: Node) -> Affine | None:
        """None unless the node is one such post-op, with constant numbers."""
        if not is_arithmetic(node) or len(node.desc.attr.post_ops) != 1:
            return None
        ((op, operand),) = node.links
        if op.kind == "linear":
            return cls(np.array(op.alpha), np.array(op.beta))
        if op.kind not in _AFFINE or not operand or op.quant:
            return None
        if operand.constant is None or operand.size > _MOST_ELEMENTS:
            return None
        c = operand.constant.astype(np.float64).reshape(() if operand.size == 1 else operand.shape)
        affine = cls(*map(np.asarray, _AFFINE[op.kind](c)))
        return affine if all(np.isfinite(part).all() for part in affine) else None
