"""The reductions as passes over rows."""

from __future__ import annotations

import math
from dataclasses import dataclass

from pooldnn.codegen.values import F64, I32, I64, Value
from pooldnn.kernel import transcendental
from pooldnn.kernel.rows.across import AcrossRows
from pooldnn.kernel.rows.passes import Piece, Rows, Statistic
from pooldnn.kernel.rows.problem import Method
from pooldnn.reduction.desc import Algorithm


@dataclass(frozen=True)
class Reduction(Method):
    vector_cycles = 2

    alg: Algorithm

    @property
    def label(self) -> str:
        return f"reduce_{self.alg}"

    @property
    def needs_whole_rows(self) -> bool:
        return self.alg.is_running or self.alg == "product"

    def emit(self, rows: Rows) -> None:
        if self.alg.is_running:
            assert isinstance(rows, AcrossRows)
            rows.write_running_sums(exclusive=self.alg == "sum_before")
        elif self.alg.finds_a_position:
            rows.write_statistic(_position(rows, *self.alg.split("_")))
        else:
            rows.write_statistic(_STATISTICS[self.alg](rows))


def _of_elements(rows: Rows, operation: str) -> Statistic:
    element = rows.summed if operation == "add" else rows.element
    return rows.fold(operation, element, lambda piece: piece.x)


def _mean(rows: Rows) -> Statistic:
    """Each row's mean. That of integers is cut toward zero."""
    size = rows.size
    if not rows.element.is_float:
        wide = I64 if rows.element.kind == "s" else F64
        total = rows.fold("add", wide, lambda piece: piece.x)
        return rows.derive(lambda total: (total / size.to(wide)).to(rows.element), total)
    return rows.derive(lambda total: total.to(F64) / size, _of_elements(rows, "add"))


def _norm(rows: Rows) -> Statistic:
    """Each row's Euclidean norm, in f64, where no square of an f32 overflows."""
    squares = rows.fold("add", F64, lambda piece: (x := piece.x.to(F64)) * x)
    return rows.derive(lambda total: rows.b.intrinsic("sqrt", total), squares)


def _log_sum_exp(rows: Rows) -> Statistic:
    b, peak = rows.b, _of_elements(rows, "peak")
    finite = rows.derive(lambda x: b.select(b.intrinsic("fabs", x) < math.inf, x, 0), peak)

    def power(piece: Piece) -> Value:
        return transcendental.exp(b, piece.x - piece[finite])

    total = rows.fold("add", rows.summed, power)
    return rows.derive(lambda total, x: transcendental.log(b, total.to(x.type)) + x, total, finite)


def _position(rows: Rows, end: str, extreme: str) -> Statistic:
    best, (least, greatest) = _of_elements(rows, extreme), I32.bounds

    def where_best(piece: Piece) -> Value:
        x = piece.x
        is_best = x.eq(piece[best]) | x.ne(x)
        return rows.b.select(is_best, piece.positions, greatest if end == "first" else least)

    return rows.fold("min" if end == "first" else "max", I32, where_best)


_STATISTICS = {
    "sum": lambda rows: _of_elements(rows, "add"),
    "product": lambda rows: _of_elements(rows, "mul"),
    "max": lambda rows: _of_elements(rows, "max"),
    "min": lambda rows: _of_elements(rows, "min"),
    "mean": _mean,
    "norm": _norm,
    "log_sum_exp": _log_sum_exp,
}
