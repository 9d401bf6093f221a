"""What the strategies of a matrix product share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from pooldnn.codegen.strips import Strip, shape_for, strips
from pooldnn.codegen.values import Int, Operand
from pooldnn.core.checks import LIMIT
from pooldnn.core.symbols import same
from pooldnn.kernel.output import Destination
from pooldnn.kernel.plan import Item, KernelBuilder, Plan, Refusal, cheapest
from pooldnn.kernel.split import Split
from pooldnn.kernel.view import Tensor
from pooldnn.matrix_product.problem import Problem

_ROW_CYCLES = 4  # to start on a row of results
_ADJACENT_CYCLES, _SCATTERED_CYCLES = 0.2, 1.5  # to finish one result


@dataclass(frozen=True)
class MatMulPlan(Plan):
    """An item is some rows by some columns. Long sums go in slices, and wait in scratch."""

    problem: Problem
    rows: Split
    columns: Split
    depth: Split

    @classmethod
    @abstractmethod
    def variants(cls, problem: Problem) -> Iterable[Self]:
        """Its ways to run one orientation of a problem."""

    @classmethod
    def of(cls, problem: Problem) -> Self | Refusal:
        plans = [plan for each in problem.orientations for plan in cls.variants(each)]
        best = cheapest(plans)
        return best if isinstance(best, cls) else "It needs both factors in runs along their sums."

    @property
    def grid(self) -> tuple[int, int]:
        return self.rows.count, self.columns.count

    @property
    def writes_once(self) -> bool:
        return True

    @property
    def finishing_cycles(self) -> float:
        """An estimate for taking all sums from scratch to dst."""
        problem = self.problem
        is_adjacent = same(problem.views[1].strides[1], 1) or same(problem.columns, 1)
        each = _ADJACENT_CYCLES if is_adjacent else _SCATTERED_CYCLES
        return problem.rows * (_ROW_CYCLES + problem.columns * each)


class ProductItem:
    """One work item, in a running kernel. Its tensors start at its first row and column."""

    def __init__(self, b: KernelBuilder, plan: MatMulPlan, item: Item) -> None:
        problem, (down, across) = plan.problem, item.coordinates
        self.b, self.real = b, problem.real
        self.rows, self.columns = plan.rows.length(b, down), plan.columns.length(b, across)
        top, self.first_column = down * plan.rows.size, across * plan.columns.size
        left, right = (item.tensors[side] for side in problem.sides)
        self.left, self.right = left.shifted(top, 0), right.shifted(0, self.first_column)
        dst, *operands = item.tensors[1:-1]
        self.dst = Destination(problem.stage, dst, operands, 1).shifted(top, self.first_column)
        self._bias = right.address.at(self.first_column, self.real) if problem.is_packed else None

    def bias(self, strip: Strip, column: Int) -> Operand:
        """The bias of a strip of the item's columns, from that one on."""
        if self._bias is None:
            return 0
        return strip.padded.load(self._bias.at(column, self.real), self.real)

    def finish(self, sums: Tensor, rows: tuple[Int, Int], columns: tuple[Int, Int]) -> None:
        """Take these rows and columns to dst. Their sums start `sums`, in rows of whole vectors."""
        b, real, count = self.b, self.real, columns[1] - columns[0]
        shape = shape_for(b.isa, real.size, count if isinstance(count, int) else LIMIT)
        with b.loop(*rows, never_empty=True) as row:
            own, dst = sums.shifted(row - rows[0], 0), self.dst.shifted(row, columns[0])
            for column, strip in strips(b, shape, 0, count):
                x = own.load(strip.padded, (0, column), 1)
                dst.store(strip, (0, column), x + self.bias(strip, columns[0] + column))


def even_split(total: int, most: int, multiple: int = 1) -> Split:
    """Even parts, whose numbers are constants of the code only if the total is."""
    split = Split.evenly(total, most, multiple)
    return split if type(total) is int else split.at_any_size()


def length_from(b: KernelBuilder, first: Int, split: Split) -> Int:
    """The length of the part that begins at `first`."""
    return b.min(split.size, split.total - first)
