"""Tensors whose elements follow from open sizes, such as a shape or a range.

A small one lists its elements as expressions, and ops on it are worked out at once. So
`Concat(Shape(x)[:2], [12, -1])` leaves no node, and a reshape can read it. One that a kernel reads
is filled in for each new size, before the run.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pooldnn.core.dtypes import Array, DType
from pooldnn.core.errors import InvalidArguments
from pooldnn.core.formula import Apply, Argument, Constant, Formula
from pooldnn.core.symbols import called, greatest, is_open, least
from pooldnn.graph.ir.kernels import Map
from pooldnn.graph.ir.moves import Move
from pooldnn.graph.ir.program import Op
from pooldnn.graph.ir.values import Recipe, Shape, TensorType, Value

MOST_LISTED = 64  # elements


@dataclass(frozen=True)
class _Listed:
    """A recipe whose sizes are the elements themselves."""

    shape: Shape

    def __call__(self, *elements: Any) -> Array:
        return np.array(elements).reshape(self.shape)


def listed(elements: Any, dtype: DType) -> Value:
    """A value of these numbers or open sizes, which may be nested as for an array."""
    array = np.asarray(elements, object)
    if not any(map(is_open, array.flat)):
        return Value.of(array.astype(dtype.numpy))
    return Value(array.shape, dtype, contents=Recipe(_Listed(array.shape), (*array.flat,)))


def is_listed(x: Value) -> bool:
    """Whether `listed` made it of at least one open size."""
    return isinstance(x.contents, Recipe) and isinstance(x.contents.make, _Listed)


def elements_of(x: Value) -> Array:
    """Those of a constant or a listed value, as an array of objects."""
    if isinstance(x.contents, Recipe):
        return np.array(x.contents.sizes, object).reshape(x.shape)
    return x.constant.astype(object)


def evenly_spaced(start: Any, stop: Any, step: Any, dtype: DType) -> Value:
    """The numbers from `start` on that come before `stop`."""
    if dtype.is_float:
        count = called(_count_of_floats, start, stop, step)
    else:
        count = -1 if step == 0 else greatest(-((start - stop) // step), 0)
    if count < 0:
        raise InvalidArguments(f"steps of {step} do not lead from {start} to {stop}")
    number = dtype.numpy.type

    def make(start: Any, step: Any, count: int) -> Array:
        return np.asarray(number(start) + np.arange(count, dtype=number) * number(step))

    return Value((count,), dtype, contents=Recipe(make, (start, step, count)))


def _count_of_floats(start: float, stop: float, step: float) -> int:
    """-1 if there is no end to them. Expressions compare only as integers, so this does it all."""
    count = (stop - start) / step if step else math.nan
    return max(math.ceil(count), 0) if math.isfinite(count) else -1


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
    return called(_InNumPy(replace(term, operands=arguments)), first, *others)


@dataclass(frozen=True)
class _InNumPy:
    """A formula as a function of plain numbers. Equal ones give one expression."""

    formula: Formula

    def __call__(self, *numbers: Any) -> Any:
        return self.formula.compute(list(map(np.asarray, numbers))).item()
