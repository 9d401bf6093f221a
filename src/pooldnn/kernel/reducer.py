"""How partial results combine, for every kernel that reduces."""

from __future__ import annotations

import math
from collections.abc import Sequence

from pooldnn.codegen.strips import across_lanes
from pooldnn.codegen.values import Int, Type, Value
from pooldnn.codegen.vectors import VectorBuilder

State = tuple[Value, ...]  # a partial result in each lane, as one vector for each of its parts


class Reducer:
    """What a state holds, and how two become one: by a sum, unless a subclass says otherwise."""

    types: tuple[Type, ...]
    identities: tuple[float, ...] = (0,)
    idempotent = False  # an element may be counted twice

    @property
    def element_bytes(self) -> int:
        return max(kind.size for kind in self.types)

    @property
    def state_bytes(self) -> int:
        return len(self.types) * self.element_bytes

    def identity(self, b: VectorBuilder, shape: Type) -> State:
        parts = zip(self.types, self.identities, strict=True)
        return tuple(b.constant(kind.like(shape), number) for kind, number in parts)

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


class Fold(Reducer):
    """A reducer of one part, by `add`, `mul`, `max` or `min`.

    A NaN wins an extremum. Without `minds_nan` it may be lost, which saves x86 two instructions.
    """

    def __init__(self, operation: str, element: Type, *, minds_nan: bool = True) -> None:
        low, high = (-math.inf, math.inf) if element.is_float else element.bounds
        self.operation, self.element, self.minds_nan = operation, element, minds_nan
        self.neutral: float = {"add": 0, "mul": 1, "max": low, "min": high}[operation]
        self.types, self.identities = (element,), (self.neutral,)
        self.idempotent = operation in ("max", "min")

    def __call__(self, b: VectorBuilder, x: Value, total: Value) -> Value:
        x = x.to(total.type)
        if not self.idempotent:
            return b.binary(self.operation, total, x)
        if x.type.is_float and b.isa.max_keeps_nan:
            return b.intrinsic(f"{self.operation}imum", x, total)
        if self.minds_nan:
            return b.extreme_or_nan(self.operation, x, total)
        return b.max(x, total) if self.operation == "max" else b.min(x, total)

    def combine(
        self, b: VectorBuilder, first: State, second: State, ordered: bool = False
    ) -> State:
        return (self(b, first[0], second[0]),)

    def of_lanes(self, b: VectorBuilder, x: Value) -> Value:
        if x.type.scalable:
            return across_lanes(b, self.operation, x)
        while half := x.type.lanes // 2:
            x = self(b, b.shuffle(x, None, range(half)), b.shuffle(x, None, range(half, 2 * half)))
        return b.bitcast(x, x.type.element)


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


class Scratch:
    """Vectors of a reducer's states in memory. The parts of one lie `pitch` bytes apart."""

    def __init__(self, b: VectorBuilder, reducer: Reducer, shape: Type, pitch: Int = 0) -> None:
        self.b, self.reducer, self.pitch = b, reducer, pitch
        self.identity, self.lanes = reducer.identity(b, shape), shape.lanes

    def at(self, line: Value, *elements: Int) -> Value:
        """The address that lies so many elements along a line."""
        for each in elements:
            line = line.at(each, self.reducer.types[0])
        return line

    def load(self, address: Value, *, to_update: bool = False) -> State:
        load = self.b.reload if to_update else self.b.load
        return tuple(load(address.at(i * self.pitch), x.type) for i, x in enumerate(self.identity))

    def store(self, address: Value, state: State) -> None:
        for index, part in enumerate(state):
            self.b.store(address.at(index * self.pitch), part)

    def merged(self, lines: Sequence[Value], *elements: Int) -> State:
        """The lines' vectors at one place, combined."""
        return self.reducer.merge(self.b, [self.load(self.at(x, *elements)) for x in lines])

    def join(self, to: Value, lines: Sequence[Value], count: Int) -> Value:
        """Combine the first elements of the lines into `to`, which has room for a whole vector."""
        with self.b.loop(0, count, self.lanes, never_empty=True) as element:
            self.store(self.at(to, element), self.merged(lines, element))
        return to

    def clear(self, line: Value, start: Int, stop: Int) -> None:
        with self.b.loop(start, stop, self.lanes) as element:
            self.store(self.at(line, element), self.identity)
