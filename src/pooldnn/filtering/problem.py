"""A filter as its kernel sees it: planes of rows of pixels with interleaved channels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pooldnn.codegen.conversions import divide_exactly, from_float, round_to_integer, storage
from pooldnn.codegen.isa import Isa
from pooldnn.codegen.values import F32, F64, I32, I64, Type, Value
from pooldnn.codegen.vectors import VectorBuilder, floor_power_of_two
from pooldnn.core.dtypes import DType
from pooldnn.core.precision import Rounding
from pooldnn.core.window import PaddingMode
from pooldnn.filtering.desc import Anchor, Reduction
from pooldnn.kernel.reducer import Fold
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.view import View

# Where the tensor of numbers has src's constant padding, a line's, and then weights or heights.
SRC_FILL, LINE_FILL, WEIGHTS = 0, 8, 16


@dataclass(frozen=True)
class Window:
    """Output o of `out` reads `taps` positions from `o - before`, on an axis of `size`."""

    size: int
    out: int
    taps: int = 1
    before: int = 0
    mode: PaddingMode = PaddingMode.edge
    parity: int = 0  # 1 if its weights read the same backwards, and -1 if they change sign
    anchor: Anchor | None = None


class Term(NamedTuple):
    row: int
    pixel: int
    rung: int = 0  # it covers 2**rung pixels


@dataclass(frozen=True)
class Problem:
    isa: Isa
    reduction: Reduction
    planes: tuple[int, ...]
    views: tuple[View, ...]  # src and dst, each with the stride of its rows, then the tables
    down: Window
    across: Window
    channels: int
    partial: DType  # of what lies between the two axes
    terms: int = 0  # of a stencil
    known: tuple[Term, ...] = ()  # those terms, if they are compiled in
    rungs: int = 1  # of each of its lines, the line itself included
    has_numbers: bool = False  # one for each of its terms
    anchor: Anchor | None = None  # among its terms

    @property
    def label(self) -> str:
        return f"filter_{self.reduction}_{self.views[0].dtype}"

    @property
    def element(self) -> Type:
        return storage(self.partial)

    @property
    def pixel_bytes(self) -> int:
        return self.channels * self.element.size

    @property
    def row(self) -> int:
        """The elements of one, in src or dst, whichever has fewer."""
        return min(self.across.out, self.across.size) * self.channels

    @property
    def lanes(self) -> int:
        return min(self.isa.vector_bytes // self.element.size, floor_power_of_two(self.row))

    @property
    def can_overflow(self) -> bool:
        """Whether the kernel has a last tensor, to set to 1 if a result may not be finite."""
        return self.views[0].dtype == DType.f64 and not self.reduction.is_extremum

    @property
    def fold(self) -> Fold:
        return Fold(self.reduction.value if self.reduction.is_extremum else "add", self.element)

    def with_run_time(self, *fields: str) -> Problem:
        """The problem with these numbers of both windows left to run time."""

        def loosened(window: Window) -> Window:
            numbers: dict[str, Any] = {name: RunTime(getattr(window, name)) for name in fields}
            return replace(window, **numbers)

        return replace(self, down=loosened(self.down), across=loosened(self.across))

    def finish(self, b: VectorBuilder, x: Value) -> Value:
        """A total as dst stores it. An integer is rounded, and wraps if it does not fit."""
        dtype, count = self.views[1].dtype, self.down.taps * self.across.taps
        if self.reduction.is_extremum:
            return x
        if not (x.type.is_float or dtype.is_float):
            return self._quotient(b, x, count).to(storage(dtype))
        if self.reduction == "mean":
            x = x.to(F64) * (1 / count) if dtype == DType.f32 else x.to(F64) / count
        if dtype.is_float:
            return from_float(b, x, dtype)
        if dtype.size == 8:
            return _as_long(b, x.to(F64), dtype)
        whole = I32 if x.type.element == F32 else I64
        return round_to_integer(b, x, whole, Rounding.half_even).to(storage(dtype))

    def _quotient(self, b: VectorBuilder, total: Value, count: int) -> Value:
        magnitude = count * max(map(abs, self.views[0].dtype.bounds))
        if total.type.bits == 32 and count % 2 and magnitude < 2**22:  # no tie is within its error
            mean = total.view(I32).to(F32) * (1 / count)
            return round_to_integer(b, mean, I32, Rounding.half_even)
        if total.type.kind == "s":
            return divide_exactly(b, total, count, Rounding.half_even, magnitude)
        raised = total + count // 2
        quotient = raised // count
        return (
            quotient
            if count % 2
            else b.select(raised.eq(quotient * count), quotient & -2, quotient)
        )


def _as_long(b: VectorBuilder, x: Value, dtype: DType) -> Value:
    """An f64 as a 64-bit integer. The greatest is one too large in f64, and must not wrap."""
    greatest = dtype.bounds[1]
    # The upper half of u64 has the bits of negative numbers.
    signed = b.select(x < 2.0**63, x, x - 2.0**64)
    whole = round_to_integer(b, signed, I64, Rounding.half_even).view(storage(dtype))
    return b.select(x >= float(greatest), greatest, whole)
