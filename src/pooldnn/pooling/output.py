"""From a window's reduced state to the output stage: the workspace, zero point and divisor."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

from pooldnn.codegen.conversions import as_stored, storage, to_float
from pooldnn.codegen.values import F64, I32, I64, U16, Int, Operand, Type, Value
from pooldnn.core.dtypes import DType
from pooldnn.core.output_stage import Arithmetic, OutputStage
from pooldnn.kernel.output import Result, finish
from pooldnn.kernel.reducer import State
from pooldnn.kernel.view import Tensor
from pooldnn.pooling.problem import Plane, Problem
from pooldnn.pooling.reduction import Reduction, reduction_for
from pooldnn.pooling.reserved import off_nodata
from pooldnn.pooling.windows import Span

# Up to here n * (1 / n) is 1 in f32, so a flat region keeps its value without a division.
_RECIPROCAL_TAPS = 40
_OPERATIONS_A_FUNCTION = 6

Spans = Sequence[Span]  # of a window's three axes; only the last may differ between lanes
Operands = Callable[[int], Value]


class Destination(Protocol):
    """Where a vector of outputs goes."""

    @property
    def plane(self) -> Plane: ...
    def load_operand(self, tensor: Tensor) -> Value: ...
    def store(self, tensor: Tensor, x: Value) -> None: ...


def write(reduction: Reduction, state: State, to: Destination, spans: Spans) -> None:
    b, problem, plane = to.plane.b, reduction.problem, to.plane

    def operand(index: int) -> Value:
        return to.load_operand(plane.operands[index])

    if (count := reduction.count(state)) is not None:
        depth, height, width = spans
        spans = [depth._replace(real=1), height._replace(real=1), width._replace(real=count)]
    is_gap = reduction.lacks_values(state) if problem.gaps.fewest else None
    if plane.workspace:
        index = state[-1] if is_gap is None else b.select(is_gap, -1, state[-1])
        to.store(plane.workspace, index.to(plane.workspace.view.element))

    def stored_by(stage: OutputStage) -> Value:
        own = reduction if stage is problem.stage else reduction_for(replace(problem, stage=stage))
        return _stored(plane, own, state, spans, operand)

    gaps = replace(problem.gaps, reserved=None) if only_compares(problem) else problem.gaps
    stored = off_nodata(b, gaps, problem.stage, stored_by)
    if is_gap is not None:
        fill = math.nan if gaps.fill is None else gaps.fill
        stored = b.select(is_gap, as_stored(fill, problem.dst.dtype), stored)
    elif gaps.reserved is not None and count is not None:  # an empty sum stays as it is
        stored = b.select(count.eq(0), stored_by(problem.stage), stored)
    to.store(plane.dst, stored)


def _stored(
    plane: Plane, reduction: Reduction, state: State, spans: Spans, operand: Operands
) -> Value:
    b, problem, x = plane.b, reduction.problem, reduction.result(plane.b, state)
    if only_compares(problem) and x.type.bits == problem.dst.element.bits:
        return x
    if problem.stage.arithmetic == Arithmetic.real:
        x, by = _real_quotient(plane, problem, x, spans)
        return finish(b, problem.stage, Result(x, operand, divisor=by))
    if (quotient := reduction.quotient(b, state, divisor(problem, spans, I64))) is not None:
        return quotient
    if (mean := _mean_of_bytes(problem, x, spans)) is not None:
        return mean
    x, by, magnitude = _integer_quotient(problem, x, spans)
    return finish(b, problem.stage, Result(x, operand, divisor=by, magnitude=magnitude))


def only_compares(problem: Problem) -> bool:
    """Whether each output is one of the inputs, bit for bit."""
    is_same = problem.src.dtype == problem.dst.dtype and problem.stage.changes_nothing
    return problem.alg.is_extremum and is_same


def cycles(problem: Problem) -> float:
    """An estimate of what it takes to finish and store one vector of outputs."""
    value = 1 if only_compares(problem) else 2
    index, variance = 2 * problem.has_workspace, 6 * problem.alg.is_spread
    return value + index + variance


def post_op_operations(problem: Problem) -> int:
    """Roughly how much code the post-ops add for each vector."""
    return _OPERATIONS_A_FUNCTION * problem.stage.formula.function_count


def divisor(problem: Problem, spans: Spans, kind: Type) -> Operand:
    if not problem.alg.is_average or problem.divisor_override:
        return problem.divisor_override or 1
    counts_padding = problem.alg == "avg_include_padding"
    count = _product(kind, *(span.padded if counts_padding else span.real for span in spans))
    if problem.gaps.fewest and isinstance(count, Value) and not kind.is_float:
        return count.builder.max(count, 1)  # an empty window must not trap
    return count


def _product(kind: Type, depth: Int, height: Int, across: Int) -> Operand:
    first, second = (n.to(kind) if isinstance(n, Value) else n for n in (depth * height, across))
    return first * second


def _magnitude(problem: Problem) -> int:
    """A bound on an integer result, with or without src's zero point."""
    low, high = problem.src.dtype.bounds
    return (high - low) * (1 if problem.alg.is_extremum else problem.real_taps)


