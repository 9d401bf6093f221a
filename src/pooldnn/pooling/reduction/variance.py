"""Variance and standard deviation."""

from __future__ import annotations

from pooldnn.codegen.conversions import to_float
from pooldnn.codegen.values import F64, Value
from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.kernel.reducer import State
from pooldnn.pooling.problem import Problem
from pooldnn.pooling.reduction.base import Reduction, where

_UNROLLED_TAPS = 64


class Variance(Reduction):
    """A state is a count, a mean, and the sum of squared deviations from that mean.

    Merging two (Chan, Golub and LeVeque) only ever adds to the squares, so the result is never
    negative, and is exactly 0 on equal values. An f32 mean would be too coarse far from zero.
    """

    types = (F64, F64, F64)
    identities = (0, 0, -0.0)  # adding -0.0 is no operation, so LLVM drops it
    zero_is_neutral = False
    across_lanes = None

    def __init__(self, problem: Problem) -> None:
        self.problem, self.dtype = problem, problem.src.dtype

    @property
    def step_cycles(self) -> float:
        return 5

    def _lift(self, b: VectorBuilder, stored: Value) -> State:
        x = to_float(b, stored, self.dtype, F64)
        counted = where(b, self._is_value(b, stored), (b.constant(x.type, 1), x), self.identities)
        return *counted, b.constant(x.type, self.identities[2])

    def extend(self, b: VectorBuilder, state: State, stored: Value, is_real: Value | None) -> State:
        """Welford's update, which is the merge with a count of 1."""
        (count, mean, squares), x = state, to_float(b, stored, self.dtype, F64)
        is_value, share = self._is_value(b, stored, is_real), 1 / (count + 1)
        (distance,) = where(b, is_value, (x - mean,), [0])
        squares = b.fma(b.fma(-distance, share, distance), distance, squares)
        count = count + 1 if is_value is None else b.select(is_value, count + 1, count)
        return count, b.fma(distance, share, mean), squares

    def combine(
        self, b: VectorBuilder, first: State, second: State, ordered: bool = False
    ) -> State:
        count, distance = first[0] + second[0], second[1] - first[1]
        share = second[0] * self._reciprocal(b, count)
        mean = b.select(first[0].eq(0), second[1], b.fma(distance, share, first[1]))
        # In this order an empty side adds 0, however large the other's mean.
        return count, mean, b.fma(distance * (share * first[0]), distance, first[2] + second[2])

    def _reciprocal(self, b: VectorBuilder, count: Value) -> Value:
        """LLVM works out the counts of a small window with no gaps, and then their quotients."""
        are_known = not self.problem.gaps.in_src and self.problem.real_taps <= _UNROLLED_TAPS
        return 1 / b.max(count, 1) if are_known else b.reciprocal(b.max(count, 1))

    def count(self, state: State) -> Value:
        return state[0]

    def result(self, b: VectorBuilder, state: State) -> Value:
        count, mean, squares = state
        squares += mean - mean  # an infinity gives NaN
        if self.problem.alg == "var":
            return squares / (count - self.problem.ddof)
        return b.intrinsic("sqrt", squares * self._reciprocal(b, count - self.problem.ddof))
