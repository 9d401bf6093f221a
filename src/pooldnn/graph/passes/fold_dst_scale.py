"""Move the division by dst's scale back through the formula, into a product that is there anyway.

A division is the output stage's slowest instruction, and a kernel that holds no scale can serve
several layers. A step that reads floats keeps its division and its order, which define it.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np

from pooldnn.core.attributes import UNQUANTIZED, Quantization
from pooldnn.core.dtypes import Array, DType
from pooldnn.core.errors import InvalidArguments
from pooldnn.core.formula import Apply, Argument, Constant, Formula
from pooldnn.graph.ir.kernels import Layer, Map, with_formula
from pooldnn.graph.ir.program import Node
from pooldnn.graph.ir.rows import OverRows
from pooldnn.graph.ir.values import Value
from pooldnn.graph.passes.arithmetic import only_reader, replaced, result_in
from pooldnn.graph.passes.quantized import reads_bytes, stored_bytes
from pooldnn.graph.passes.rewriting import Answer, Rewriter, at_every_node

_OF_BOTH_SIDES = "add", "sub", "maximum", "minimum"  # k * f(x, y) = f(k * x, k * y)
_MOST_FACTOR = 2.0**60  # far from where f32 overflows
_MOST_SHIFT = 2.0**12  # in units of dst; once scaled, a larger one would cancel less exactly


@at_every_node
def fold_dst_scale(node: Node, _: Rewriter) -> Answer:
    if not (stored := stored_bytes(node)) or not reads_bytes(node):
        return None
    (real, scale, zero_point, rounding), op = stored, node.op
    is_exact = isinstance(real, Argument) and op.src_quant == Quantization(scale, zero_point)
    if scale == 1 or (is_exact and not isinstance(op, Layer | OverRows)):
        return None
    with suppress(InvalidArguments):  # a scale has left the range of f32
        scaling = _Scaling(node, real)
        scaled = scaling.times(real, 1 / scale)
        if not isinstance(op, Map) and op.is_proportional:
            op, scaled = _into_units(op, scaled)
        formula = scaled.quantized(node.output.dtype, 1.0, zero_point, rounding)
        return [with_formula(replace(node, op=op), formula, scaling.constants)]
    return None


class _Scaling:
    """Multiplying parts of a node's formula. `constants` are the new operands that this needs."""

    def __init__(self, node: Node, formula: Formula) -> None:
        self._inputs, self._uses = node.inputs, formula.uses
        self.constants: dict[int, Value] = {}

    def times(self, term: Formula, factor: float) -> Formula:
        """`term * factor`, with the factor as far in as it goes, but not into a shared term."""
        if not 1 / _MOST_FACTOR < factor < _MOST_FACTOR:
            raise InvalidArguments(f"the factor {factor} could overflow")
        if isinstance(term, Constant):
            return Constant.of(term.number * factor, term.dtype)
        if (numbers := self._numbers(term)) is not None:
            index = len(self._inputs) + len(self.constants)
            self.constants[index] = Value.of(numbers * np.float32(factor))
            return Argument(index, term.dtype)
        if factor == 1 or not isinstance(term, Apply) or self._uses[term] > 1:
            return _line(term, factor)
        (x, *others), function = term.operands, term.function
        alpha, beta, *_ = *term.parameters, 0, 0
        if function == "dequantize":
            return x.dequantized(term.dtype, _scaled(Quantization(alpha), factor).scale, beta)  # type: ignore[arg-type]
        if function == "clip":
            return self.times(x, factor).then("clip", alpha * factor, beta * factor)
        if function == "linear" and alpha > 0 and not beta:
            return self.times(x, factor * alpha)
        if function == "linear" and abs(beta * factor) < _MOST_SHIFT:
            return x.then("linear", alpha * factor, beta * factor)
        if function == "mul" and isinstance(y := others[0], Apply) and y.function == "dequantize":
            units = y.operands[0].dequantized(y.dtype, 1.0, y.parameters[1])
            return self.times(x, factor * y.parameters[0]) * units
        if function in ("relu", "abs", "prelu", "div", "mul"):
            return replace(term, operands=(self.times(x, factor), *others))
        is_free = (self._takes_it_free(y, factor) for y in term.operands)
        if function in _OF_BOTH_SIDES and any(is_free):
            return replace(term, operands=tuple(self.times(y, factor) for y in term.operands))
        return _line(term, factor)

    def _takes_it_free(self, term: Formula, factor: float) -> bool:
        numbers = term.array if isinstance(term, Constant) else self._numbers(term)
        is_small = numbers is not None and float(np.abs(numbers).max()) * factor < _MOST_SHIFT
        return is_small or term.function == "dequantize"

    def _numbers(self, term: Formula) -> Array | None:
        """Those of an operand that is a constant of floats, such as a bias."""
        if not (isinstance(term, Argument) and term.index and term.dtype == DType.f32):
            return None
        return self._inputs[term.index].constant if self._inputs[term.index].is_constant else None


def _line(term: Formula, factor: float) -> Formula:
    return term if factor == 1 else term.then("linear", factor, 0)


def _into_units(op: Layer, formula: Formula) -> tuple[Layer, Formula]:
    """Where the formula starts by scaling the op's result, its quantizations take that over."""
    result, factor = result_in(formula), 1.0
    if (first := only_reader(formula, result)) and first.function == "linear":
        slope, shift = first.parameters
        if slope > 0 and not shift:
            factor, formula = slope, replaced(formula, first, result)
    src = _scaled(op.src_quant or UNQUANTIZED, factor)
    if not isinstance(op, Layer) or getattr(op, "weights_dtype", None):  # floats have no scale
        return replace(op, src_quant=src), formula
    weights = _scaled(op.weights_quant or UNQUANTIZED, src.scale)
    return replace(op, src_quant=Quantization(1.0, src.zero_point), weights_quant=weights), formula


def _scaled(quant: Quantization, factor: float | tuple[float, ...]) -> Quantization:
    return Quantization(np.multiply(quant.scale, factor).tolist(), quant.zero_point)
