"""Softmax as passes over rows: for the maximum, for the sum of powers, and for the results."""

from __future__ import annotations

from dataclasses import dataclass

from pooldnn.codegen.values import Value
from pooldnn.kernel import transcendental
from pooldnn.kernel.rows.passes import Piece, Rows, Statistic
from pooldnn.kernel.rows.problem import Method


@dataclass(frozen=True)
class Softmax(Method):
    """Passes that read src once. The maximum may skip NaN, which the sum spreads to all."""

    keeps, vector_cycles = True, 10

    log: bool

    @property
    def label(self) -> str:
        return f"{'log_' * self.log}softmax"

    def emit(self, rows: Rows) -> None:
        peak = rows.fold("peak", rows.element, lambda piece: piece.keep(piece.x))
        if self.log:
            norm = _logarithm_of_sum(rows, peak)
            rows.write(lambda piece: piece.kept - piece[norm])
            return

        def power(piece: Piece) -> Value:
            return piece.keep(transcendental.exp(rows.b, piece.kept - piece[peak]))

        total = rows.fold("add", rows.summed, power)
        share = rows.derive(lambda total: 1 / total.to(rows.element), total)
        rows.write(lambda piece: piece.kept * piece[share])


def _logarithm_of_sum(rows: Rows, peak: Statistic) -> Statistic:
    """log Σ exp(x - peak). The peaks are counted apart, or their 1 would swallow a small rest."""
    b = rows.b

    def below_peak(piece: Piece) -> Value:
        x = piece.keep(piece.kept - piece[peak])
        return b.select(x.eq(0), 0, transcendental.exp(b, x))

    def logarithm(rest: Value, peaks: Value) -> Value:
        u = peaks.to(rows.element) - 1 + rest.to(rows.element)
        total = u + 1
        # The second term gives back what rounding took from 1 + u.
        return transcendental.log(b, total) + (u - (total - 1)) / total

    rest = rows.fold("add", rows.summed, below_peak)
    peaks = rows.fold("add", rows.summed, lambda piece: piece.kept.eq(0).to(rows.element))
    return rows.derive(logarithm, rest, peaks)
