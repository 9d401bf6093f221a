"""The passes over one work item's rows, which a method calls and a strategy lays out."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from pooldnn.codegen.conversions import to_float
from pooldnn.codegen.strips import Strip, strips
from pooldnn.codegen.values import F64, I32, I64, Int, Type, Value
from pooldnn.core.formula import Argument
from pooldnn.core.window import round_up
from pooldnn.kernel.formula import emit
from pooldnn.kernel.output import Destination
from pooldnn.kernel.plan import Item, KernelBuilder, Plan
from pooldnn.kernel.real import RealTensors
from pooldnn.kernel.reducer import Fold
from pooldnn.kernel.rows.problem import AXIS, ROWS, Problem
from pooldnn.kernel.split import Split
from pooldnn.kernel.view import Place

_MOST_STATISTICS = 6
_ROOM = 64  # lanes of the widest fixed strip


@dataclass(frozen=True)
class RowPlan(Plan):
    """An item is some rows. Scratch holds their statistics, and then what the method keeps."""

    problem: Problem
    shape: Type
    rows: Split

    @abstractmethod
    def passes(self, b: KernelBuilder, item: Item) -> Rows: ...

    def emit(self, b: KernelBuilder) -> None:
        with self.work_items(b) as item:
            self.problem.method.emit(self.passes(b, item))

    @property
    def grid(self) -> tuple[int]:
        return (self.rows.count,)

    @property
    def statistic_bytes(self) -> int:
        return round_up(self.rows.size, _ROOM) * F64.size

    @property
    @abstractmethod
    def slots(self) -> int:
        """How many numbers a method would keep for one item."""

    @property
    def scratch_bytes(self) -> int:
        kept = self.slots * self.problem.element.size if self.problem.method.keeps else 0
        return _MOST_STATISTICS * self.statistic_bytes + kept


class Statistic(NamedTuple):
    """A number for each row of the item, in scratch."""

    address: Value
    element: Type

    def of(self, row: Int) -> Value:
        return self.address.at(row, self.element)


@dataclass(frozen=True)
class Piece:
    """One vector of elements."""

    rows: Rows
    strip: Strip
    place: Place
    row: Int  # its first, in the item
    slot: Int  # among the kept numbers, which have room there for a whole fixed vector

    @property
    def x(self) -> Value:
        """Its elements."""
        return self.rows.load(self)

    @property
    def positions(self) -> Value:
        """Where its lanes are in their rows, which have one axis."""
        b = self.rows.b
        first = b.value(b.value(self.place[AXIS], I64).to(I32), I32.like(self.strip.shape))
        return first + self.strip.lane_numbers(I32) if self.rows.along == AXIS else first

    def keep(self, x: Value) -> Value:
        """Put a vector aside for the next pass, and give it back."""
        self.strip.padded.store(self.rows.kept.of(self.slot), x)
        return x

    @property
    def kept(self) -> Value:
        return self.strip.padded.load(self.rows.kept.of(self.slot), self.rows.element)

    def __getitem__(self, statistic: Statistic) -> Value:
        """The statistic of each lane's row."""
        step = int(self.rows.along == ROWS)
        return self.strip.padded.load(statistic.of(self.row), statistic.element, step)


Term = Callable[[Piece], Value]


