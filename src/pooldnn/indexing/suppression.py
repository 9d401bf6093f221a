"""The kernel that suppresses boxes. A heap gives them best first, only as long as more are kept."""

from __future__ import annotations

from dataclasses import dataclass

from pooldnn.codegen.isa import Isa
from pooldnn.codegen.strips import shape_for, strips
from pooldnn.codegen.values import BOOL, F32, I64, U64, Value
from pooldnn.core.checks import LIMIT
from pooldnn.core.descriptor import tensors_of
from pooldnn.core.dtypes import DType
from pooldnn.indexing.desc import SuppressionDesc
from pooldnn.indexing.heap import Heap, entry_of, order_of, position_in
from pooldnn.kernel.plan import KernelBuilder, Plan
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.view import Tensor, View, views_of

_FIELDS = 5  # of a box that is kept: its corners and its area
_SCORE_CYCLES = 4


@dataclass(frozen=True)
class SuppressionProblem:
    """A plane is one image."""

    isa: Isa
    planes: tuple[int, ...]
    views: tuple[View, ...]  # the scores, dst, the boxes and the limits
    classes: int
    boxes: int
    count: int

    label = "suppression"

    @classmethod
    def of(cls, desc: SuppressionDesc, isa: Isa) -> SuppressionProblem:
        images, *sizes = map(RunTime, (*desc.src.dims, desc.count))
        return cls(isa, (images,), views_of(tensors_of(desc), 1), *sizes)


@dataclass(frozen=True)
class Greedy(Plan):
    """An item is one class. Scratch holds the heap, and then each field of the boxes it keeps."""

    name = "greedy"

    problem: SuppressionProblem

    @classmethod
    def of(cls, problem: SuppressionProblem) -> Greedy:
        return cls(problem)

    def emit(self, b: KernelBuilder) -> None:
        problem, heap = self.problem, Heap(b, b.scratch, U64)
        after_heap = b.scratch.at(problem.boxes + 1, U64)
        fields = Tensor.in_scratch(after_heap, DType.f32, problem.count, 1)
        with self.work_items(b) as item:
            (scores, dst, boxes, limits), (row,) = item.tensors, item.coordinates
            least_score, most_overlap = (b.load(limits.at(index), F32) for index in range(2))
            left, kept = b.var(0), b.var(0)
            with b.loop(0, problem.boxes, never_empty=True) as box:
                with b.when((score := b.load(scores.at(row, box), F32)) > least_score):
                    heap[left.value] = entry_of(order_of(b, score, DType.f32), ~b.value(box, I64))
                    left.value += 1
            heap.arrange(left.value)
            with b.when(left.value > 0), b.repeat() as again:
                box, left.value = position_in(~heap.pop(left.value)), left.value - 1
                own = [b.load(boxes.at(box, corner), F32) for corner in range(4)]
                own.append((own[2] - own[0]) * (own[3] - own[1]))
                with b.when(~_overlaps(b, own, fields, kept.value, most_overlap)):
                    for field, x in enumerate(own):
                        b.store(fields.at(field, kept.value), x)
                    b.store(dst.at(row, kept.value), box)
                    kept.value += 1
                again.value = (left.value > 0) & (kept.value < problem.count)
            with b.loop(kept.value, problem.count) as place:
                b.store(dst.at(row, place), b.constant(I64, -1))

    @property
    def grid(self) -> tuple[int]:
        return (self.problem.classes,)

    @property
    def scratch_bytes(self) -> int:
        return (self.problem.boxes + 1) * U64.size + _FIELDS * self.problem.count * F32.size

    @property
    def cycles(self) -> float:
        return float(self.problem.classes * self.problem.boxes * _SCORE_CYCLES)


def _overlaps(b: KernelBuilder, box: list[Value], kept: Tensor, count: Value, most: Value) -> Value:
    """Whether a box shares more than that of its union with any of those that were kept."""
    shape, does = shape_for(b.isa, F32.size, LIMIT, 1), b.var(False, BOOL)
    with b.when(count > 0):
        for at, strip in strips(b, shape, 0, count):
            other = [kept.load(strip, (field, at), 1) for field in range(_FIELDS)]
            height, width = (
                b.max(b.min(other[i + 2], box[i + 2]) - b.max(other[i], box[i]), 0)
                for i in range(2)
            )
            shared = height * width
            is_over = shared / (other[4] + box[4] - shared) > most
            does.value |= b.any(strip.over(is_over, b.constant(is_over.type, False)))
    return does.value
