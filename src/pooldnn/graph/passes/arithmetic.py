"""What the rules about formulas share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pooldnn.core.dtypes import Array, DType
from pooldnn.core.formula import Apply, Argument, Constant, Formula
from pooldnn.graph.ir.kernels import Windowed, is_plain_product
from pooldnn.graph.ir.program import Node
from pooldnn.graph.ir.values import Value

# By the function and the side that x is on: the scale and the shift, if the other side is c.
_LINES: dict[tuple[str, int], Callable[[Array], tuple[Any, Any]]] = {
    **dict.fromkeys([("add", 0), ("add", 1)], lambda c: (1.0, c)),
    **dict.fromkeys([("mul", 0), ("mul", 1)], lambda c: (c, 0.0)),
    ("sub", 0): lambda c: (1.0, -c),
    ("sub", 1): lambda c: (-1.0, c),
    ("div", 0): lambda c: (1 / c, 0.0),
}
_MOST_ELEMENTS = 1 << 20  # of a scale or a shift that is worth working out


def stores_its_result(node: Node) -> bool:
    """Whether it is a kernel with no formula, whose floats are those that it computes in."""
    is_bare = isinstance(node.op, Windowed) and isinstance(node.op.formula, Argument)
    return is_bare and (node.src.dtype != DType.f64 or node.output.dtype == DType.f64)


def is_bare_product(node: Node) -> bool:
    """Whether it is a plain product into which no function has been fused."""
    return is_plain_product(node) and not node.op.formula.function_count


def result_in(formula: Formula) -> Argument:
    """The argument that stands for a kernel's own result."""
    (result,) = (each for each in formula.arguments if not each.index)
    return result


def only_reader(formula: Formula, x: Formula) -> Formula | None:
    """The term that has x as an operand, if the formula uses x just once."""
    return next(t for t in formula.terms if x in t.operands) if formula.uses[x] == 1 else None


def replaced(formula: Formula, old: Formula, new: Formula) -> Formula:
    """The formula with one of its terms exchanged, wherever that occurs."""
    return formula.rewritten(lambda term: new if term == old else None)


class Line(NamedTuple):
    """`x * scale + shift`. Each is a finite f64 array that broadcasts to x, or has no axis."""

    x: Formula
    scale: Array
    shift: Array

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, term: Formula, inputs: Sequence[Value] = ()) -> Line | None:
        """The term as a line, if it is one function by a number or a constant among `inputs`."""
        if not (isinstance(term, Apply) and term.dtype.is_float):
            return None
        if term.function == "linear":
            return cls(term.operands[0], *map(np.array, term.parameters))
        for side, x in enumerate(term.operands):
            rule = _LINES.get((term.function, side))
            if rule and (c := _numbers(term.operands[1 - side], inputs)) is not None:
                numbers = list(map(np.asarray, rule(c)))
                return cls(x, *numbers) if all(np.isfinite(n).all() for n in numbers) else None
        return None


def _numbers(term: Formula, inputs: Sequence[Value]) -> Array | None:
    if isinstance(term, Constant):
        return term.array.astype(np.float64)
    value = inputs[term.index] if isinstance(term, Argument) and inputs else None
    if not (value and value.is_constant and value.size <= _MOST_ELEMENTS):
        return None
    return value.constant.astype(np.float64).reshape(() if value.size == 1 else value.shape)
