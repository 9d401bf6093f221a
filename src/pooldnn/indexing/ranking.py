"""The kernel that finds each row's best elements. A heap holds the best so far."""

from __future__ import annotations

import math
from dataclasses import dataclass

from pooldnn.codegen.isa import Isa
from pooldnn.codegen.values import I64, Int, Value
from pooldnn.core.descriptor import tensors_of
from pooldnn.indexing.desc import RankDesc
from pooldnn.indexing.heap import Heap, entry_of, entry_type, order_of, position_in
from pooldnn.kernel.plan import KernelBuilder, Plan
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.view import View, views_of

_ELEMENT_CYCLES, _LEVEL_CYCLES = 3, 20


@dataclass(frozen=True)
class RankProblem:
    """A plane is one row."""

    isa: Isa
    planes: tuple[int, ...]
    views: tuple[View, ...]
    length: int
    count: int
    largest: bool

    @classmethod
    def of(cls, desc: RankDesc, isa: Isa) -> RankProblem:
        *planes, length = map(RunTime, desc.src.dims)
        views = views_of(tensors_of(desc), 2)
        return cls(isa, tuple(planes), views, length, RunTime(desc.count), desc.largest)

    @property
    def label(self) -> str:
        return f"rank_{self.views[0].dtype}"


@dataclass(frozen=True)
class Best(Plan):
    """A better element has the lesser entry, so the top is the one to drop."""

    name, grid = "best", ()

    problem: RankProblem

    @classmethod
    def of(cls, problem: RankProblem) -> Best:
        return cls(problem)

    def emit(self, b: KernelBuilder) -> None:
        problem, count, dtype = self.problem, self.problem.count, self.problem.views[0].dtype
        heap = Heap(b, b.scratch, entry_type(dtype))
        with self.work_items(b) as item:
            src, dst = item.tensors

            def entry_at(position: Int) -> Value:
                order = order_of(b, b.load(src.at(position), src.view.element), dtype)
                return entry_of(~order if problem.largest else order, b.value(position, I64))

            with b.loop(0, count, never_empty=True) as position:
                heap[position] = entry_at(position)
            heap.arrange(count)
            with b.loop(count, problem.length) as position:
                with b.when((entry := entry_at(position)) < heap[0], rarely=True):
                    heap.sink(entry, 0, count)
            with b.loop(0, count, never_empty=True) as turn:
                b.store(dst.at(count - 1 - turn), position_in(heap.pop(count - turn)))

    @property
    def scratch_bytes(self) -> int:
        return (self.problem.count + 1) * entry_type(self.problem.views[0].dtype).size

    @property
    def cycles(self) -> float:
        count = self.problem.count
        return self.problem.length * _ELEMENT_CYCLES + count * math.log2(count + 1) * _LEVEL_CYCLES
