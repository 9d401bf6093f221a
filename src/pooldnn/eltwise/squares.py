"""Squares transposed in registers, for where an input and dst run along different axes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

from pooldnn.codegen.caches import CACHE_LINE
from pooldnn.codegen.strips import Strip
from pooldnn.codegen.transpose import transpose
from pooldnn.codegen.values import I32, Int, Value
from pooldnn.codegen.vectors import floor_power_of_two
from pooldnn.core.symbols import typical
from pooldnn.core.window import ceil_div
from pooldnn.eltwise.problem import DST, Box, Problem
from pooldnn.eltwise.walk import Rectangle, Walk, access_cycles, at_any_size, vector_cycles
from pooldnn.kernel.plan import Refusal
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.split import Split

_LONGEST_SIDE = 16
_ITEM_SIDE = 256


def _is_crosswise(across: int, along: int) -> bool:
    """Whether a tensor with these strides is read down the columns."""
    return isinstance(across, int) and across == 1 and not (isinstance(along, int) and along == 0)


@dataclass(frozen=True)
class SquareWalk(Walk):
    writes_once = False  # the last square of a row or column overlaps the one before

    @classmethod
    def of(cls, problem: Problem, box: Box) -> Self | Refusal:
        if problem.isa.scalable:
            return "It has no kernel for scalable vectors."
        *others, last = box.dims
        walks = [
            cls._across(problem, box, axis)
            for axis, dim in enumerate(others)
            if any(map(_is_crosswise, dim.strides, last.strides))
        ]
        refusal = "No input is dense along another axis than dst's innermost."
        return min(walks, key=lambda walk: walk.cycles) if walks else refusal

    @classmethod
    def _across(cls, problem: Problem, box: Box, axis: int) -> Self:
        rows, columns = box.dims[axis].extent, box.dims[-1].extent
        most = min(problem.isa.vector_bytes // problem.lane_bytes, _LONGEST_SIDE)
        side = floor_power_of_two(min(most, rows, columns))
        across, along = (at_any_size(box.dims[i], fixed_extent=side) for i in (axis, -1))
        vector = vector_cycles(problem) + sum(
            side.bit_length() / 2
            if _is_crosswise(across.strides[tensor], stride)
            else access_cycles(stride, side, is_store=tensor == DST)
            for tensor, stride in enumerate(along.strides)
        )
        squares = box.elements // (rows * columns) * ceil_div(rows, side) * ceil_div(columns, side)
        # Follow few streams along the longer axis. Beyond the cache, that halves the time.
        is_tall = typical(rows) > typical(columns)
        width = CACHE_LINE // problem.views[DST].dtype.size if is_tall else _ITEM_SIDE
        return cls(
            box=cls.arranged(box, (axis, len(box.dims) - 1), across, along),
            rows=Split(across.extent, _ITEM_SIDE, long_last=True),
            columns=Split(along.extent, max(side, width), long_last=True),
            lanes=side,
            cycles=RunTime(typical(squares) * side * vector),
        )

    def emit_rectangle(self, area: Rectangle) -> None:
        b, side = area.b, self.lanes
        with b.loop(*area.rows, side) as row, b.loop(*area.columns, side) as column:
            top, left = b.min(row, area.rows[1] - side), b.min(column, area.columns[1] - side)
            self._square(area, top, left)

    def _square(self, area: Rectangle, row: Int, column: Int) -> None:
        b, side = area.b, self.lanes
        strip = Strip(b, I32.vector(side), side)
        turned: dict[int, list[Value]] = {}
        for tensor, view in enumerate(area.problem.views):
            step = area.along.strides[tensor]
            if _is_crosswise(area.across.strides[tensor], step):
                address, columns = area.address(tensor, row, column), []
                for _ in range(side):
                    columns.append(strip.load(address, view.element))
                    address = address.at(step, view.element)
                turned[tensor] = transpose(b, columns)
        for i in range(side):

            def load(tensor: int, i: int = i) -> Value:
                if tensor in turned:
                    return turned[tensor][i]
                return area.load(tensor, strip, row + i, column)

            area.store(area.problem.compute(b, load), strip, row + i, column)
