"""A normalisation as passes over rows: for the mean, for the variance, and for the results.

The variance is that of the differences from the mean: the mean of the squares less the square of
the mean would cancel. Both are found in f64, so a constant row gives exactly 0.
"""

from __future__ import annotations

from dataclasses import dataclass

from pooldnn.codegen.values import F64, Value
from pooldnn.kernel.rows.passes import Piece, Rows
from pooldnn.kernel.rows.problem import Method


@dataclass(frozen=True)
class Normalization(Method):
    vector_cycles = 6

    is_centred: bool
    epsilon: float
    channels: int  # of a group

    @property
    def label(self) -> str:
        return "norm" if self.is_centred else "rms_norm"

    @property
    def group(self) -> int:
        return self.channels

    def emit(self, rows: Rows) -> None:
        real, size, parts = rows.element, rows.size, []
        if self.is_centred:
            total = rows.fold("add", F64, lambda piece: piece.x)
            mean = rows.derive(lambda total: total / size, total)
            parts.append(rows.derive(lambda mean: mean.to(real), mean))
            if real != F64:  # far from zero, what that rounding took can exceed the deviation
                parts.append(rows.derive(lambda m: (m - m.to(real).to(F64)).to(real), mean))

        def square(piece: Piece) -> Value:
            x = piece.x.to(F64) - piece[mean] if self.is_centred else piece.x.to(F64)
            return x * x

        def factor(squares: Value) -> Value:
            return (1 / rows.b.intrinsic("sqrt", squares / size + self.epsilon)).to(real)

        def result(piece: Piece) -> Value:
            x = piece.x
            for part in parts:
                x -= piece[part]
            return x * piece[factors]

        factors = rows.derive(factor, rows.fold("add", F64, square))
        rows.write(result)
