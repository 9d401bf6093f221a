"""The three passes of a softmax, whichever way its vectors lie."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from pooldnn.codegen.strips import Strip, across_lanes
from pooldnn.codegen.values import F64, Int, Type, Value
from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.kernel import transcendental
from pooldnn.kernel.real import RealTensors
from pooldnn.kernel.view import Place
from pooldnn.softmax.problem import AXIS, Problem

VECTOR_CYCLES = 10  # of all three passes, without the loads and stores of tensors
_PREFETCH_BYTES = 128


class Piece(NamedTuple):
    """One vector of a softmax."""

    strip: Strip
    place: Place
    slot: Int  # in scratch, which has room there for a whole fixed vector


def emit_passes(tensors: RealTensors, shape: Type, pieces: Callable[[], Iterator[Piece]]) -> None:
    """`pieces` emits a loop along the axis. src is read once, so dst is written after it."""
    b, problem = tensors.b, tensors.problem
    assert isinstance(problem, Problem)
    real, lanes_are_one_row = problem.real, tensors.along == AXIS
    summed = F64 if problem.sums_in_f64 else real

    # The maximum skips NaN, which reaches every output through the sum.
    greatest = b.var(-math.inf, real.like(shape))
    for piece in pieces():
        x = tensors.load(piece.strip, tensors.src.at(*piece.place))
        piece.strip.padded.store(b.scratch.at(piece.slot, real), x)
        if not lanes_are_one_row:  # each step is a stream, and the hardware follows only a few
            b.prefetch(tensors.src.at(*piece.place).at(_PREFETCH_BYTES))
        greatest.value = piece.strip.over(b.max(x, greatest.value), greatest.value)
    peak = _in_every_lane(b, "max", greatest.value) if lanes_are_one_row else greatest.value

    # A logarithm near 0 needs what would be lost beside the peak's 1, so those are counted apart.
    sums, peaks = b.var(0, summed.like(shape)), b.var(0, summed.like(shape))
    for piece in pieces():
        slot = b.scratch.at(piece.slot, real)
        below = piece.strip.padded.load(slot, real) - peak
        power = transcendental.exp(b, below)
        if not lanes_are_one_row:
            b.prefetch(tensors.dst.at(*piece.place).at(_PREFETCH_BYTES), write=True)
        if problem.log:
            one = b.select(below.eq(0), power, 0)
            peaks.value = piece.strip.over(peaks.value + one.to(summed), peaks.value)
            power -= one
        else:
            piece.strip.padded.store(slot, power)
        sums.value = piece.strip.over(sums.value + power.to(summed), sums.value)

    def total(x: Value) -> Value:
        return (_in_every_lane(b, "add", x) if lanes_are_one_row else x).to(real)

    rest = total(sums.value)
    norm = _log1p(b, total(peaks.value) - 1 + rest) if problem.log else 1 / rest
    for piece in pieces():
        x = piece.strip.padded.load(b.scratch.at(piece.slot, real), real)
        tensors.store(piece.strip, piece.place, x - peak - norm if problem.log else x * norm)


def _log1p(b: VectorBuilder, u: Value) -> Value:
    """The second term gives back what rounding took from 1 + u."""
    total = u + 1
    return transcendental.log(b, total) + (u - (total - 1)) / total


def _in_every_lane(b: VectorBuilder, operation: str, x: Value) -> Value:
    """The `add` or `max` of all lanes. A maximum need not look for NaN."""
    if x.type.scalable:
        return b.value(across_lanes(b, operation, x), x.type)
    lanes = range(x.type.lanes)
    for bit in range(len(lanes).bit_length() - 1):
        other = b.shuffle(x, None, [lane ^ 1 << bit for lane in lanes])
        x = x + other if operation == "add" else b.max(x, other)
    return x
