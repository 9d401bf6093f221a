"""What the strategies share: a box cut into rectangles, one for each work item."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

from pooldnn.codegen.strips import Strip
from pooldnn.codegen.values import Int, Value
from pooldnn.core.symbols import typical
from pooldnn.eltwise.problem import DST, Box, Problem
from pooldnn.kernel.plan import KernelBuilder, Refusal
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.split import Split
from pooldnn.kernel.view import Dim

_NEAR = 4  # elements at most this far apart are loaded together and shuffled
_PLAIN_CYCLES, _FUNCTION_CYCLES = 0.5, 2  # to move a whole vector, and to apply a function to it
_SCATTER_CYCLES = 1.5  # to store one lane


def at_any_size(dim: Dim, *, fixed_extent: int = 0, fixed_stride: int = _NEAR) -> Dim:
    """The dim with whatever exceeds these limits left to run time."""
    strides = (RunTime(step) if abs(step) > fixed_stride else step for step in dim.strides)
    return Dim(RunTime(dim.extent) if dim.extent > fixed_extent else dim.extent, tuple(strides))


def access_cycles(stride: int, lanes: int, *, is_store: bool) -> float:
    """An estimate for loading or storing one vector."""
    stride = typical(stride)
    if stride in (0, 1):
        return _PLAIN_CYCLES
    if is_store and stride != -1:
        return _SCATTER_CYCLES * lanes
    return abs(stride) if abs(stride) <= _NEAR else lanes


def vector_cycles(problem: Problem) -> float:
    """An estimate for computing one vector."""
    functions = problem.stage.formula.function_count
    return _PLAIN_CYCLES if problem.is_copy else 1 + _FUNCTION_CYCLES * functions


@dataclass(frozen=True)
class Rectangle:
    """One work item, in a running kernel. Vectors of dst run along its rows."""

    b: KernelBuilder
    problem: Problem
    corners: Sequence[Value]  # in each tensor, the address of row 0 and column 0
    across: Dim
    along: Dim
    rows: tuple[Int, Int]  # the first, and the one past the last
    columns: tuple[Int, Int]

    def address(self, tensor: int, row: Int, column: Int) -> Value:
        element = self.problem.views[tensor].element
        first = self.corners[tensor].at(row * self.across.strides[tensor], element)
        return first.at(column * self.along.strides[tensor], element)

    def load(self, tensor: int, strip: Strip, row: Int, column: Int) -> Value:
        element, step = self.problem.views[tensor].element, self.along.strides[tensor]
        return strip.load(self.address(tensor, row, column), element, step)

    def store(self, x: Value, strip: Strip, row: Int, column: Int) -> None:
        strip.store(self.address(DST, row, column), x, self.along.strides[DST])

    def cover_columns(self, lanes: int, compute: Callable[[Int], Callable[[], None]]) -> None:
        """Cover the columns in whole vectors. `compute` reads at one, and returns its writer.

        The last vector overlaps the one before. It is read first, since dst may be an input.
        """
        first, stop = self.columns
        write_last = compute(stop - lanes)
        if (first < stop - lanes) is not False:
            with self.b.loop(first, stop - lanes, lanes) as column:
                compute(column)()
        write_last()


@dataclass(frozen=True)
class Walk(ABC):
    """A way through one box. Each subclass is the heart of a strategy."""

    writes_once: ClassVar[bool] = True

    box: Box  # its last two dims are the rectangles' rows and columns
    rows: Split
    columns: Split
    lanes: int
    cycles: int

    @classmethod
    @abstractmethod
    def of(cls, problem: Problem, box: Box) -> Self | Refusal: ...

    @abstractmethod
    def emit_rectangle(self, area: Rectangle) -> None: ...

    @staticmethod
    def arranged(box: Box, axes: tuple[int, int], across: Dim, along: Dim) -> Box:
        """The box with the dims at `axes` taken out, and these two at the end."""
        outer = [at_any_size(dim) for axis, dim in enumerate(box.dims) if axis not in axes]
        starts = tuple(RunTime(start) if start else 0 for start in box.starts)
        return Box((*outer, across, along), starts, box.is_padding)

    @property
    def grid(self) -> list[int]:
        return [*(dim.extent for dim in self.box.dims[:-2]), self.rows.count, self.columns.count]

    @property
    def items(self) -> int:
        return math.prod(self.grid)

    def emit(self, b: KernelBuilder, problem: Problem, begin: Value, end: Value) -> None:
        *outer, across, along = self.box.dims
        with b.grid(begin, end, self.grid) as (*place, row_block, column_block):
            corners = []
            for tensor, (view, address) in enumerate(zip(problem.views, b.tensors, strict=True)):
                offset = sum(at * dim.strides[tensor] for at, dim in zip(place, outer, strict=True))
                corners.append(address.at(offset + self.box.starts[tensor], view.element))
            bounds = self.rows.bounds(b, row_block), self.columns.bounds(b, column_block)
            self.emit_rectangle(Rectangle(b, problem, corners, across, along, *bounds))