class Rows(ABC):
    """A work item, in a running kernel."""

    along: int  # the axis on which the lanes lie

    def __init__(self, b: KernelBuilder, plan: RowPlan, item: Item) -> None:
        self.b, self.plan, self.problem, (self.part,) = b, plan, plan.problem, item.coordinates
        self.count, self.element = plan.rows.length(b, self.part), self.problem.element
        is_wide = self.element.is_float and self.problem.is_long
        self.summed = F64 if is_wide else self.element
        own = 2 + self.problem.operand_count
        self._inputs = [item.tensors[0], *item.tensors[own:]]
        without_inputs = item._replace(tensors=item.tensors[:own])
        self.tensors = RealTensors(b, self.problem, without_inputs, self.along)
        self._free = iter(range(_MOST_STATISTICS))
        self.kept = Statistic(b.scratch.at(_MOST_STATISTICS * plan.statistic_bytes), self.element)

    # What methods call

    @property
    def size(self) -> Value:
        """The elements that one statistic covers, in f64."""
        problem = self.problem
        elements = math.prod(problem.outer) * problem.length * problem.method.group
        return self.b.value(elements, I64).to(F64)

    def fold(self, operation: str, element: Type, term: Term) -> Statistic:
        """The `add`, `mul`, `max` or `min` of each row. A `peak` is a `max` that may skip NaN."""
        is_peak, totals = operation == "peak", self.new_statistic(element)
        fold = Fold("max" if is_peak else operation, element, minds_nan=not is_peak)
        self._fold(fold, term, totals)
        if (group := self.problem.method.group) > 1:
            self._join_groups(fold, totals, group)
        return totals

    def derive(self, function: Callable[..., Value], *statistics: Statistic) -> Statistic:
        """A function of each row's statistics."""
        address, element = self.new_statistic(F64)
        for row, strip in self._each_strip_of_rows():
            y = function(*(strip.padded.load(each.of(row), each.element) for each in statistics))
            element = y.type.element
            strip.padded.store(address.at(row, element), y)
        return Statistic(address, element)

    @abstractmethod
    def write(self, result: Term) -> None:
        """Write a result for each element."""

    def write_statistic(self, statistic: Statistic) -> None:
        """Write one result for each row."""
        dst = self.tensors.dst
        across = Destination(dst.stage, dst.tensor, dst.operands, ROWS)
        for row, strip in self._each_strip_of_rows():
            y = strip.padded.load(statistic.of(row), statistic.element)
            self.store(across, strip, self.place([0] * len(self.problem.outer), 0, row), y)

    # What strategies supply, and share

    @abstractmethod
    def _fold(self, fold: Fold, term: Term, totals: Statistic) -> None: ...

    def new_statistic(self, element: Type) -> Statistic:
        return Statistic(self.b.scratch.at(next(self._free) * self.plan.statistic_bytes), element)

    def place(self, outer: Sequence[Int], at: Int, row: Int) -> Place:
        """The place of an element in a row of the item."""
        if self.problem.block and not self.problem.is_axis_blocked:
            return self.part, *outer, at, row
        return 0, *outer, at, self.part * self.plan.rows.size + row

    @contextmanager
    def each_run(self, extents: Sequence[Int]) -> Iterator[tuple[list[Int], Int]]:
        """Loop over a row's outer axes. It gives their coordinates, and the number of the turn."""
        if not extents:
            yield [], 0
            return
        with self.each_run(extents[:-1]) as (outer, turn), self.b.loop(0, extents[-1]) as at:
            yield [*outer, at], turn * extents[-1] + at

    def load(self, piece: Piece) -> Value:
        if not (prologue := self.problem.prologue):
            return self.tensors.load(piece.strip, self.tensors.src.at(*piece.place))

        def argument(each: Argument) -> Value:
            return self._inputs[each.index].load(piece.strip, piece.place, self.along)

        x = emit(self.b, prologue, argument)
        return to_float(self.b, x, prologue.dtype, self.element) if self.element.is_float else x

    def store(self, dst: Destination, strip: Strip, place: Place, y: Value) -> None:
        """Store results. Integers are exact, and meet no output stage."""
        if y.type.is_float:
            dst.store(strip, place, y.to(self.problem.real))
        else:
            dst.store_stored(strip, place, y.to(dst.tensor.view.element))

    def _each_strip_of_rows(self) -> Iterator[tuple[Int, Strip]]:
        size = self.plan.rows.size
        shape = self.problem.shape(size if isinstance(size, int) else _ROOM)
        return strips(self.b, shape, 0, self.count)

    def _join_groups(self, fold: Fold, totals: Statistic, group: int) -> None:
        b = self.b
        with b.loop(0, self.count, group) as first:
            total = b.var(fold.neutral, fold.element)
            with b.loop(first, first + group) as row:
                total.value = fold(b, b.load(totals.of(row), fold.element), total.value)
            with b.loop(first, first + group) as row:
                b.store(totals.of(row), total.value)
