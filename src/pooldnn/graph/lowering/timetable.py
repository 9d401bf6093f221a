"""A network's steps in one class each, and then for one set of sizes."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pooldnn.core.dtypes import Array
from pooldnn.core.errors import Fault
from pooldnn.core.lazy import cached_property
from pooldnn.core.stored import Stored
from pooldnn.graph.lowering.slots import Slot, filled
from pooldnn.runtime.call import job, table_of
from pooldnn.runtime.native import NativeKernel, load
from pooldnn.runtime.shelf import Weights
from pooldnn.runtime.words import Job, Table

if TYPE_CHECKING:
    from pooldnn.graph.lowering.classes import Planner
    from pooldnn.graph.lowering.steps import Step
    from pooldnn.kernel.program import KernelProgram
    from pooldnn.runtime.dispatch import PrimitiveDesc

ARENA, FIRST_PORT = range(2)  # a run's buffers: this one, then the inputs, then the outputs
_PATIENCE_NANOSECONDS = 30_000_000  # after which a run lets Ctrl-C in


def title(names: Sequence[str]) -> str:
    """What a step is called, after its nodes."""
    return " + ".join(dict.fromkeys(names))


def filled_fault(fault: Fault | None, values: Sequence[int]) -> Fault | None:
    return fault and Fault(fault.complaint, *filled([fault.entries], values))


@dataclass(eq=False)
class SizeClass(Stored, without="pd program"):
    """How a step runs on some sizes. With no `pd` its result is empty, and nothing runs."""

    pd: PrimitiveDesc | None
    program: KernelProgram | None  # None too where the implementation is in Python
    work: Sequence[int]  # `work_of` it, with slots for what is open
    values: Callable[..., Sequence[int] | None]  # those slots' for a step's sizes; None outside it
    fault: Fault | None = None
    is_throwaway: bool = False  # it holds one set of sizes, and so is not worth keeping
    kernel: NativeKernel | None = None

    def __post_init__(self) -> None:
        self.is_empty, self.is_generated = not self.pd, bool(self.program)

    @cached_property
    def writes_once(self) -> bool:
        """Whether it can run with an input in dst."""
        return not self.pd or bool(self.program and self.program.plan.writes_once)


@dataclass(eq=False)
class Packed(Stored, without="step planner"):
    """A step in one of its classes: all of it that is the same for every size in that."""

    step: Step  # less its plain weights
    size_class: SizeClass
    planner: Planner
    buffers: list[int | None]  # of each tensor, and then of the weights; None is a fixed address
    bases: list[int]  # the same, as the words of a job
    weights: list[Any]  # none, or one address, or for a step in Python one array

    def __post_init__(self) -> None:
        self.names, self.jump = self.step.names, self.step.jump


class SizedStep(NamedTuple):
    """A step with its numbers. In a `Lineup`, the open ones are slots."""

    packed: Packed
    sizes: Sequence[int]  # its planner's
    work: Sequence[int]  # as `work_of` gives it
    offsets: Sequence[int]  # of its tensors, in bytes; that of a constant is its address
    fault: Fault | None

    @property
    def step(self) -> Step:
        """The step, with plain numbers for its sizes."""
        own = self.packed.planner.at(self.sizes)
        return replace(own, names=self.packed.names)

    def with_values(self, values: Sequence[int]) -> SizedStep:
        """The same step with these values in the places of its slots."""
        sizes, work, offsets = (filled(row, values) for row in self[1:4])
        return SizedStep(self.packed, sizes, work, offsets, filled_fault(self.fault, values))

    @property
    def job(self) -> list[int]:
        """Its words in a call's table. It must be generated code."""
        packed, size_class = self.packed, self.packed.size_class
        if not (kernel := size_class.kernel):
            assert size_class.program
            (kernel,) = load([size_class.program])  # which refuses another CPU's
        return job(kernel, self.work, (*self.offsets, *packed.weights), packed.bases)


def words_of(steps: Sequence[SizedStep], jumps: Mapping[int, int] | None = None) -> list[int]:
    """The table of the call that runs these steps."""
    can_fault = any(each.fault for each in steps)
    jobs, watched = [each.job for each in steps], ARENA if can_fault else None
    return table_of(jobs, watched=watched, jumps=jumps, patience=_PATIENCE_NANOSECONDS)


class Lineup:
    """A network's steps, each in one of its classes. Those whose results are empty are left out."""

    def __init__(self, by_number: Mapping[int, SizedStep], constants: list[Weights]) -> None:
        numbers = sorted(by_number)
        self.steps = steps = [by_number[number] for number in numbers]
        self.constants, targets = constants, enumerate(each.packed.jump for each in steps)
        self.jumps = {index: bisect_left(numbers, to) for index, to in targets if to is not None}
        self.is_generated = all(each.packed.size_class.is_generated for each in steps)
        self.most_scratch, self._most_threads = (
            _Greatest([each.work[word] for each in steps if each.work])
            for word in (Job.SCRATCH_BYTES, Job.THREADS)
        )

    def __getstate__(self) -> dict[str, Any]:
        """Its attributes less the table, which holds this process's addresses."""
        return {name: x for name, x in vars(self).copy().items() if name != "_table"}

    def table(self, values: Sequence[int]) -> Array:
        """The table of the call that runs them all, with its slots filled."""
        fixed, places, slots = self._table
        table = fixed.copy()
        table[places] = np.array(values, np.int64)[slots]
        table[Table.MOST_THREADS] = max(self._most_threads(values), 1)
        return table

    @cached_property
    def _table(self) -> tuple[Array, Array, Array]:
        words = words_of(self.steps, self.jumps)
        places = np.flatnonzero([type(word) is Slot for word in words])
        fixed = np.array(words, np.int64)
        return fixed, places, fixed[places]


class _Greatest:
    """The greatest of some numbers and slots, as a function of the values."""

    def __init__(self, numbers: Sequence[int]) -> None:
        self._slots = {each for each in numbers if type(each) is Slot}
        self._fixed = max((each for each in numbers if type(each) is not Slot), default=0)

    def __call__(self, values: Sequence[int]) -> int:
        return max([self._fixed, *map(values.__getitem__, self._slots)])


@dataclass
class Timetable:
    """A lineup with the values of its slots: all that a run of one set of sizes needs."""

    lineup: Lineup
    values: list[int]
    arena_bytes: int
    scratch_bytes: int  # of all threads
    made: list[Weights]  # from the recipes

    @property
    def allocations(self) -> list[Array]:
        """All that its steps read by its address."""
        return [each.array for each in self.lineup.constants + self.made]

    @cached_property
    def steps(self) -> list[SizedStep]:
        """The lineup's steps, with plain numbers."""
        return [each.with_values(self.values) for each in self.lineup.steps]
