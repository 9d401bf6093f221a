"""From a window's reduced state to what is stored: divisor, quantization, post-ops, workspace."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from pooldnn.codegen.conversions import storage, to_float
from pooldnn.codegen.values import I32, I64, U16, Int, Operand, Type, Value
from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.core.dtypes import DType
from pooldnn.core.output_stage import Arithmetic
from pooldnn.kernel.output import Result, finish
from pooldnn.kernel.view import Tensor
from pooldnn.pooling.kernels.geometry import Span
from pooldnn.pooling.kernels.problem import Plane, Problem
from pooldnn.pooling.kernels.reduction import Reduction, State

# Up to here n * (1 / n) is 1 in f32, so a flat region keeps its value without a division.
_RECIPROCAL_TAPS = 40


class Place(Protocol):
    """Where a vector of outputs goes."""

    @property
    def plane(self) -> Plane: ...
    def load_operand(self, tensor: Tensor) -> Value: ...
    def store(self, tensor: Tensor, x: Value) -> None: ...


@dataclass(frozen=True)
class Counts:
    """What a window holds. Along W, lanes may differ."""

    depth: Span
    height: Span
    real_across: Operand
    padded_across: Operand

    def real(self, kind: Type) -> Operand:
        return _product(kind, self.depth.real, self.height.real, self.real_across)

    def divisor(self, problem: Problem, kind: Type) -> Operand:
        if not problem.alg.is_average or problem.divisor_override:
            return problem.divisor_override or 1
        if problem.alg == "avg_exclude_padding":
            return self.real(kind)
        return _product(kind, self.depth.padded, self.height.padded, self.padded_across)


def _product(kind: Type, depth: Int, height: Int, across: Operand) -> Operand:
    rows = depth * height
    first, second = (n.to(kind) if isinstance(n, Value) else n for n in (rows, across))
    return first * second


def write(
    b: VectorBuilder, reduction: Reduction, state: State, place: Place, counts: Counts
) -> None:
    problem, plane = reduction.problem, place.plane
    if plane.workspace:
        place.store(plane.workspace, state[1].to(storage(plane.workspace.view.dtype)))
    x = reduction.result(b, state)
    same_form = problem.src.dtype == problem.dst.dtype and x.type.bits == 8 * problem.dst.dtype.size
    if not (problem.alg.is_extremum and problem.stage.changes_nothing and same_form):
        x = _finished(b, problem, x, place, counts)
    place.store(plane.dst, x)


def _finished(b: VectorBuilder, problem: Problem, x: Value, place: Place, counts: Counts) -> Value:
    def operand(index: int) -> tuple[Value, DType]:
        tensor = place.plane.operands[index]
        return place.load_operand(tensor), tensor.view.dtype

    if problem.stage.arithmetic == Arithmetic.real:
        x, divisor = _real_quotient(b, problem, x, counts)
        return finish(b, problem.stage, Result(x, operand, divisor=divisor))
    if (mean := _mean_of_bytes(problem, x, counts)) is not None:
        return mean
    stage = problem.stage
    largest_divisor = abs(problem.divisor_override or problem.taps) if problem.alg.is_average else 1
    if stage.arithmetic == Arithmetic.fixed_point:
        assert isinstance(stage.left_shift, int)
        magnitude = _magnitude(problem) << stage.left_shift
    else:
        magnitude = _magnitude(problem) + abs(stage.zero_point) * largest_divisor
    x = _less_zero_point(problem, x, counts, max(magnitude, largest_divisor))
    divisor = counts.divisor(problem, x.type.element)
    return finish(b, stage, Result(x, operand, divisor=divisor, magnitude=magnitude))


def _magnitude(problem: Problem) -> int:
    """A bound on an integer result, with or without src's zero point."""
    low, high = problem.src.dtype.bounds
    return (high - low) * (1 if problem.alg.is_extremum else problem.real_taps)


def _less_zero_point(problem: Problem, x: Value, counts: Counts, magnitude: int) -> Value:
    """The result in steps of src's scale, in a type that holds `magnitude`."""
    kind, zero_point = I32 if magnitude < 2**31 else I64, problem.zero_point
    if not zero_point:
        return x.to(kind)
    return x.to(kind) - (1 if problem.alg.is_extremum else counts.real(kind)) * zero_point


def _mean_of_bytes(problem: Problem, total: Value, counts: Counts) -> Value | None:
    """A plain average of a known count, in the 16-bit lanes that it was summed in, or None.

    LLVM turns an unsigned division by a constant into one multiplication.
    """
    src, count = problem.src.dtype, counts.divisor(problem, I32)
    plain = (
        problem.alg.is_average and not problem.divisor_override and problem.stage.changes_nothing
    )
    zero_point_cancels = not problem.zero_point or not any(a.is_clipped for a in problem.axes)
    fits = src.size == 1 and src == problem.dst.dtype and problem.taps <= 256
    if not (plain and zero_point_cancels and fits) or isinstance(count, Value):
        return None
    lowest, rounding = src.bounds[0], problem.stage.rounding
    raised = total.view(U16) - lowest * count
    if rounding == "floor":
        half: Operand = 0
    elif rounding == "half_up" or count % 2:
        half = count // 2
    elif rounding == "half_even":
        half = (raised // count & 1) + (count // 2 - 1)
    else:
        half = (total >= 0).to(U16) + (count // 2 - 1)
    return ((raised + half) // count + lowest).to(storage(src))


def _real_quotient(
    b: VectorBuilder, problem: Problem, x: Value, counts: Counts
) -> tuple[Value, Operand]:
    """The result, and what is left to divide it by."""
    src, real = problem.src.dtype, storage(problem.stage.real)
    if not x.type.is_float and src.is_float:
        x = to_float(b, x, src)
    elif not x.type.is_float:
        x = _less_zero_point(problem, x, counts, _magnitude(problem))
    divisor = counts.divisor(problem, real)
    # Narrower results and integers must round as a true quotient does.
    is_f32 = src.is_float and problem.dst.dtype == problem.stage.real == DType.f32
    if is_f32 and problem.taps <= _RECIPROCAL_TAPS and not problem.divisor_override:
        return x.to(real) * (1 / divisor), 1
    return x, divisor
