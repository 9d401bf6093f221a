"""What every reduction offers, and the plain sum."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator, Sequence

from pooldnn.codegen.conversions import to_float
from pooldnn.codegen.values import F32, F64, I16, I32, I64, U16, Operand, Type, Value
from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.core.dtypes import DType
from pooldnn.kernel.reducer import Reducer, State
from pooldnn.pooling.problem import F32_SUM_ROWS, F32_SUM_TAPS, Problem


def where(b: VectorBuilder, mask: Value | None, state: State, others: Sequence[float]) -> State:
    """A mask of None keeps every lane."""
    if mask is None:
        return state
    return tuple(b.select(mask, *pair) for pair in zip(state, others, strict=False))


class Reduction(Reducer):
    """A reducer that also lifts src's elements to states, and makes a state into a result."""

    zero_is_neutral = True  # a stored 0 may stand in for padding
    across_lanes: str | None = "add"  # the one operation that combines each part, if there is one

    def __init__(self, problem: Problem) -> None:
        self.problem, self.dtype = problem, problem.src.dtype
        if self.dtype.is_float:
            long = problem.real_taps > F32_SUM_TAPS or problem.window_rows > F32_SUM_ROWS
            self.types = (F64 if long or problem.stage.real == DType.f64 else F32,)
            return
        low, high = (bound * problem.real_taps for bound in self.dtype.bounds)
        fitting = (t for t in (I16, U16, I32) if t.bounds[0] <= low and high <= t.bounds[1])
        self.types = (next(fitting, I64),)

    @property
    def step_cycles(self) -> float:
        """To combine one vector with another."""
        return 0.5 if len(self.types) == 1 else 1.5

    @property
    def absent(self) -> float | None:
        """A number of src that is lifted to the identity, if one is."""
        gaps = self.problem.gaps
        if gaps.in_src:
            return math.nan if gaps.skips_nan else gaps.nodata
        return 0 if self.zero_is_neutral else None

    def lift(self, b: VectorBuilder, loads: Sequence[Value]) -> list[State]:
        """Stored vectors as states, less any index."""
        return [self._lift(b, stored) for stored in loads]

    def settle(self, b: VectorBuilder) -> None:
        """Finish with what was lifted. It must follow `lift` within the same loop or branch."""

    def _lift(self, b: VectorBuilder, stored: Value) -> State:
        kind = self.types[0]
        return (to_float(b, stored, self.dtype, kind) if kind.is_float else stored.to(kind),)

    def _is_value(
        self, b: VectorBuilder, stored: Value, is_real: Value | None = None
    ) -> Value | None:
        """The lanes that are real and hold no gap. None is all of them."""
        gaps, tests = self.problem.gaps, [] if is_real is None else [is_real]
        is_half = self.dtype.is_float and self.dtype.size == 2
        x = to_float(b, stored, self.dtype) if is_half and gaps.in_src else stored
        tests += [x.eq(x)] if gaps.skips_nan else []
        tests += [] if gaps.nodata is None else [x.ne(gaps.nodata)]
        return functools.reduce(operator.and_, tests) if tests else None

    def extend(self, b: VectorBuilder, state: State, stored: Value, is_real: Value | None) -> State:
        """The state with one more element in each lane where that is real."""
        (new,) = self.lift(b, [stored])
        return self.combine(b, state, where(b, is_real, new, self.identities))

    def at_offset(self, b: VectorBuilder, state: State, offset: Operand) -> State:
        """The state with `offset` added to its index, if this reduction keeps one."""
        return state

    def result(self, b: VectorBuilder, state: State) -> Value:
        return state[0]

    def quotient(self, b: VectorBuilder, state: State, divisor: Operand) -> Value | None:
        """The exact, rounded quotient as dst stores it, if `result` is too narrow to give it."""
        return None

    def count(self, state: State) -> Value | None:
        """How many values a window has, if its geometry does not tell."""
        return None

    def lacks_values(self, state: State) -> Value:
        """Which windows are gaps in the result, for a problem that can have some."""
        count = self.count(state)
        assert count is not None
        return count < min(self.problem.gaps.fewest, self.problem.real_taps + 1)

    def attempts(self, b: VectorBuilder, shape: Type) -> Iterator[bool]:
        """Emit the body, which must be safe to run twice, once or more. True marks a redo."""
        yield False
