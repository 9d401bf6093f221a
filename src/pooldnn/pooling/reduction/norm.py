"""Lp norms."""

from __future__ import annotations

import math

from pooldnn.codegen.conversions import to_float
from pooldnn.codegen.values import F64, Value
from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.core.dtypes import DType
from pooldnn.kernel.reducer import State
from pooldnn.pooling.problem import Problem
from pooldnn.pooling.reduction.base import Reduction


class Norm(Reduction):
    """Lp for p = 1 and 2. Squares are summed in f64, so they neither overflow nor vanish.

    Those of f64 itself are summed at three scales, and the result comes from one that held.
    """

    _SCALE = 2.0**600

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        if problem.p == 2 or not self.dtype.is_float:
            self.types = (F64,) * (3 if problem.p == 2 and self.dtype == DType.f64 else 1)
        self.identities = (0,) * len(self.types)
        self.zero_is_neutral = problem.zero_point == 0

    def _lift(self, b: VectorBuilder, stored: Value) -> State:
        x = to_float(b, stored, self.dtype, self.types[0]) - self.problem.zero_point
        if self.problem.p == 1:
            return (b.intrinsic("fabs", x),)
        scaled = [x * scale for scale in (1, self._SCALE, 1 / self._SCALE)[: len(self.types)]]
        return tuple(each * each for each in scaled)

    def result(self, b: VectorBuilder, state: State) -> Value:
        if self.problem.p == 1:
            return state[0]
        if len(state) == 1:
            return b.intrinsic("sqrt", state[0])
        plain, enlarged, shrunk = state
        tiny, huge = plain < 2.0**-900, plain.eq(math.inf)
        root = b.intrinsic("sqrt", b.select(tiny, enlarged, b.select(huge, shrunk, plain)))
        return b.select(tiny, root * (1 / self._SCALE), b.select(huge, root * self._SCALE, root))
