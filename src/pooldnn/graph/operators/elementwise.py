"""Formulas on values of any rank, with NumPy's broadcasting."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from pooldnn.core.dtypes import DType
from pooldnn.core.formula import Apply, Argument, Constant, Formula, select
from pooldnn.core.symbols import same
from pooldnn.graph.ir.builder import Builder
from pooldnn.graph.ir.kernels import Map
from pooldnn.graph.ir.values import Value, inverse
from pooldnn.graph.operators import views
from pooldnn.graph.operators.views import Operand


def mapped(
    graph: Builder, function: Callable[..., Formula], *operands: Operand, dtype: DType | None = None
) -> Value:
    """One node that applies `function` to the operands' elements.

    Floats come to it in f32, or in f64 if the first of them or `dtype` is that. A float result is
    rounded once, to `dtype` or else to that first float's.
    """
    values = list(map(views.as_value, operands))
    first = next((x.dtype for x in values if x.dtype.is_float), dtype or DType.f32)
    real = DType.f64 if DType.f64 in (first, dtype) else DType.f32
    values = views.broadcastable(graph, [_as_real(x, real) for x in values])
    leader = max(values, key=partial(_precedence, graph))
    inputs = [x for x in dict.fromkeys([leader, *values]) if x is leader or not _is_number(x)]

    def element(x: Value) -> Formula:
        if x not in inputs:
            return Constant.of(x.constant.reshape(()), x.dtype)
        stored = Argument(inputs.index(x), x.dtype)
        return stored.cast(real) if x.dtype.is_float else stored

    formula = function(*map(element, values)).rewritten(_simplified)
    formula = formula.cast(dtype or first) if formula.dtype.is_float else formula
    return with_leader(graph, formula, inputs)


def with_leader(graph: Builder, formula: Formula, inputs: Sequence[Value]) -> Value:
    """A map, on the axes that its first input had before any transposition, so that it can fuse."""
    axes = views.untransposed(graph, inputs[0])[1]
    inputs = [views.transpose(graph, x, inverse(axes)) for x in inputs]
    return views.transpose(graph, graph.add(Map(formula=formula), *inputs), axes)


def _precedence(graph: Builder, x: Value) -> tuple[bool, int, bool]:
    long_axes = [same(extent, 1) for extent in x.shape].count(False)
    return not x.is_constant, long_axes, views.untransposed(graph, x)[0] is not x


def applied(graph: Builder, function: str, *operands: Operand) -> Value:
    """One of `core.functions`, such as `add`, of the operands."""
    return mapped(graph, lambda x, *others: x.then(function, *others), *operands)


def cast(graph: Builder, x: Value, dtype: DType) -> Value:
    """x in another dtype, converted as by `Formula.cast`."""
    return x if x.dtype == dtype else with_leader(graph, Argument(0, x.dtype).cast(dtype), [x])


def remainder(x: Formula, y: Formula, *, is_floored: bool) -> Formula:
    """The remainder of integers. It has the sign of y if `is_floored`, and else that of x."""
    rest = x - x / y * y
    differs = rest.then("xor", y).then("less", 0).then("and", rest.cast(DType.boolean))
    return select(differs, rest + y, rest) if is_floored else rest


def computed_in(x: Value) -> DType:
    return DType.f64 if x.dtype == DType.f64 else DType.f32


def _is_number(x: Value) -> bool:
    return x.is_constant and x.size == 1


def _as_real(x: Value, real: DType) -> Value:
    if not (x.is_constant and x.dtype.is_float) or x.dtype == real:
        return x
    with np.errstate(over="ignore", under="ignore"):
        return Value.of(x.constant.astype(real.numpy))


def _simplified(term: Formula) -> Formula | None:
    """A quicker term with the same result, where an operand is one number."""
    if not isinstance(term, Apply) or not isinstance(last := term.operands[-1], Constant):
        return None
    if not term.arguments:
        return Constant.of(term.compute([]), term.dtype)
    if not term.dtype.is_float or not math.isfinite(number := last.number):
        return None
    x: Formula = term.operands[0]
    if term.function == "div" and abs(math.frexp(number)[0]) == 0.5 and 1e-30 < abs(number) < 1e30:
        return x.then("mul", 1 / number)  # which is exact for a power of two
    if term.function == "prelu" and number:
        return x.then("relu", number)
    ends = {"maximum": (number, math.inf), "minimum": (-math.inf, number)}.get(term.function)
    return x.then("clip", *ends) if ends else None
