"""Exact sums and averages of 64-bit integers."""

from __future__ import annotations

from pooldnn.codegen.conversions import divide_exactly, round_quotient
from pooldnn.codegen.values import F64, I64, Operand, Value
from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.core.precision import Rounding
from pooldnn.kernel.reducer import State
from pooldnn.pooling.problem import Problem
from pooldnn.pooling.reduction.base import Reduction

_HALF = 32
_LOW_HALF = 2**_HALF - 1


class LongSum(Reduction):
    """A state is the sum, wrapped around, and the sum of the upper halves, which cannot wrap."""

    types = (I64, I64)
    identities = (0, 0)

    def __init__(self, problem: Problem) -> None:
        self.problem, self.dtype = problem, problem.src.dtype

    @property
    def step_cycles(self) -> float:
        return 1

    def _lift(self, b: VectorBuilder, stored: Value) -> State:
        return stored.view(I64), (stored >> _HALF).view(I64)

    def result(self, b: VectorBuilder, state: State) -> Value:
        """The sum as a float."""
        high, low = _digits(state)
        return high.to(F64) * 2.0**_HALF + low.to(F64)

    def quotient(self, b: VectorBuilder, state: State, divisor: Operand) -> Value:
        if not isinstance(divisor, Value) and divisor < 0:
            state, divisor = (0 - state[0], 0 - state[1]), -divisor
        high, low = _digits(state)
        if isinstance(divisor, Value) or divisor != 1:
            high, low = self._divided(b, high, low, b.value(divisor, high.type))
        least, greatest = self.problem.dst.dtype.bounds
        if self.problem.dst.dtype.size < 8:
            whole = b.min(b.max(high, -2), 1) << _HALF | low
            return b.min(b.max(whole, least), greatest).to(self.problem.dst.element)
        whole = b.select(high > greatest >> _HALF, greatest, high << _HALF | low)
        return b.select(high < least >> _HALF, least, whole).view(self.problem.dst.element)

    def _divided(self, b: VectorBuilder, high: Value, low: Value, by: Value) -> tuple[Value, Value]:
        """Long division, a digit at a time."""
        problem = self.problem
        magnitude = max(problem.taps, abs(problem.divisor_override or 0)) << _HALF
        upper = divide_exactly(b, high, by, Rounding.floor, magnitude)
        rest = (high - upper * by) << _HALF | low
        lower = divide_exactly(b, rest, by, Rounding.floor, magnitude)
        sign = high >> 63  # the lower digit borrows it, for ties that go away from zero
        lower = round_quotient(
            b, lower + (sign << _HALF), rest - lower * by, by, problem.stage.rounding
        )
        return upper - sign + (lower >> _HALF), lower & _LOW_HALF


def _digits(state: State) -> tuple[Value, Value]:
    """The total as `high * 2**32 + low`, with `low` from 0 to below `2**32`."""
    wrapped, uppers = state
    return uppers + ((wrapped - (uppers << _HALF)) >> _HALF), wrapped & _LOW_HALF
