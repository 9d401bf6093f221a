"""Ops on tensors that list open sizes, which are worked out at once.

So `Concat(Shape(x)[:2], [12, -1])` leaves no node, and a reshape can read it.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pooldnn.core.dtypes import DType
from pooldnn.core.formula import Apply, Argument, Constant, Formula, OfNumbers
from pooldnn.core.symbols import called, greatest, is_open, least
from pooldnn.graph.ir.kernels import Map
from pooldnn.graph.ir.moves import Move
from pooldnn.graph.ir.program import Op
from pooldnn.graph.ir.recipes import MOST_LISTED, elements_of, is_listed, listed
from pooldnn.graph.ir.values import TensorType, Value


def worked_out(op: Op, inputs: Sequence[Value], result: TensorType) -> Value | None:
    """The op's result, if it is small and its inputs are listed or constant."""
    if not (any(map(is_listed, inputs)) and all(x.is_constant or is_listed(x) for x in inputs)):
        return None
    if max(math.prod(result.shape), *(x.size for x in inputs)) > MOST_LISTED:
        return None
    arrays = list(map(elements_of, inputs))
    if isinstance(op, Map):
        each = np.frompyfunc(lambda *elements: _element(op.formula, elements), len(arrays), 1)
        return listed(each(*arrays), result.dtype)
    return listed(op.compute(*arrays)[0], result.dtype) if isinstance(op, Move) else None


def _cut_quotient(x: int, y: int) -> int:
    return 0 if y == 0 else abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


# What expressions can do themselves, unless it overflows.
_WIDE = DType.s32, DType.s64
_OF_INTEGERS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _cut_quotient,
    "abs": abs,
    "maximum": greatest,
    "minimum": least,
    "equal": operator.eq,
    "less": operator.lt,
    "less_or_equal": operator.le,
}


def _element(formula: Formula, arguments: Sequence[Any]) -> Any:
    known: dict[Formula, Any] = {}
    for term in formula.terms:
        if isinstance(term, Apply):
            known[term] = _applied(term, *(known[each] for each in term.operands))
        else:
            known[term] = term.number if isinstance(term, Constant) else arguments[term.index]  # type: ignore[attr-defined]
    return known[formula]


def _applied(term: Apply, first: Any, *others: Any) -> Any:
    if term.function == "select" and not is_open(first):
        return others[0 if first else 1]
    if term.operands[0].dtype in _WIDE and any(map(is_open, (first, *others))):
        is_kept = term.function == "cast" and term.dtype in _WIDE
        if function := operator.pos if is_kept else _OF_INTEGERS.get(term.function):
            result, (low, high) = function(first, *others), term.dtype.bounds
            if low <= result <= high:
                return result
    arguments = tuple(Argument(index, each.dtype) for index, each in enumerate(term.operands))
    return called(OfNumbers(replace(term, operands=arguments)), first, *others)
