"""A strategy's answer to a problem, and the choice between such answers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, Self

from pooldnn.codegen.isa import Isa
from pooldnn.codegen.values import BOOL, I64, PTR, Int, Value
from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.kernel.sizes import at_typical_sizes
from pooldnn.kernel.view import Tensor, View

Refusal = str  # a sentence


class Problem(Protocol):
    """A descriptor on one target, reduced to what strategies need. It is a frozen dataclass."""

    @property
    def isa(self) -> Isa: ...

    @property
    def label(self) -> str:
        """How its kernels' symbols begin, such as `pool_max_f32`."""

    @property
    def planes(self) -> tuple[int, ...]:
        """The extents of the outermost loops, such as the batch. Planes share nothing."""

    @property
    def views(self) -> Sequence[View]: ...


class KernelBuilder(VectorBuilder):
    """Builds `void kernel(i64 *arguments, i64 begin, i64 end, void *scratch)`.

    A kernel does work items `begin` to `end`. Items write disjoint outputs, and their results do
    not depend on how they are grouped. The arguments are the tensors' addresses, then the sizes.
    Scratch is this thread's own, and holds anything on entry.
    """

    def __init__(self, name: str, isa: Isa, tensors: int) -> None:
        super().__init__(name, [PTR, I64, I64, PTR], isa)
        self._arguments, self.begin, self.end, self.scratch = self.parameters
        self.tensors = [self.load(self._arguments.at(i, I64), PTR) for i in range(tensors)]

    def size(self, index: int) -> Value:
        return self.load(self._arguments.at(len(self.tensors) + index, I64), I64)

    @contextmanager
    def running(self, tensors: list[Value], items: Int, scratch: Value) -> Iterator[None]:
        """A context in which another plan emits all its items, as a step of this kernel."""
        own = self.tensors, self.begin, self.end, self.scratch
        self.tensors, self.scratch = tensors, scratch
        self.begin, self.end = self.constant(I64, 0), self.value(items, I64)
        yield
        self.tensors, self.begin, self.end, self.scratch = own


class Item(NamedTuple):
    """One work item, in a running kernel."""

    tensors: list[Tensor]  # the problem's views, at this item's plane
    plane: list[Int]
    coordinates: list[Int]  # in the plan's grid
    is_fresh: Value  # not where this call's previous item differs only in the last coordinate


@dataclass(frozen=True)
class Plan(ABC):
    """All that a kernel depends on. Each subclass is a strategy."""

    name: ClassVar[str]  # as `explain` shows it, and `strategy=` takes it
    rounds_inputs: ClassVar[bool] = False  # to integers, so it competes only where that is allowed

    problem: Any

    @classmethod
    @abstractmethod
    def of(cls, problem: Any) -> Self | Refusal: ...

    @property
    @abstractmethod
    def cycles(self) -> float:
        """An estimate for one plane, on one thread."""

    @property
    @abstractmethod
    def grid(self) -> Sequence[int]:
        """How each plane is cut into work items."""

    @property
    def scratch_bytes(self) -> int:
        """The scratch of one thread."""
        return 0

    @property
    def writes_once(self) -> bool:
        """Whether no operand's element is read after dst's has been written: an operand may be dst.

        A last vector that overlaps the one before breaks this, and so does a tile that is redone.
        """
        return False

    @abstractmethod
    def emit(self, b: KernelBuilder) -> None: ...

    @contextmanager
    def work_items(self, b: KernelBuilder) -> Iterator[Item]:
        """Loop over the items that this call was given."""
        planes, is_first = self.problem.planes, b.var(True, BOOL)
        with b.grid(b.begin, b.end, [*planes, *self.grid]) as at:
            plane, coordinates, tensors = at[: len(planes)], at[len(planes) :], []
            for view, address in zip(self.problem.views, b.tensors, strict=True):
                offset = sum(n * step for n, step in zip(plane, view.plane_strides, strict=False))
                tensors.append(Tensor(view, address.at(offset, view.element)))
            is_fresh = is_first.value | b.compare("eq", at[-1], 0)
            is_first.value = b.constant(BOOL, False)
            yield Item(tensors, plane, coordinates, is_fresh)


def cheapest(answers: Iterable[Plan | Refusal]) -> Plan | None:
    """The plan of least cost, if there is one. Of equal plans it is the first."""
    plans = [answer for answer in answers if isinstance(answer, Plan)]
    return plans[0] if len(plans) == 1 else min(plans, key=cost, default=None)


def cost(plan: Plan) -> float:
    """The cycles of one image. Strategies may differ in how many planes they see in it."""
    plan = at_typical_sizes(plan)
    total = plan.cycles
    for extent in plan.problem.planes[1:]:
        total *= extent
    return total
