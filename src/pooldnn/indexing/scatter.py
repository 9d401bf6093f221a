"""The kernel that scatters: each index is checked, and its run of elements is written."""

from __future__ import annotations

from dataclasses import dataclass

from pooldnn.codegen.isa import Isa
from pooldnn.codegen.strips import Strip, shape_for, strips
from pooldnn.codegen.values import Int, Value
from pooldnn.core.checks import LIMIT
from pooldnn.core.descriptor import tensors_of
from pooldnn.core.formula import Argument, Formula
from pooldnn.indexing.desc import ScatterDesc, combined
from pooldnn.indexing.gather import INDEX_CYCLES, checked_entry
from pooldnn.kernel.formula import emit
from pooldnn.kernel.plan import KernelBuilder, Plan
from pooldnn.kernel.sizes import RunTime, fixed_up_to
from pooldnn.kernel.view import View, views_of

_RUN_ELEMENT_CYCLES = 0.3


@dataclass(frozen=True)
class ScatterProblem:
    """A plane is `count` rows of `length` elements."""

    isa: Isa
    planes: tuple[int, ...]
    views: tuple[View, ...]  # the new elements, dst, the indices and the fault
    count: int
    length: int
    entries: int
    formula: Formula
    has_runs: bool  # a row has one index

    @classmethod
    def of(cls, desc: ScatterDesc, isa: Isa) -> ScatterProblem:
        views, (planes, count, length) = views_of(tensors_of(desc), 1), desc.src.dims
        sizes = RunTime(count), fixed_up_to(1, length), RunTime(desc.entries)
        formula, step = combined(desc.combine, desc.src.dtype), views[2].strides[1]
        return cls(isa, (RunTime(planes),), views, *sizes, formula, type(step) is int and not step)

    @property
    def label(self) -> str:
        return f"scatter_{self.views[0].dtype}"


@dataclass(frozen=True)
class InOrder(Plan):
    """An item is a whole plane, since two of its indices may be equal."""

    name, grid = "in_order", ()

    problem: ScatterProblem

    @classmethod
    def of(cls, problem: ScatterProblem) -> InOrder:
        return cls(problem)

    def emit(self, b: KernelBuilder) -> None:
        problem, length = self.problem, self.problem.length
        most = LIMIT if problem.has_runs and not isinstance(length, int) else 1
        shape = shape_for(b.isa, max(problem.views[0].dtype.size, 4), most)
        with self.work_items(b) as item, b.loop(0, problem.count, never_empty=True) as row:
            src, dst, indices, *fault = item.tensors

            def entry_at(column: Int) -> Int:
                index = b.load(indices.at(row, column), indices.view.element)
                return checked_entry(b, index, problem.entries, fault)

            def write(strip: Strip, entry: Int, column: Int) -> None:
                def load(argument: Argument) -> Value:
                    tensor, at = (dst, entry) if argument.index else (src, row)
                    return tensor.load(strip, (at, column), 1)

                y = emit(b, problem.formula, load)
                strip.store(dst.at(entry, column), y, dst.view.strides[1])

            if problem.has_runs:
                entry = entry_at(0)
                for column, strip in strips(b, shape, 0, length):
                    write(strip, entry, column)
            else:
                with b.loop(0, length, never_empty=True) as column:
                    write(Strip(b, shape, 1), entry_at(column), column)

    @property
    def cycles(self) -> float:
        problem = self.problem
        each = _RUN_ELEMENT_CYCLES if problem.has_runs else INDEX_CYCLES
        return problem.count * (INDEX_CYCLES + problem.length * each)
