"""Sums of integers along a line of scratch, each made from the one before."""

from __future__ import annotations

from collections.abc import Iterator

from pooldnn.codegen.strips import Strip, strips
from pooldnn.codegen.values import Int, Type, Value
from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.core.window import round_up
from pooldnn.filtering.problem import Problem
from pooldnn.kernel.running.along import MOST_TERMS, Delay

_MOST_RUNNING_CHANNELS = 4  # more would not fit the registers


def runs_along(problem: Problem) -> bool:
    """Whether each sum is the one before, plus a pixel and less another. Only integers may."""
    is_integer_sum = problem.reduction == "mean" and not problem.element.is_float
    is_long = problem.across.taps > MOST_TERMS
    return is_integer_sum and is_long and problem.channels <= _MOST_RUNNING_CHANNELS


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
        doublings.append(Delay(b, kind, span))
        span *= 2
    earlier = Delay(b, kind, span)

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
