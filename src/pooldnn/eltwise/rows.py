"""Strips along one axis, row after row. It takes any box, on any ISA."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

from pooldnn.codegen.strips import Strip, least_lanes, shape_for, strips
from pooldnn.codegen.values import I32, Int
from pooldnn.core.symbols import is_open, least, typical
from pooldnn.core.window import ceil_div
from pooldnn.eltwise.problem import DST, Box, Problem
from pooldnn.eltwise.walk import Rectangle, Walk, access_cycles, at_any_size, vector_cycles
from pooldnn.kernel.sizes import RunTime, at_typical_sizes
from pooldnn.kernel.split import Split

_ITEM_ELEMENTS, _MOST_COLUMNS = 8192, 2048
_ROW_CYCLES = 2


@dataclass(frozen=True)
class RowWalk(Walk):
    @classmethod
    def of(cls, problem: Problem, box: Box) -> Self:
        """The walk along dst's innermost axis, or another if strided lanes are cheaper."""
        usual, axes = at_typical_sizes(box), reversed(range(len(box.dims)))
        best = min(axes, key=lambda axis: cls._along(problem, usual, axis).cycles)
        return cls._along(problem, box, best)

    @classmethod
    def _along(cls, problem: Problem, box: Box, axis: int) -> Self:
        other = len(box.dims) - (2 if axis == len(box.dims) - 1 else 1)
        extent = box.dims[axis].extent
        # An open row is covered by whole vectors, so that one kernel serves many lengths.
        is_covered = is_open(extent) and not problem.isa.scalable
        most = extent
        if is_covered:
            widest = problem.isa.vector_bytes // problem.lane_bytes
            most = 1 << least(extent, widest).bit_length() - 1
        shape = shape_for(problem.isa, problem.lane_bytes, most)
        lanes = least_lanes(problem.isa, shape)
        across = at_any_size(box.dims[other])
        along = at_any_size(box.dims[axis], fixed_extent=0 if is_covered else lanes)
        vector = vector_cycles(problem) + sum(
            access_cycles(stride, lanes, is_store=tensor == DST)
            for tensor, stride in enumerate(along.strides)
        )
        row = _ROW_CYCLES + ceil_div(typical(extent), lanes) * vector
        return cls(
            box=cls.arranged(box, (other, axis), across, along),
            rows=Split(across.extent, RunTime(_ITEM_ELEMENTS // least(extent, _MOST_COLUMNS))),
            columns=Split(along.extent, _MOST_COLUMNS, long_last=True),
            lanes=shape.lanes,
            cycles=RunTime(typical(box.elements // extent) * row),
        )

    def emit_rectangle(self, area: Rectangle) -> None:
        b, extent = area.b, area.along.extent
        shape = I32.vector(self.lanes, b.isa.scalable)
        with b.loop(*area.rows) as row:
            if shape.scalable or isinstance(extent, int):
                for column, strip in strips(b, shape, *area.columns):
                    self._vector(area, strip, row, column)()
            else:  # few ISAs can mask a tail whose length is not known
                whole = Strip(b, shape, self.lanes)
                area.cover_columns(self.lanes, partial(self._vector, area, whole, row))

    def _vector(self, area: Rectangle, strip: Strip, row: Int, column: Int) -> Callable[[], None]:
        if self.box.is_padding:
            x = area.b.constant(area.problem.views[DST].element.like(strip.shape), 0)
        else:
            x = area.problem.compute(area.b, lambda tensor: area.load(tensor, strip, row, column))
        return partial(area.store, x, strip, row, column)
