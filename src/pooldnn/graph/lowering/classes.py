"""Planning a step once for each class of its sizes.

A step is first dispatched at its typical sizes, which settles its strategy, and so the form of its
weights. That strategy's own planning is then traced at the sizes of a call. The guards of that
trace are a class, and its expressions give the kernel's numbers for any sizes in the class:

    a 3×3 convolution on H × W       H >= 2 and W >= 2       one kernel, with rows = f(H, W)
                                     H == 1 and W >= 2       another, which has no loop over rows

Which plan some sizes get depends on nothing else, so neither does a result.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pooldnn.core.errors import Fault, InvalidArguments, Unimplemented
from pooldnn.core.lazy import cached_property
from pooldnn.core.symbols import Expression, factors_of, is_open, same
from pooldnn.core.trace import Trace
from pooldnn.graph.ir.kernels import descriptor_fields
from pooldnn.graph.lowering.locations import Buffer, Location
from pooldnn.graph.lowering.slots import Slots
from pooldnn.graph.lowering.steps import Step
from pooldnn.graph.lowering.timetable import SizeClass
from pooldnn.kernel.sizes import planning_open_sizes
from pooldnn.runtime.call import work_of
from pooldnn.runtime.dispatch import PrimitiveDesc, program_of
from pooldnn.runtime.engine import Engine, built_in, registered_on

_NOWHERE = Buffer()


def map_sizes(step: Step, size: Callable[[int], int]) -> Step:
    """The step with `size(n)` in the place of each of its sizes. Its tensors lie nowhere."""

    def changed(field: Any) -> Any:
        if type(field) is tuple:
            return tuple(map(changed, field))
        return size(field) if is_open(field) else field

    def moved(at: Location) -> Location:
        return Location(_NOWHERE, at.dtype, changed(at.shape), changed(at.strides), 0, at.blocked)

    fields = {name: changed(getattr(step.op, name)) for name in descriptor_fields(type(step.op))}
    return Step((), replace(step.op, **fields), tuple(map(moved, step.tensors)))


class Planner:
    """The classes of all steps that differ only in where their tensors lie, and in their weights.

    An implementation of the user's takes only plain numbers. With one, each set of sizes is
    planned on its own.
    """

    def __init__(self, step: Step, engine: Engine) -> None:
        self.sizes: list[Expression] = []  # the factors of its open sizes
        self._step = map_sizes(step, self._noted)
        self._engine, self._plans_each_size = engine, bool(registered_on(engine)) or not self.sizes

    @staticmethod
    def key(step: Step) -> Hashable:
        """A key that is equal for the steps that may share a planner."""
        return step.op, tuple((at.dtype, at.shape, at.strides, at.blocked) for at in step.tensors)

    @property
    def _typical(self) -> list[int]:
        """The typical values of `sizes`. A step that is empty at them is weighed as a small one."""
        return [each.typical or 2 for each in self.sizes]

    def _noted(self, size: int) -> int:
        factors = dict.fromkeys(factors_of(size)[1])
        self.sizes += [each for each in factors if each not in self.sizes]
        return size

    def planned(self, values: Sequence[int]) -> SizeClass:
        """A new class, which holds these values of `sizes`."""
        if not self.sizes:
            return self._only_class
        if not self._plans_each_size:
            # A plan for sizes far from the typical ones may divide by zero when weighed at those.
            with suppress(ArithmeticError):
                usual = self._typical_class
                if usual and usual.values(*values) is not None:
                    return usual
                return self._traced(values)
        return self._for_exactly(values)

    @property
    def is_tuned(self) -> bool:
        """Whether it gets more than the reference, at its typical sizes."""
        if not self._plans_each_size:
            return self._typical_class is not None
        pd = self.planned(self._typical).pd
        return not (pd and pd.impl_name == "ref:any")

    def at(self, values: Sequence[Any]) -> Step:
        """The step, with these in the places of `sizes`."""
        given = dict(zip(self.sizes, values, strict=True))

        def size(whole: int) -> int:
            coefficient, factors = factors_of(whole)
            return math.prod(map(given.__getitem__, factors), start=coefficient)

        return map_sizes(self._step, size)

    @cached_property
    def _only_class(self) -> SizeClass:
        return replace(self._for_exactly(()), is_throwaway=False)

    def _for_exactly(self, values: Sequence[int]) -> SizeClass:
        step = self.at(values) if values else self._step
        pd = None if step.is_empty else self._dispatched(step)
        program = program_of(pd) if pd else None
        work = work_of(program) if program else ()
        return SizeClass(pd, program, work, lambda *_: (), _fault(pd, int), is_throwaway=True)

    def _dispatched(self, step: Step) -> PrimitiveDesc:
        users = registered_on(self._engine)
        public = step.public_descriptor() if users else None
        if public and any(impl.declines(public) is None for impl in users):
            return PrimitiveDesc(public, self._engine)
        return PrimitiveDesc(step.descriptor(), built_in(self._engine))

    @cached_property
    @planning_open_sizes()
    def _typical_class(self) -> SizeClass | None:
        """The class that settles the strategy. None if no tuned kernel takes the typical sizes."""
        step, trace = self._open(self._typical)
        with suppress(InvalidArguments):  # they may be too large for a descriptor
            return _class_of(PrimitiveDesc(step.descriptor(), self._engine), trace)
        return None

    @planning_open_sizes()
    def _traced(self, values: Sequence[int]) -> SizeClass:
        step, trace = self._open(values)
        if step.is_empty:
            return SizeClass(None, None, (), trace.function(()))
        pd = self._as_chosen(step) or PrimitiveDesc(step.descriptor(), self._engine)
        return _class_of(pd, trace) or self._for_exactly(values)

    def _as_chosen(self, step: Step) -> PrimitiveDesc | None:
        """Dispatch with the typical class's strategy. None if these sizes are too small for it."""
        if not ((usual := self._typical_class) and usual.pd and usual.program):
            return None
        if step.op.takes_any_strides and _ones(step) != _ones(self.at(self._typical)):
            return None  # it has no weights to keep, and one row may want another strategy
        if unit := getattr(plan := usual.program.plan, "winograd_unit", None):
            step = replace(step, op=replace(step.op, winograd_unit=unit))  # type: ignore[call-arg]
        with suppress(Unimplemented):
            choice = {"impl": usual.pd.impl_name, "strategy": plan.name}
            return PrimitiveDesc(step.descriptor(), self._engine, **choice)
        return None

    def _open(self, values: Sequence[int]) -> tuple[Step, Trace]:
        """The step over symbols of a new trace, so that no cache can skip one of its guards.

        Kernels have code of their own for a size of 1, so that is spelt out.
        """
        trace = Trace()
        symbols = [trace.symbol("", *each) for each in zip(values, self._typical, strict=True)]
        return self.at([1 if symbol == 1 else symbol for symbol in symbols]), trace


def _ones(step: Step) -> list[bool]:
    return [same(extent, 1) for extent in step.dst.shape]


def _class_of(pd: PrimitiveDesc, trace: Trace) -> SizeClass | None:
    """The class of a problem that was dispatched on the trace's sizes. None for the reference."""
    if not (program := program_of(pd)):
        return None
    slots = Slots()
    work, fault = list(map(slots.of, work_of(program))), _fault(pd, slots.of)
    return SizeClass(pd, program, work, trace.function(slots.numbers), fault)


def _fault(pd: PrimitiveDesc | None, number: Callable[[int], int]) -> Fault | None:
    fault: Fault | None = getattr(pd and pd.desc, "meaning_of_fault", None)
    return fault and fault._replace(entries=number(fault.entries))
