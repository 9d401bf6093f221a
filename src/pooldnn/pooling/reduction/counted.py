"""Gaps, for any reduction: each becomes the identity, and the values are counted."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pooldnn.codegen.values import Operand, Type, Value
from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.kernel.reducer import State
from pooldnn.pooling.reduction.base import Reduction, where


class Counted(Reduction):
    """A state is the count, in lanes as wide as the rest, and then a state of `inner`."""

    zero_is_neutral = False

    def __init__(self, inner: Reduction) -> None:
        self.inner, self.problem, self.dtype = inner, inner.problem, inner.dtype
        kind = inner.types[0]
        is_divisor = kind.is_float and self.problem.alg.is_average
        self.types = (kind if is_divisor else Type("s", kind.bits), *inner.types)
        self.identities = (0, *inner.identities)
        self.across_lanes = "add" if inner.across_lanes == "add" else None

    @property
    def step_cycles(self) -> float:
        return self.inner.step_cycles + 0.5

    def lift(self, b: VectorBuilder, loads: Sequence[Value]) -> list[State]:
        # Adding -0.0 is no operation, so LLVM makes a masked addition of it. An empty sum is 0.0.
        blanks = [number or (-0.0 if self.problem.gaps.fewest else 0) for number in self.identities]
        one = self.types[0]
        return [
            where(b, self._is_value(b, x), (b.constant(one.like(x.type), 1), *state), blanks)
            for x, state in zip(loads, self.inner.lift(b, loads), strict=True)
        ]

    def settle(self, b: VectorBuilder) -> None:
        self.inner.settle(b)

    def combine(
        self, b: VectorBuilder, first: State, second: State, ordered: bool = False
    ) -> State:
        both = self.inner.combine(b, first[1:], second[1:], ordered)
        if self.problem.has_workspace:  # a value may tie with the identity, and must still win
            index = b.select(second[0].eq(0), first[-1], both[-1])
            both = both[0], b.select(first[0].eq(0), second[-1], index)
        return first[0] + second[0], *both

    def at_offset(self, b: VectorBuilder, state: State, offset: Operand) -> State:
        return state[0], *self.inner.at_offset(b, state[1:], offset)

    def count(self, state: State) -> Value:
        return state[0]

    def result(self, b: VectorBuilder, state: State) -> Value:
        return self.inner.result(b, state[1:])

    def quotient(self, b: VectorBuilder, state: State, divisor: Operand) -> Value | None:
        return self.inner.quotient(b, state[1:], divisor)

    def attempts(self, b: VectorBuilder, shape: Type) -> Iterator[bool]:
        return self.inner.attempts(b, shape)
