"""Rows of vectors that are emitted on demand, and windows along them made of shuffles.

Only the vectors that an output needs are ever emitted, each of them once. Padding is a vector of
None, which costs nothing, or lanes that hold the identity.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.core.window import Axis
from pooldnn.kernel.reducer import State
from pooldnn.kernel.running.unrolled import sliding
from pooldnn.pooling.packing import LanePacking, Lanes
from pooldnn.pooling.reduction import Reduction

Row = Callable[[int], State | None]  # from a vector's number

_TAP_BY_TAP = 5  # the widest window at which doubling saves nothing


@dataclass(frozen=True)
class Rows:
    """Operations on the rows of one packing."""

    b: VectorBuilder
    packing: LanePacking
    identity: State
    combine: Callable[[State, State], State]
    idempotent: bool = False

    @classmethod
    def of(cls, b: VectorBuilder, packing: LanePacking, reduction: Reduction) -> Rows:
        identity = reduction.identity(b, packing.shape)
        return cls(b, packing, identity, partial(reduction.combine, b), reduction.idempotent)

    def either(self, first: State | None, second: State | None) -> State | None:
        return self.combine(first, second) if first and second else first or second

    def pad(self, state: State, lanes: Lanes) -> State:
        """Put the identity in the unused lanes."""
        picks = [i if lane else len(lanes) + i for i, lane in enumerate(lanes)]
        parts = zip(state, self.identity, strict=True)
        return tuple(self.b.shuffle(part, filler, picks) for part, filler in parts)

    def remap(self, row: Row, source: Callable[[int], int | None], wanted: range | None) -> Row:
        """Pixel i is `row`'s pixel `source(i)`, or padding for None. The unwanted are undefined."""
        packing = self.packing

        def origin(pixel: int, channel: int) -> tuple[State | None, int]:
            if (at := source(pixel)) is None:
                return None, 0
            number, lane = divmod(at * packing.group + channel, packing.lanes)
            return row(number), lane

        @cache
        def vector(number: int) -> State | None:
            lanes = packing.lanes_of(number, wanted)
            if not packing.spans_pixels:
                return origin(*lanes[0])[0] if lanes[0] else None
            origins = [lane and origin(*lane) for lane in lanes]
            if not any(at and at[0] for at in origins):
                return None
            return tuple(
                self.b.pick([at and (at[0][i] if at[0] else filler, at[1]) for at in origins])
                for i, filler in enumerate(self.identity)
            )

        return vector

    def take(self, row: Row, start: int, step: int, wanted: range | None = None) -> Row:
        return self.remap(row, lambda pixel: start + pixel * step, wanted)

    def merge(self, rows: Sequence[Row]) -> Row:
        @cache
        def vector(number: int) -> State | None:
            states = [row(number) for row in rows]
            while len(states) > 1:
                states = [*map(self.either, states[::2], [*states[1::2], None])]
            return states[0]

        return vector

    def windows(self, row: Row, axis: Axis, outputs: range) -> Row:
        """The row pooled along `axis`, at these outputs."""
        if axis.adaptive or axis.dilation > 1:

            def tap(k: int) -> Callable[[int], int | None]:
                return lambda o: axis.start(o) + k * axis.dilation if k in axis.taps(o) else None

            return self.merge([self.remap(row, tap(k), outputs) for k in range(axis.kernel)])
        if self.packing.spans_pixels:
            return self._dense(row, -axis.before, axis.kernel, axis.stride, outputs)
        spans = [range(axis.start(o), axis.start(o) + axis.kernel) for o in outputs]
        reduced = sliding(row, spans, self.either)
        return lambda output: reduced(output - outputs.start)

    def _dense(self, row: Row, start: int, kernel: int, stride: int, wanted: range) -> Row:
        if stride % 2 == 0 and kernel >= 2 + start % 2:
            # Aligned pairs halve the problem; a tap may be left over at either end.
            lead, trail = start % 2, (start + kernel) % 2
            pairs = self._pairs(row, shared=bool(lead or trail))
            half = self._dense(
                pairs, (start + lead) // 2, (kernel - lead) // 2, stride // 2, wanted
            )
            ends = [start] * lead + [start + kernel - 1] * trail
            phases = (
                self.take(self.take(row, at % 2, 2), at // 2, stride // 2, wanted) for at in ends
            )
            return self.merge([half, *phases])
        if stride > 1 or kernel <= _TAP_BY_TAP:
            return self.merge([self.take(row, start + k, stride, wanted) for k in range(kernel)])
        # Each binary digit of the kernel is a window twice as wide as the last.
        level, width, done = self.take(row, start, 1), 1, 0
        parts: list[Row] = []
        while width <= kernel:
            if self.idempotent and kernel < 2 * width and len(parts) > 1:
                # Two that overlap cover the window.
                parts = [self.take(level, at, 1, wanted) for at in sorted({0, kernel - width})]
            elif kernel & width:
                parts.append(self.take(level, done, 1, wanted))
                done += width
            level, width = self.merge([level, self.take(level, width, 1)]), 2 * width
        return self.merge(parts)

    def _pairs(self, row: Row, shared: bool) -> Row:
        """Pixel i is pixels 2i and 2i + 1 combined. `shared`: others need the two phases apart."""
        lanes, group = self.packing.lanes, self.packing.group
        block = self.b.isa.vector_bytes // 2 // self.identity[0].type.size
        if (
            shared
            or lanes != 2 * block
            or block % (2 * group)
            or not self.b.isa.tuning.shuffles_in_halves
        ):
            return self.merge([self.take(row, 0, 2), self.take(row, 1, 2)])
        evens = [lane for lane in range(2 * lanes) if lane // group % 2 == 0]
        within_halves = sorted(evens, key=lambda lane: lane % lanes // block)
        in_order = [within_halves.index(lane) for lane in evens]

        @cache
        def vector(number: int) -> State | None:
            first, second = row(2 * number), row(2 * number + 1)
            if not (first or second):
                return None
            sides = list(zip(first or self.identity, second or self.identity, strict=True))
            even, odd = (
                tuple(self.b.shuffle(*two, [at + shift for at in within_halves]) for two in sides)
                for shift in (0, group)
            )
            return tuple(
                self.b.shuffle(self.b.opaque(x), None, in_order) for x in self.combine(even, odd)
            )

        return vector
