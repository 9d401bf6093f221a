"""The kernel that finds each row's best elements. A heap holds the best so far."""

from __future__ import annotations

import math
from dataclasses import dataclass

from pooldnn.codegen.isa import Isa
from pooldnn.codegen.strips import shape_for, strips
from pooldnn.codegen.values import I64, Int, Value
from pooldnn.core.descriptor import tensors_of
from pooldnn.indexing.desc import RankDesc
from pooldnn.indexing.heap import Heap, entry_of, entry_type, order_of, position_in
from pooldnn.kernel.plan import KernelBuilder, Plan
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.view import View, views_of

_ELEMENT_CYCLES, _LEVEL_CYCLES = 1, 20
_MOST_LANES = 8  # all of which are looked at again if one is better than the top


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
    """An item is one row. A better element has the lesser entry, so the top is dropped."""

    name, grid = "best", ()

    problem: RankProblem

    @classmethod
    def of(cls, problem: RankProblem) -> Best:
        return cls(problem)

    def emit(self, b: KernelBuilder) -> None:
        problem, count, dtype = self.problem, self.problem.count, self.problem.views[0].dtype
        heap = Heap(b, b.scratch, entry_type(dtype))
        shape = shape_for(b.isa, heap.kind.size // 2, _MOST_LANES, 1)

        def order_at(stored: Value) -> Value:
            return order_of(b, stored, dtype) ^ -problem.largest

        with self.work_items(b) as item:
            src, dst = item.tensors

            def entry_at(position: Int) -> Value:
                order = order_at(b.load(src.at(position), src.view.element))
                return entry_of(order, b.value(position, I64))

            with b.loop(0, count, never_empty=True) as position:
                heap[position] = entry_at(position)
            heap.arrange(count)
            with b.when(count < problem.length):
                for first, strip in strips(b, shape, count, problem.length):
                    orders = order_at(src.load(strip, (first,), 0))
                    are_better = orders < (heap[0] >> orders.type.bits).to(orders.type.element)
                    with b.when(b.any(strip.over(are_better, b.constant(are_better.type, False)))):
                        with b.loop(first, first + strip.length, never_empty=True) as position:
                            with b.when((entry := entry_at(position)) < heap[0]):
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
