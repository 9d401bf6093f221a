"""Reducing a line of scratch along its length, with no weights.

Each rung of a ladder reduces a few windows of the rung below into a longer one. Once those are
whole vectors apart, blocks of them finish a window of any length at a fixed cost.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise

from pooldnn.codegen.builder import Var
from pooldnn.codegen.strips import Strip, strips
from pooldnn.codegen.values import F64, Int, Type, Value
from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.core.window import ceil_div, round_up
from pooldnn.filtering.problem import Problem

_RADIX = 4
_MOST_TERMS = 7  # of the highest rung
_MOST_RUNNING_CHANNELS = 4  # more would not fit the registers


def runs_along(problem: Problem) -> bool:
    """Whether each sum is the one before, plus a pixel and less another. Only integers may."""
    is_integer_sum = problem.reduction == "mean" and not problem.element.is_float
    is_long = problem.across.taps > _MOST_TERMS
    return is_integer_sum and is_long and problem.channels <= _MOST_RUNNING_CHANNELS


class _Delay:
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


def running_sums(
    b: VectorBuilder, problem: Problem, kind: Type, line: Value, count: Int
) -> Iterator[tuple[Int, Strip, Value]]:
    """Emit the body for each vector of sums. What lies just before the line becomes zeros.

    The changes are summed in registers, over twice the pixels each time, until they are whole
    vectors apart.
    """
    element, channels, lanes = kind.element, problem.channels, kind.lanes
    reach, span, doublings = (problem.across.taps - 1) * channels, channels, []
    while span % lanes:
        doublings.append(_Delay(b, kind, span))
        span *= 2
    earlier = _Delay(b, kind, span)

    def accumulated(change: Value) -> Value:
        for delay in doublings:
            change = change + delay.push(change)
        total = change + earlier.past[0].value
        earlier.push(total)
        return total

    for back in range(lanes, lanes + max(lanes, channels), lanes):
        b.store(line.at(-back, element), b.constant(kind, 0))
    with b.loop(reach - round_up(reach, lanes), reach, lanes) as at:
        accumulated(b.load(line.at(at, element), kind))
    for at, strip in strips(b, kind, 0, count):
        here = line.at(at, element)
        entering, leaving = (b.load(here.at(k, element), kind) for k in (reach, -channels))
        yield at, strip, accumulated(entering - leaving)


@dataclass(frozen=True)
class Ladder:
    spans: tuple[int, ...]  # the pixels of a window on each rung. The lowest is the line itself.
    terms: tuple[tuple[int, int], ...]  # the rung and the pixel of each part of the whole window

    @classmethod
    def of(cls, problem: Problem) -> Ladder:
        if problem.reduction == "weighted" or runs_along(problem):
            return cls((1,), ())
        taps, spans = problem.across.taps, [1]
        while taps // spans[-1] > _MOST_TERMS:
            is_whole = spans[-1] * problem.channels % problem.lanes == 0
            is_long = taps // spans[-1] > _RADIX**2
            spans.append(spans[-1] * (taps // spans[-1] if is_whole and is_long else _RADIX))
        terms, covered = [], 0
        for rung, span in reversed(list(enumerate(spans))):
            while covered + span <= taps:
                terms.append((rung, covered))
                covered += span
            if problem.reduction.is_extremum and covered < taps:  # its parts may overlap
                terms.append((rung, taps - span))
                break
        return cls(tuple(spans), tuple(terms))

    @property
    def overrun(self) -> int:
        """The pixels past a line's end that climbing may read and write, beside a vector."""
        return 2 * self.spans[-1]


@dataclass(frozen=True)
class Climb:
    """A ladder in a running kernel."""

    b: VectorBuilder
    problem: Problem
    kind: Type
    ladder: Ladder
    rungs: Sequence[Value]

    def fill_rungs(self, outputs: Int) -> None:
        b, channels, spans = self.b, self.problem.channels, self.ladder.spans
        for rung, (below, span) in enumerate(pairwise(spans)):
            count = (outputs + (self.problem.across.taps - span)) * channels
            if span // below > _RADIX:
                self._in_blocks(rung, count, below * channels, span // below)
                continue
            if self.kind.element == F64 and below * channels < self.kind.lanes:
                self._by_doubling(rung, count, below * channels)
                continue
            with b.loop(0, count, self.kind.lanes, never_empty=True) as at:
                x = self._reduce([(rung, pixel) for pixel in range(0, span, below)], at)
                b.store(self._at(rung + 1, at), x)

    def window(self, at: Int, offset: int) -> Value:
        return self._reduce(self.ladder.terms, at, offset)

    def _reduce(self, terms: Sequence[tuple[int, int]], at: Int, offset: int = 0) -> Value:
        b, channels = self.b, self.problem.channels
        parts = (self._at(rung, at, offset + pixel * channels) for rung, pixel in terms)
        combine = partial(self.problem.combine, b)
        return reduce(lambda total, x: combine(x, total), (b.load(x, self.kind) for x in parts))

    def _by_doubling(self, rung: int, count: Int, step: int) -> None:
        """Pairs, then pairs of pairs, in registers: shuffles cost less than loads that straddle."""
        b, kind, reach = self.b, self.kind, (_RADIX - 1) * step
        delays = [_Delay(b, kind, step), _Delay(b, kind, 2 * step)]

        def ending(at: Int) -> Value:
            x = b.load(self._at(rung, at, reach), kind)
            for delay in delays:
                x = self.problem.combine(b, x, delay.push(x))
            return x

        for at in range(-round_up(reach, kind.lanes), 0, kind.lanes):
            ending(at)
        with b.loop(0, count, kind.lanes, never_empty=True) as own:
            b.store(self._at(rung + 1, own), ending(own))

    def _in_blocks(self, rung: int, count: Int, step: int, taps: int) -> None:
        """A window is the end of one block of `taps` and the start of the next (van Herk)."""
        b, kind, combine = self.b, self.kind, partial(self.problem.combine, self.b)
        with b.loop(0, count, taps * step) as block, b.loop(0, step, kind.lanes) as lane:
            first, following = block + lane, block + lane + taps * step
            total = b.var(b.load(self._at(rung, following - step), kind))
            b.store(self._at(rung + 1, following - step), total.value)
            with b.loop(2, taps + 1) as back:
                at = following - back * step
                total.value = combine(b.load(self._at(rung, at), kind), total.value)
                b.store(self._at(rung + 1, at), total.value)
            total.value = b.load(self._at(rung, following), kind)
            with b.loop(first + step, b.min(following, count), step) as at:
                own = self._at(rung + 1, at)
                b.store(own, combine(b.reload(own, kind), total.value))
                total.value = combine(b.load(self._at(rung, at, taps * step), kind), total.value)

    def _at(self, rung: int, at: Int, offset: int = 0) -> Value:
        return self.rungs[rung].at(at, self.kind.element).at(offset, self.kind.element)
