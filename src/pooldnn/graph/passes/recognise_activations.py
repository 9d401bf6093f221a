"""Make one node of several that spell swish, hardswish or GELU, in whatever order.

Each of those is `x * gate(polynomial(x))`. So every value is worked out as a formula of that kind
in each recent value x on which alone it depends, and then looked up.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from pooldnn.core.attributes import PostOp
from pooldnn.core.post_ops import AS_PRODUCT, GELU_CUBIC, GELU_SLOPE
from pooldnn.graph.nodes import Draft, Link, Node, Value
from pooldnn.graph.passes.arithmetic import Affine, eltwise, is_arithmetic
from pooldnn.graph.passes.rewriting import Answer, Sweep

Polynomial = tuple[float, ...]  # from the constant term up

_X = (0.0, 1.0)
_MOST_NODES = 12  # in a row; GELU by tanh takes nine
_MOST_TERMS = 4
_MOST_COEFFICIENT = 1024  # with one beyond it or its reciprocal, a detour can change the result
_TOLERANCE = 1e-6  # of a constant, which a model holds in f32

# Every gate rises from 0 to 1: `ramp` is a clip, and `erf` stands for (1 + erf) / 2.
_ACTIVATIONS = {
    "swish": ("sigmoid", _X),
    "hardswish": ("ramp", (1 / 2, 1 / 6)),
    "gelu": ("erf", (0, math.sqrt(1 / 2))),
    "gelu_tanh": ("sigmoid", (0, GELU_SLOPE, 0, GELU_SLOPE * GELU_CUBIC)),
}


@dataclass(frozen=True)
class _Formula:
    """`factor(x) * (offset + gate(argument(x)))`, or with no gate `factor(x)`."""

    factor: Polynomial
    gate: str | None = None
    argument: Polynomial = ()
    offset: float = 0.0
    nodes: tuple[Node, ...] = ()

    def times(self, other: _Formula) -> _Formula | None:
        if self.gate and other.gate:
            return None
        factor = tuple(np.convolve(self.factor, other.factor).tolist())
        return replace(self if self.gate else other, factor=factor)

    def plus(self, other: _Formula) -> _Formula | None:
        if other.factor == (0,):
            return self
        if not self.gate and not other.gate:
            terms = itertools.zip_longest(self.factor, other.factor, fillvalue=0.0)
            return _Formula(tuple(map(sum, terms)))
        if other.gate or len(self.factor) > 1 or len(other.factor) > 1 or not self.factor[0]:
            return None
        return replace(self, offset=self.offset + other.factor[0] / self.factor[0])

    def linear(self, scale: float, shift: float) -> _Formula | None:
        scaled = replace(self, factor=tuple(term * scale for term in self.factor))
        return scaled.plus(_Formula((shift,)))

    def gated(self, gate: str, scale: float = 1, shift: float = 0) -> _Formula | None:
        inner = None if self.gate else self.linear(scale, shift)
        return inner and _Formula((1.0,), gate, inner.factor)

    @property
    def is_plausible(self) -> bool:
        """Whether it can be part of an activation. `x + 1e9 - 1e9` is not x."""
        numbers = (abs(number) for number in (*self.factor, self.offset) if number)
        is_moderate = all(1 / _MOST_COEFFICIENT < each < _MOST_COEFFICIENT for each in numbers)
        return is_moderate and len(self.factor) <= _MOST_TERMS

    @property
    def activation(self) -> str | None:
        if not self.offset and _equal(self.factor, _X):
            for kind, (gate, argument) in _ACTIVATIONS.items():
                if self.gate == gate and _equal(self.argument, argument):
                    return kind
        return None


def recognise_activations(draft: Draft) -> Draft:
    known: dict[Value, dict[Value, _Formula]] = {}

    def formulas(value: Value) -> dict[Value, _Formula]:
        return {value: _Formula(_X), **known.get(value, {})}

    def recognise(node: Node, _: Sweep) -> Answer:
        if not is_arithmetic(node) or len(node.links) != 1:
            return None
        (link,), affine, found = node.links, Affine.of(node), {}
        is_scalar = affine and not (affine.scale.ndim or affine.shift.ndim)
        operands = formulas(link.operand) if link.operand else {}
        for x, src in formulas(node.src).items():
            if affine and is_scalar:
                formula = src.linear(float(affine.scale), float(affine.shift))
            else:
                formula = _apply(link, src, operands.get(x))
            others = operands[x].nodes if x in operands else ()
            nodes = tuple(dict.fromkeys((*src.nodes, *others, node)))
            if not formula or not formula.is_plausible or len(nodes) > _MOST_NODES:
                continue
            if kind := formula.activation:
                names = tuple(name for part in nodes for name in part.names)
                return [eltwise(x, [Link(PostOp(kind=kind, alpha=AS_PRODUCT))], node.output, names)]
            found[x] = replace(formula, nodes=nodes)
        known[node.output] = found
        return None

    return Sweep(draft).apply(recognise)


def _apply(link: Link, src: _Formula, operand: _Formula | None) -> _Formula | None:
    op = link.op
    match op.kind:
        case "mul" if operand:
            return src.times(operand)
        case "add" if operand:
            return src.plus(operand)
        case "pow" if op.alpha == 3:
            return (square := src.times(src)) and square.times(src)
        case "pow" if op.alpha == 2:
            return src.times(src)
        case "sigmoid":
            return src.gated("sigmoid")
        case "hardsigmoid":
            return src.gated("ramp", op.alpha, op.beta)
        case "tanh":
            return (gate := src.gated("sigmoid", 2)) and gate.linear(2, -1)
        case "erf":
            return (gate := src.gated("erf")) and gate.linear(2, -1)
        case "clip" if 0 < (width := op.beta - op.alpha) < math.inf:
            gate = src.gated("ramp", 1 / width, -op.alpha / width)
            return gate and gate.linear(width, op.alpha)
    return None


def _equal(ours: Polynomial, theirs: Polynomial) -> bool:
    pairs = zip(ours, theirs, strict=False)
    is_close = all(math.isclose(a, b, rel_tol=_TOLERANCE) for a, b in pairs)
    return is_close and len(ours) == len(theirs)
