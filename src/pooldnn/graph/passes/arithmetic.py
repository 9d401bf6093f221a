"""What the rules about elementwise nodes share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pooldnn.core.attributes import Attributes, PostOp
from pooldnn.core.descriptor import Descriptor, stage_of
from pooldnn.core.dtypes import Array
from pooldnn.eltwise.desc import EltwiseDesc
from pooldnn.graph.nodes import Link, Node, Value

_AFFINE = {"linear", "add", "sub", "rsub", "mul", "div"}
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

    @staticmethod
    def may_be(node: Node) -> bool:
        """A quick test, which does no arithmetic."""
        return is_arithmetic(node) and all(op.kind in _AFFINE for op in node.desc.attr.post_ops)

    @classmethod
    def of(cls, node: Node) -> Affine | None:
        if not cls.may_be(node):
            return None
        whole: Affine | None = cls(np.array(1.0), np.array(-0.0))
        for link in node.links:
            following = cls._of_link(link)
            whole = whole and following and whole.then(following)
        return whole

    @classmethod
    @np.errstate(all="ignore")
    def _of_link(cls, link: Link) -> Affine | None:
        op, operand = link
        if op.kind == "linear":
            return cls(np.array(op.alpha), np.array(op.beta))
        if not operand or operand.constant is None or op.quant or operand.size > _MOST_ELEMENTS:
            return None
        c = operand.constant.astype(np.float64).reshape(() if operand.size == 1 else operand.shape)
        nothing = -0.0  # adding it keeps even the sign of a zero
        kinds = {
            "add": (1.0, c),
            "sub": (1.0, -c),
            "rsub": (-1.0, c),
            "mul": (c, nothing),
            "div": (1 / c, nothing),
        }
        return cls(*map(np.asarray, kinds[op.kind]))

    @np.errstate(all="ignore")
    def then(self, other: Affine) -> Affine | None:
        """None if the numbers are not finite, or would be more than either has."""
        if np.broadcast(*self, *other).size > max(part.size for part in (*self, *other)):
            return None
        shift = self.shift * other.scale + other.shift if self.shift.any() else other.shift
        both = Affine(np.asarray(self.scale * other.scale), np.asarray(shift))
        return both if all(np.isfinite(part).all() for part in (*both, *other)) else None
