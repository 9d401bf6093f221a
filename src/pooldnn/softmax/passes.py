"""The steps of a softmax on one vector, whichever way its lanes lie.

Three passes go along the axis: for the maximum, for the sum of powers, and for the results. src is
read once, into scratch.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pooldnn.codegen.strips import Strip
from pooldnn.codegen.values import F64, Value
from pooldnn.kernel import transcendental
from pooldnn.kernel.plan import Item, KernelBuilder
from pooldnn.kernel.real import RealTensors
from pooldnn.kernel.view import Place
from pooldnn.softmax.problem import Problem

VECTOR_CYCLES = 10  # of all three passes, without the loads and stores of tensors


class Piece(NamedTuple):
    """One vector of a softmax."""

    strip: Strip
    place: Place
    slot: Value  # in scratch, which has room there for a whole fixed vector


class Passes:
    def __init__(self, b: KernelBuilder, problem: Problem, item: Item, along: int) -> None:
        self.b, self.log, self.tensors = b, problem.log, RealTensors(b, problem, item, along)
        self.real, self.summed = problem.real, F64 if problem.sums_in_f64 else problem.real
        # A logarithm near 0 needs what would be lost beside the peak's 1, so it sums those apart.
        self.sums = 2 if problem.log else 1

    def read(self, piece: Piece, greatest: Value) -> Value:
        """The new maximum. It skips NaN, which reaches every output through the sum."""
        x = self.tensors.load(piece.strip, self.tensors.src.at(*piece.place))
        piece.strip.padded.store(piece.slot, x)
        return self.b.max(x, greatest)

    def terms(self, piece: Piece, peak: Value) -> list[Value]:
        """What it adds to each of the sums."""
        x = piece.strip.padded.load(piece.slot, self.real) - peak
        power = transcendental.exp(self.b, x)
        piece.strip.padded.store(piece.slot, x if self.log else power)
        one = self.b.select(x.eq(0), power, 0)
        return [term.to(self.summed) for term in ((power - one, one) if self.log else (power,))]

    def norm(self, totals: Sequence[Value]) -> Value:
        if not self.log:
            return 1 / totals[0].to(self.real)
        rest, peaks = (total.to(self.real) for total in totals)
        u = peaks - 1 + rest
        total = u + 1
        # The second term gives back what rounding took from 1 + u.
        return transcendental.log(self.b, total) + (u - (total - 1)) / total

    def write(self, piece: Piece, norm: Value) -> None:
        x = piece.strip.padded.load(piece.slot, self.real)
        self.tensors.store(piece.strip, piece.place, x - norm if self.log else x * norm)
