"""Maxima and minima."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from pooldnn.codegen.builder import Var
from pooldnn.codegen.conversions import storage
from pooldnn.codegen.values import BOOL, F32, I16, I32, U16, Operand, Type, Value
from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.core.dtypes import DType
from pooldnn.kernel.reducer import Fold, State
from pooldnn.pooling.problem import Problem
from pooldnn.pooling.reduction.base import Reduction
from pooldnn.pooling.windows import is_long

_LOWEST_NANS = {DType.f16: 0x3FF, DType.bf16: 0x7F}  # how many bit patterns lie below -inf


class Extremum(Reduction):
    """Max and min, with the winner's index when there is a workspace."""

    idempotent = True
    zero_is_neutral = False

    def __init__(self, problem: Problem, least_bits: int = 8) -> None:
        self.problem, self.dtype = problem, problem.src.dtype
        self.is_max, self.indexed = problem.alg == "max", problem.has_workspace
        kind = storage(self.dtype)
        if kind.bits < least_bits:
            kind = F32 if self.dtype.is_float else I32
        self.types = (kind, I32)[: 1 + self.indexed]
        self.identities = (Fold(problem.alg.value, kind).neutral, I32.bounds[1])[: 1 + self.indexed]
        self.across_lanes = problem.alg.value
        self._meets_nan = kind.is_float and not problem.gaps.skips_nan
        self._nan_seen: Var | None = None
        self._unwatched: list[Value] = []

    def lift(self, b: VectorBuilder, loads: Sequence[Value]) -> list[State]:
        states = super().lift(b, loads)
        if self._nan_seen:
            self._unwatched += [state[0] for state in states]
            self._watch(b, self._nan_seen)
        return states

    def settle(self, b: VectorBuilder) -> None:
        if self._nan_seen:
            self._unwatched *= 2
            self._watch(b, self._nan_seen)

    def _watch(self, b: VectorBuilder, seen: Var) -> None:
        """One comparison tests two vectors, so an odd one waits for a partner."""
        while len(self._unwatched) >= 2:
            either = b.compare("uno", self._unwatched.pop(0), self._unwatched.pop(0))
            seen.value |= either.view(Type("s", 1)).to(seen.value.type)

    def combine(
        self, b: VectorBuilder, first: State, second: State, ordered: bool = False
    ) -> State:
        left, right = first[0], second[0]
        minds_nan = self._meets_nan and self._nan_seen is None
        if not self.indexed:
            return (Fold(self.problem.alg.value, left.type, minds_nan=minds_nan)(b, left, right),)
        wins = right > left if self.is_max else right < left
        if not ordered:
            wins |= right.eq(left) & (second[1] < first[1])
        if minds_nan:
            wins |= right.ne(right)
            best = b.select(wins, right, left)
        else:
            best = b.max(right, left) if self.is_max else b.min(right, left)
        return best, b.select(wins, second[1], first[1])

    def at_offset(self, b: VectorBuilder, state: State, offset: Operand) -> State:
        if not self.indexed:
            return state
        offset = offset.to(I32) if isinstance(offset, Value) else offset
        index = state[1] + offset if len(state) > 1 else b.value(offset, I32.like(state[0].type))
        return state[0], index

    def attempts(self, b: VectorBuilder, shape: Type) -> Iterator[bool]:
        """Minding NaN in every step costs up to 40%. Watching the loads for one costs little."""
        if not self._meets_nan or b.isa.max_keeps_nan:
            yield False
            return
        # Without mask registers, a mask is cheapest kept as wide as the lanes that it came from.
        flag = BOOL if b.isa.tuning.masked_store_bits else Type("s", self.types[0].bits)
        seen = self._nan_seen = b.var(0, flag.like(shape))
        yield False
        self._nan_seen = None
        with b.when(b.any(seen.value if flag == BOOL else seen.value < 0), rarely=True):
            yield True


class HalfExtremum(Extremum):
    """Max and min of 16-bit floats as integers: twice the lanes of f32, and no conversion.

    Flipping a negative's magnitude orders the bits as numbers, with NaNs at both ends. Turning
    the circle by their count then puts them all at the end that wins.
    """

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.types, self.identities = (I16,), (I16.bounds[not self.is_max],)
        self._turn = _LOWEST_NANS[self.dtype] * (-1 if self.is_max else 1)

    @staticmethod
    def _flip(bits: Value) -> Value:
        return bits ^ (bits >> 15 & 0x7FFF)

    def _lift(self, b: VectorBuilder, stored: Value) -> State:
        return (self._flip(stored.view(I16)) + self._turn,)

    def result(self, b: VectorBuilder, state: State) -> Value:
        return self._flip(state[0] - self._turn).view(U16)


class SkippingExtremum(Extremum):
    """Max and min where one value is enough: gaps become an identity that no value is.

    For floats that is NaN. Integers move up by one to make room for `nodata` at the losing end.
    """

    def __init__(self, problem: Problem) -> None:
        is_float = problem.src.dtype.is_float
        super().__init__(problem, least_bits=32 if is_float else 8)
        # A row is counted twice in place of padding, which a window of padding alone cannot do.
        self.idempotent = all(is_long(a) or not a.has_empty_window for a in problem.axes)
        if is_float:
            self.identities, self.across_lanes = (math.nan,), None

    def _lift(self, b: VectorBuilder, stored: Value) -> State:
        (x,), nodata = super()._lift(b, stored), self.problem.gaps.nodata
        if nodata is None:
            return (x,)
        moved = x
        if not x.type.is_float:
            moved = (
                b.select(x < nodata, x + 1, x) if self.is_max else b.select(x > nodata, x - 1, x)
            )
        return (b.select(x.eq(nodata), self.identities[0], moved),)

    def combine(
        self, b: VectorBuilder, first: State, second: State, ordered: bool = False
    ) -> State:
        (left,), (right,) = first, second
        best = b.max(left, right) if self.is_max else b.min(left, right)
        return (b.select(right.eq(right), best, left) if left.type.is_float else best,)

    def lacks_values(self, state: State) -> Value:
        return state[0].ne(state[0]) if self.dtype.is_float else state[0].eq(self.identities[0])

    def result(self, b: VectorBuilder, state: State) -> Value:
        (x,), nodata = state, self.problem.gaps.nodata
        if nodata is None or x.type.is_float:
            return x
        return b.select(x <= nodata, x - 1, x) if self.is_max else b.select(x >= nodata, x + 1, x)
