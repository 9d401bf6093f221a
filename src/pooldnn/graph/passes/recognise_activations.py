"""Make one function of several terms of a formula that spell swish, hardswish or GELU.

Each of those is `x * gate(polynomial(x))`, in whatever order. So every term is worked out in that
form, in each recent term x on which alone it depends, and then looked up.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from pooldnn.core.formula import Apply, Formula
from pooldnn.core.functions import AS_PRODUCT, GELU_CUBIC, GELU_SLOPE
from pooldnn.graph.ir.kernels import KernelOp, with_formula
from pooldnn.graph.ir.program import Node
from pooldnn.graph.passes.arithmetic import Line
from pooldnn.graph.passes.rewriting import Answer, Rewriter, at_every_node

Polynomial = tuple[float, ...]  # from the constant term up

_X = (0.0, 1.0)
_MOST_STEPS = 12  # in a row; GELU by tanh takes nine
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
class _Gated:
    """`factor(x) * (offset + gate(argument(x)))`, or with no gate `factor(x)`."""

    factor: Polynomial
    gate: str | None = None
    argument: Polynomial = ()
    offset: float = 0.0
    steps: int = 0  # on the longest way from x

    def times(self, other: _Gated) -> _Gated | None:
        if self.gate and other.gate:
            return None
        factor = tuple(np.convolve(self.factor, other.factor).tolist())
        return replace(self if self.gate else other, factor=factor)

    def plus(self, other: _Gated) -> _Gated | None:
        if other.factor == (0,):
            return self
        if not self.gate and not other.gate:
            terms = itertools.zip_longest(self.factor, other.factor, fillvalue=0.0)
            return _Gated(tuple(map(sum, terms)))
        if other.gate or len(self.factor) > 1 or len(other.factor) > 1 or not self.factor[0]:
            return None
        return replace(self, offset=self.offset + other.factor[0] / self.factor[0])

    def linear(self, scale: float, shift: float) -> _Gated | None:
        scaled = replace(self, factor=tuple(term * scale for term in self.factor))
        return scaled.plus(_Gated((shift,)))

    def gated(self, gate: str, scale: float = 1, shift: float = 0) -> _Gated | None:
        inner = None if self.gate else self.linear(scale, shift)
        return inner and _Gated((1.0,), gate, inner.factor)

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


@at_every_node
def recognise_activations(node: Node, _: Rewriter) -> Answer:
    if not isinstance(node.op, KernelOp) or max(node.op.formula.uses.values(), default=0) < 2:
        return None
    known: dict[Formula, dict[Formula, _Gated]] = {}

    def forms(term: Formula) -> dict[Formula, _Gated]:
        return {term: _Gated(_X), **known.get(term, {})}

    def recognised(term: Formula) -> Formula | None:
        if not isinstance(term, Apply):
            return None
        line, known[term] = Line.of(term, node.inputs), {}
        if line and (line.scale.ndim or line.shift.ndim):
            return None
        others = forms(term.operands[-1])
        for x, first in forms(line.x if line else term.operands[0]).items():
            if line:
                form = first.linear(float(line.scale), float(line.shift))
            else:
                form = _applied(term, first, others.get(x))
            if form and form.is_plausible and first.steps < _MOST_STEPS:
                if kind := form.activation:
                    return x.then(kind, AS_PRODUCT)
                known[term][x] = replace(form, steps=first.steps + 1)
        return None

    formula = node.op.formula.rewritten(recognised)
    return None if formula == node.op.formula else [with_formula(node, formula)]


def _applied(term: Apply, src: _Gated, operand: _Gated | None) -> _Gated | None:
    alpha, beta, *_ = *term.parameters, 0, 0
    match term.function:
        case "mul" if operand:
            return src.times(operand)
        case "add" if operand:
            return src.plus(operand)
        case "pow" if alpha == 3:
            return (square := src.times(src)) and square.times(src)
        case "pow" if alpha == 2:
            return src.times(src)
        case "sigmoid":
            return src.gated("sigmoid")
        case "hardsigmoid":
            return src.gated("ramp", alpha, beta)
        case "tanh":
            return (gate := src.gated("sigmoid", 2)) and gate.linear(2, -1)
        case "erf":
            return (gate := src.gated("erf")) and gate.linear(2, -1)
        case "clip" if 0 < (width := beta - alpha) < math.inf:
            gate = src.gated("ramp", 1 / width, -alpha / width)
            return gate and gate.linear(width, alpha)
    return None


def _equal(ours: Polynomial, theirs: Polynomial) -> bool:
    pairs = zip(ours, theirs, strict=False)
    is_close = all(math.isclose(a, b, rel_tol=_TOLERANCE) for a, b in pairs)
    return is_close and len(ours) == len(theirs)
