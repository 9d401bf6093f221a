"""Copying a block of a matrix into scratch, as real numbers in the order that a tile reads.

The columns are cut into panels. With a width of 4, a block of 3 × 6 becomes

    a0 a1 a2 a3 a4 a5        a0 a1 a2 a3     a4 a5 ·  ·
    b0 b1 b2 b3 b4 b5   →    b0 b1 b2 b3     b4 b5 ·  ·
    c0 c1 c2 c3 c4 c5        c0 c1 c2 c3     c4 c5 ·  ·

A dot is a zero or one of the block's elements: stale bytes might be subnormal, which is slow.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from pooldnn.codegen.caches import CACHE_LINE
from pooldnn.codegen.conversions import to_float
from pooldnn.codegen.loops import unrolled
from pooldnn.codegen.strips import Strip, strips
from pooldnn.codegen.transpose import transpose
from pooldnn.codegen.values import Int, Type, Value
from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.core.symbols import same
from pooldnn.core.window import round_up
from pooldnn.kernel.view import Tensor, View

SPARE_ROWS = 16  # a transposition writes whole squares, so scratch holds a multiple of these
_ROWS_AHEAD = 8  # rows that lie pages apart are fetched by no hardware
_MOST_UNROLLED = 8  # panels
_VECTOR_CYCLES = 3  # to copy one
_TRANSPOSED_CYCLES, _GATHERED_CYCLES = 0.5, 1.5  # to copy one element


@dataclass(frozen=True)
class ScratchPanels:
    """A place in scratch for a block. The pitches count elements."""

    address: Value
    kind: Type  # of the vectors that are stored
    width: int  # of a panel; a multiple of a fixed vector
    row_pitch: Int
    panel_pitch: Int

    @classmethod
    def of_rows(cls, address: Value, kind: Type, pitch: Int) -> ScratchPanels:
        """Plain rows, each with room for whole vectors."""
        return cls(address, kind, kind.lanes, pitch, kind.lanes)

    def at(self, row: Int, column: Int) -> Value:
        offset = column
        if not same(self.panel_pitch, self.width):
            offset = column // self.width * self.panel_pitch + column % self.width
        real = self.kind.element
        return self.address.at(offset, real).at(row * self.row_pitch, real)


def pack(
    b: VectorBuilder, src: Tensor, rows: Int, columns: Int, to: ScratchPanels, scale: float = 1
) -> None:
    """Copy so many rows and columns, from the start of a tensor of two axes. Neither is 0."""
    copy = _Copy(b, src, rows, columns, to, scale)
    if to.kind.scalable:
        copy.in_strips()
    elif is_crosswise(src.view):
        copy.in_squares()
    else:
        copy.in_vectors()


def is_crosswise(view: View) -> bool:
    """Whether it is a matrix whose columns are runs in memory, and its rows are not."""
    down, across = view.strides
    return same(down, 1) and not same(across, 1)


def packing_cycles(view: View, lanes: int) -> float:
    """An estimate for copying one element."""
    if same(view.strides[1], 1):
        return _VECTOR_CYCLES / lanes
    return _TRANSPOSED_CYCLES if is_crosswise(view) else _GATHERED_CYCLES


def load_reals(strip: Strip, src: Tensor, place: tuple[Int, Int], along: int, real: Type) -> Value:
    """A strip of a matrix, along one of its axes."""
    return to_float(strip.b, src.load(strip, place, along), src.view.dtype, real.element)


class _Copy(NamedTuple):
    b: VectorBuilder
    src: Tensor
    rows: Int
    columns: Int
    to: ScratchPanels
    scale: float

    def _load(self, strip: Strip, line: Tensor, at: Int, along: int = 1) -> Value:
        place = (0, at) if along else (at, 0)
        return load_reals(strip, line, place, along, self.to.kind) * self.scale

    def in_strips(self) -> None:
        b, src, rows, columns, to, _ = self
        width = columns if same(to.panel_pitch, to.width) else to.width
        with b.loop(0, rows, never_empty=True) as row, b.loop(0, columns, width) as first:
            line, panel = src.shifted(row, first), to.at(row, first)
            for at, strip in strips(b, to.kind, 0, b.min(columns - first, width)):
                strip.store(panel.at(at, to.kind.element), self._load(strip, line, at))

    def in_vectors(self) -> None:
        b, src, rows, columns, to, _ = self
        lanes, real = to.kind.lanes, to.kind.element
        whole, full, rest = Strip(b, to.kind, lanes), columns // to.width, columns % to.width
        with b.loop(0, rows, never_empty=True) as row:
            line, later = src.shifted(row, 0), src.shifted(row + _ROWS_AHEAD, 0)
            start = to.at(row, 0)
            for panel in unrolled(b, full, _MOST_UNROLLED):
                first, place = panel * to.width, start.at(panel * to.panel_pitch, real)
                for at in range(0, to.width, CACHE_LINE // real.size):
                    b.prefetch(later.at(0, first + at))
                for at in range(0, to.width, lanes):
                    b.store(place.at(at, real), self._load(whole, line.shifted(0, first), at))
            if not same(rest, 0):
                with b.when(rest > 0):
                    last = line.shifted(0, full * to.width)
                    self._last_panel(last, start.at(full * to.panel_pitch, real))

    def _last_panel(self, line: Tensor, place: Value) -> None:
        b, kind, rest = self.b, self.to.kind, self.columns % self.to.width
        for at in range(0, self.to.width, kind.lanes):
            strip = Strip(b, kind, b.min(b.max(rest - at, 0), kind.lanes))
            x = b.constant(kind, 0) if same(strip.length, 0) else self._load(strip, line, at)
            b.store(place.at(at, kind.element), x)

    def in_squares(self) -> None:
        b, src, rows, columns, to, _ = self
        lanes, real = to.kind.lanes, to.kind.element
        with b.loop(0, round_up(columns, to.width), lanes, never_empty=True) as first:
            lines = [src.shifted(0, b.min(first + lane, columns - 1)) for lane in range(lanes)]
            top = to.at(0, first)
            for row, strip in strips(b, to.kind, 0, rows):
                square = [self._load(strip, line, row, along=0) for line in lines]
                corner = top.at(row * to.row_pitch, real)
                for index, x in enumerate(transpose(b, square) if lanes > 1 else square):
                    b.store(corner.at(index * to.row_pitch, real), x)
