"""Running windows along a line of scratch, by a ladder of ever longer ones.

Each rung is a line that has, at every place, the window of `span` taps from there. For 37 taps:

    rung 0   span 1    the line itself
    rung 1   span 4    rung 0 at taps 0, 1, 2 and 3
    rung 2   span 16   rung 1 at taps 0, 4, 8 and 12
    a sum              rung 2 at taps 0 and 16, rung 1 at 32, and rung 0 at 36
    a maximum          rung 2 at taps 0, 16 and 21, since its terms may overlap

Once a rung's windows are whole vectors apart, the next can take hundreds of them at a fixed cost.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import floordiv

from pooldnn.codegen.builder import Var
from pooldnn.codegen.values import F64, Int, Type, Value
from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.core.window import ceil_div, round_up
from pooldnn.kernel.reducer import Reducer, Scratch, State, Total

_RADIX = 4
MOST_TERMS = 7  # of the highest rung
_LONGEST_BLOCK = 512  # its windows are added one by one, and more would cost an f32 sum digits


@dataclass(frozen=True)
class Ladder:
    step: int  # the elements from one tap to the next
    taps: int
    spans: tuple[int, ...]
    terms: tuple[tuple[int, int], ...]  # the rung and the first tap of each part of a whole window

    @classmethod
    def of(cls, reducer: Reducer, taps: int, step: int, lanes: int) -> Ladder:
        spans = [1]
        while (ceil_div if reducer.idempotent else floordiv)(taps, spans[-1]) > MOST_TERMS:
            count = taps // spans[-1]
            # In a block each step waits for the one before, which takes long with several parts.
            takes_blocks = spans[-1] * step % lanes == 0 and len(reducer.types) == 1
            is_block = takes_blocks and count > _RADIX**2
            spans.append(spans[-1] * (min(count, _LONGEST_BLOCK) if is_block else _RADIX))
        terms, covered = [], 0
        for rung, span in reversed(list(enumerate(spans))):
            while covered + span <= taps:
                terms.append((rung, covered))
                covered += span
            if reducer.idempotent and covered < taps:
                terms.append((rung, taps - span))
                break
        return cls(step, taps, tuple(spans), tuple(terms))

    @property
    def overrun(self) -> int:
        """The elements past a line's end that climbing may read and write, beside a vector."""
        return self.spans[-2] * self.step if len(self.spans) > 1 else 0

    def climb(self, scratch: Scratch, rungs: Sequence[Value], count: Int) -> list[Value]:
        """Fill the rungs from the first, and give the lines that merge into its first windows.

        It may read up to a vector before the first rung.
        """
        for (low, high), lines in zip(pairwise(self.spans), pairwise(rungs), strict=True):
            (below, above), step = lines, low * self.step
            needed = count + (self.taps - high) * self.step
            if high // low > _RADIX:
                _in_blocks(scratch, lines, needed, step, high // low)
            elif scratch.reducer.types[0] == F64 and step < scratch.lanes:
                _by_doubling(scratch, lines, needed, step)
            else:
                scratch.join(above, [scratch.at(below, k * step) for k in range(_RADIX)], needed)
        return [scratch.at(rungs[rung], tap * self.step) for rung, tap in self.terms]


class Delay:
    """A stream of vectors, so many elements later. It begins with zeros."""

    def __init__(self, b: VectorBuilder, kind: Type, elements: int) -> None:
        self.b, self.skipped = b, -elements % kind.lanes
        self.past: list[Var] = [b.var(0, kind) for _ in range(ceil_div(elements, kind.lanes))]

    def push(self, x: Value) -> Value:
        vectors = [*(each.value for each in self.past), x]
        for each, newer in zip(self.past, vectors[1:], strict=True):
            each.value = newer
        picks = range(self.skipped, self.skipped + x.type.lanes)
        return self.b.shuffle(vectors[0], vectors[1], picks)


def _by_doubling(scratch: Scratch, lines: tuple[Value, Value], count: Int, step: int) -> None:
    """Pairs, then pairs of pairs, in registers: shuffles cost less than loads that straddle."""
    b, (below, above), reach = scratch.b, lines, (_RADIX - 1) * step
    delays = [[Delay(b, x.type, k * step) for x in scratch.identity] for k in (1, 2)]

    def ending(at: Int) -> State:
        state = scratch.load(scratch.at(below, at, reach))
        for parts in delays:
            state = scratch.reducer.combine(b, state, tuple(map(Delay.push, parts, state)))
        return state

    for at in range(-round_up(reach, scratch.lanes), 0, scratch.lanes):
        ending(at)
    with b.loop(0, count, scratch.lanes, never_empty=True) as own:
        scratch.store(scratch.at(above, own), ending(own))


def _in_blocks(
    scratch: Scratch, lines: tuple[Value, Value], count: Int, step: int, taps: int
) -> None:
    """A window is a suffix of one block of `taps` and a prefix of the next, both in registers."""
    b, (below, above), combine = scratch.b, lines, scratch.reducer.combine
    with b.loop(0, count, taps * step) as block, b.loop(0, step, scratch.lanes) as lane:
        first, following = block + lane, block + lane + taps * step
        total = Total(b, scratch.identity)
        with b.loop(1, taps + 1) as back:
            at = following - back * step
            total.state = combine(b, scratch.load(scratch.at(below, at)), total.state)
            scratch.store(scratch.at(above, at), total.state)
        total.state = scratch.identity
        with b.loop(first + step, b.min(following, count), step) as at:
            entering, own = scratch.at(below, at, (taps - 1) * step), scratch.at(above, at)
            total.state = combine(b, scratch.load(entering), total.state)
            scratch.store(own, combine(b, scratch.load(own, to_update=True), total.state))