def _less_zero_point(problem: Problem, x: Value, spans: Spans, magnitude: int) -> Value:
    """The result in steps of src's scale, in a type that holds `magnitude`."""
    if problem.src.dtype.size == 8:
        return x  # which has no zero point
    kind = I32 if magnitude < 2**31 else I64
    if problem.alg.is_extremum or not problem.zero_point:
        return x.to(kind) - problem.zero_point
    return x.to(kind) - _product(kind, *(span.real for span in spans)) * problem.zero_point


def _real_quotient(plane: Plane, problem: Problem, x: Value, spans: Spans) -> tuple[Value, Operand]:
    """The result, and what is left to divide it by."""
    src, real = problem.src.dtype, storage(problem.stage.real)
    if not x.type.is_float and src.is_float:
        x = to_float(plane.b, x, src)
    elif not x.type.is_float:
        x = _less_zero_point(problem, x, spans, _magnitude(problem))
        x = x.to(F64) if src.size == 8 else x
    by = divisor(problem, spans, real)
    # Narrower results and integers must round as a true quotient does.
    is_f32 = src.is_float and problem.dst.dtype == problem.stage.real == DType.f32
    if is_f32 and problem.taps <= _RECIPROCAL_TAPS and not problem.divisor_override:
        return x.to(real) * (1 / by), 1
    return x, by


def _integer_quotient(problem: Problem, x: Value, spans: Spans) -> tuple[Value, Operand, int]:
    """The result, its divisor, and a bound on what the output stage makes of it."""
    stage = problem.stage
    largest_divisor = abs(problem.divisor_override or problem.taps) if problem.alg.is_average else 1
    if stage.arithmetic == Arithmetic.fixed_point:
        assert isinstance(stage.left_shift, int)
        magnitude = _magnitude(problem) << stage.left_shift
    else:
        magnitude = _magnitude(problem) + abs(stage.zero_point) * largest_divisor
    x = _less_zero_point(problem, x, spans, max(magnitude, largest_divisor))
    return x, divisor(problem, spans, x.type.element), magnitude


def _mean_of_bytes(problem: Problem, total: Value, spans: Spans) -> Value | None:
    """A plain average of a known count, in the 16-bit lanes that it was summed in, or None.

    LLVM turns an unsigned division by a constant into one multiplication.
    """
    src, count, stage = problem.src.dtype, divisor(problem, spans, I32), problem.stage
    plain = problem.alg.is_average and not problem.divisor_override and stage.changes_nothing
    zero_point_cancels = not problem.zero_point or not any(a.is_clipped for a in problem.axes)
    fits = src.size == 1 and src == problem.dst.dtype and problem.taps <= 256
    if not (plain and zero_point_cancels and fits) or isinstance(count, Value):
        return None
    lowest = src.bounds[0]
    raised = total.view(U16) - lowest * count
    if stage.rounding == "floor":
        half: Operand = 0
    elif stage.rounding == "half_up" or count % 2:
        half = count // 2
    elif stage.rounding == "half_even":
        half = (raised // count & 1) + (count // 2 - 1)
    else:
        half = (total >= 0).to(U16) + (count // 2 - 1)
    return ((raised + half) // count + lowest).to(storage(src))
