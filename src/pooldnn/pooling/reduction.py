"""The algorithms, as what a partial result holds and how two of them combine."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from pooldnn.codegen.builder import Var
from pooldnn.codegen.conversions import storage, to_float
from pooldnn.codegen.values import BOOL, F32, F64, I16, I32, I64, U16, Operand, Type, Value
from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.core.dtypes import DType
from pooldnn.pooling.desc import Algorithm
from pooldnn.pooling.problem import F32_SUM_ROWS, F32_SUM_TAPS, Problem

State = tuple[Value, ...]

_LOWEST_NANS = {DType.f16: 0x3FF, DType.bf16: 0x7F}  # how many bit patterns lie below -inf


class Total:
    """A state that is carried through loops and branches."""

    def __init__(self, b: VectorBuilder, initial: State) -> None:
        self._parts = [b.var(part) for part in initial]

    @property
    def state(self) -> State:
        return tuple(part.value for part in self._parts)

    @state.setter
    def state(self, state: State) -> None:
        for part, value in zip(self._parts, state, strict=True):
            part.value = value


class Reduction:
    """A sum, unless a subclass says otherwise. A state is one vector of each of `types`."""

    types: tuple[Type, ...]
    identities: tuple[float, ...] = (0,)
    idempotent = False  # an element may be counted twice
    zero_is_neutral = True  # a stored 0 may stand in for padding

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
    def element_bytes(self) -> int:
        return max(kind.size for kind in self.types)

    @property
    def state_bytes(self) -> int:
        return len(self.types) * self.element_bytes

    @property
    def step_cycles(self) -> float:
        """To combine one vector with another."""
        return 0.5 if len(self.types) == 1 else 1.5

    def identity(self, b: VectorBuilder, shape: Type) -> State:
        parts = zip(self.types, self.identities, strict=True)
        return tuple(b.constant(kind.like(shape), number) for kind, number in parts)

    def lift(self, b: VectorBuilder, loads: Sequence[Value]) -> list[State]:
        """Stored vectors as states, less any index."""
        return [self._lift(b, stored) for stored in loads]

    def settle(self, b: VectorBuilder) -> None:
        """Finish with what was lifted. It must follow `lift` within the same loop or branch."""

    def _lift(self, b: VectorBuilder, stored: Value) -> State:
        kind = self.types[0]
        return (to_float(b, stored, self.dtype, kind) if kind.is_float else stored.to(kind),)

    def combine(
        self, b: VectorBuilder, first: State, second: State, ordered: bool = False
    ) -> State:
        """`ordered` promises that every tap of `first` comes before those of `second`."""
        return tuple(left + right for left, right in zip(first, second, strict=True))

    def merge(self, b: VectorBuilder, states: Sequence[State], ordered: bool = False) -> State:
        """Combine as a tree, so that the steps overlap."""
        if len(states) == 1:
            return states[0]
        half = (len(states) + 1) // 2
        first, second = self.merge(b, states[:half], ordered), self.merge(b, states[half:], ordered)
        return self.combine(b, first, second, ordered)

    def at_offset(self, b: VectorBuilder, state: State, offset: Operand) -> State:
        """The state with `offset` added to its index, if this reduction keeps one."""
        return state

    def result(self, b: VectorBuilder, state: State) -> Value:
        return state[0]

    def attempts(self, b: VectorBuilder, shape: Type) -> Iterator[bool]:
        """Emit the body, which must be safe to run twice, once or more. True marks a redo."""
        yield False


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


class Extremum(Reduction):
    """Max and min, with the winner's index when there is a workspace."""

    idempotent = True

    def __init__(self, problem: Problem) -> None:
        self.problem, self.dtype = problem, problem.src.dtype
        self.is_max, self.indexed = problem.alg == "max", problem.has_workspace
        kind = storage(self.dtype)
        if self.indexed and kind.bits < 32:
            kind = F32 if self.dtype.is_float else I32
        extremes = (-math.inf, math.inf) if kind.is_float else kind.bounds
        self.types = (kind, I32)[: 1 + self.indexed]
        self.identities = (extremes[not self.is_max], I32.bounds[1])[: 1 + self.indexed]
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
        minds_nan = left.type.is_float and self._nan_seen is None
        if not self.indexed:
            if left.type.is_float and b.isa.max_keeps_nan:
                return (b.intrinsic("maximum" if self.is_max else "minimum", left, right),)
            best = b.max(left, right) if self.is_max else b.min(left, right)
            return (b.select(left.eq(left), best, left) if minds_nan else best,)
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
        if not self.types[0].is_float or b.isa.max_keeps_nan:
            yield False
            return
        # Without mask registers, a mask is cheapest kept as wide as the lanes that it came from.
        flag = BOOL if b.isa.masked_store_bits else Type("s", self.types[0].bits)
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


def reduction_for(problem: Problem) -> Reduction:
    match problem.alg:
        case Algorithm.max | Algorithm.min:
            halves = problem.src.dtype in _LOWEST_NANS and not problem.has_workspace
            return HalfExtremum(problem) if halves else Extremum(problem)
        case Algorithm.avg_include_padding | Algorithm.avg_exclude_padding | Algorithm.sum:
            return Reduction(problem)
        case Algorithm.lp:
            return Norm(problem)
    raise AssertionError(f"the gate lets no {problem.alg} through")
