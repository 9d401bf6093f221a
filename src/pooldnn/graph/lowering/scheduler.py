"""Making a schedule, and adding to it when sizes need new classes.

That plans the steps that lack a class, packs the weights that those need, compiles their kernels,
and may order the memory anew.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from pooldnn.core.errors import OutOfMemory, blaming, quoted
from pooldnn.core.trace import Trace
from pooldnn.graph.ir.program import Program
from pooldnn.graph.ir.values import Value
from pooldnn.graph.lowering.classes import Planner
from pooldnn.graph.lowering.constants import Constants
from pooldnn.graph.lowering.locations import Buffer
from pooldnn.graph.lowering.memory import ArenaPlan, plan_memory
from pooldnn.graph.lowering.places import Places
from pooldnn.graph.lowering.schedule import Found, Group, GroupClass, Schedule
from pooldnn.graph.lowering.slots import filled
from pooldnn.graph.lowering.steps import Step, lower
from pooldnn.graph.lowering.timetable import ARENA, FIRST_PORT, Packed, SizeClass
from pooldnn.graph.options import Options
from pooldnn.runtime.call import bases_of
from pooldnn.runtime.engine import runs_on_host
from pooldnn.runtime.float_mode import default_mode
from pooldnn.runtime.native import load
from pooldnn.runtime.shelf import Shelf
from pooldnn.runtime.words import Job

_CLASSES_KEPT = 64  # far more than a job meets, unless a kernel fixes a size
_New = dict[Group, GroupClass]


def schedule_of(
    program: Program, declared: Sequence[Value], trace: Trace, options: Options, shelf: Shelf | None
) -> Schedule:
    """The schedule of an optimised program over the open sizes of `trace`. It has no class yet.

    `declared` are its outputs as they were before the passes.
    """
    by_key: dict[Hashable, Group] = {}

    def group_of(step: Step) -> Group:
        if (key := Planner.key(step)) not in by_key:
            by_key[key] = Group(Planner(step, options.engine))
        return by_key[key]

    steps = lower(program, declared, lambda step: group_of(step).planner.is_tuned)
    for number, step in enumerate(steps):
        group_of(step).numbers.append(number)
    groups = [group for group in by_key.values() if group.numbers]
    buffers = dict.fromkeys(at.buffer for step in steps for at in step.tensors)
    outside = sum(each.nbytes for each in buffers if each.recipe)
    outside += sum((y.layout or y).nbytes for y in declared)
    sizes_at = trace.in_groups([[outside], *(each.planner.sizes for each in groups)])
    scheduler = Scheduler(steps, buffers, trace, options, shelf)
    bounds = options.engine.threads, options.memory_limit
    return Schedule(scheduler, groups, sizes_at, *bounds, scheduler.constants.allocations)


class Scheduler:
    """All that a schedule needs for new classes, such as the plain weights."""

    def __init__(
        self,
        steps: list[Step],
        buffers: Iterable[Buffer],
        trace: Trace,
        options: Options,
        shelf: Shelf | None,
    ) -> None:
        self._steps, self._trace, self._options = steps, trace, options
        self.constants, self._shelf = Constants(shelf), shelf
        plain: list[Value | Buffer] = [step.parameters[0] for step in steps if step.parameters]
        plain += (each for each in buffers if each.constant is not None)
        self._plain_bytes = sum({x.identity: x.nbytes for x in plain}.values())
        in_arena = [each.nbytes for each in buffers if each.is_in_arena]
        self._buffer_bytes = trace.function(in_arena, guarded=False)

    @default_mode()
    def add_classes(self, schedule: Schedule, sizes: Sequence[int]) -> list[Found]:
        """Find or plan each group's class. Other threads see a new one only once it is complete."""
        (outside,), *by_group = schedule.sizes_at(*sizes)
        # Planning would fail in its own way on sizes that are far too large.
        self._admit(self._plain_bytes + outside + max(self._buffer_bytes(*sizes), default=0), sizes)
        found, new = list[Found](), _New()
        for group, group_sizes in zip(schedule.groups, by_group, strict=True):
            found.append(group.find(group_sizes) or self._planned(group, group_sizes, new))
        arena = self._arena_for(new, schedule.places)
        (arena_bytes,) = self._trace.function([arena.nbytes], guarded=False)(*sizes)
        works = (filled(each.size_class.work, values) for each, values in found)
        scratch_bytes = max((work[Job.SCRATCH_BYTES] for work in works if work), default=0)
        self._pack_and_compile(new, outside + arena_bytes + scratch_bytes * schedule.threads, sizes)
        schedule.constant_bytes = self.constants.nbytes
        if not schedule.places or arena is not schedule.places.arena:
            schedule.places = Places(self._steps, arena, self._trace, self.constants)
        kept = {group: each for group, each in new.items() if not each.size_class.is_throwaway}
        for group, each in kept.items():
            group.classes = [*group.classes[1 - _CLASSES_KEPT :], each]
        if (kept or not schedule.met) and self._shelf:
            schedule.met = [*schedule.met[1 - _CLASSES_KEPT :], tuple(sizes)]
            self._shelf.is_stale = True
        return found

    def refusal(self, nbytes: int, sizes: Sequence[int]) -> OutOfMemory:
        """The error for sizes that need more than the limit."""
        each_dst = self._trace.function([s.dst.buffer.nbytes for s in self._steps], guarded=False)
        largest = self._steps[int(np.argmax(np.array(each_dst(*sizes), object)))]
        return OutOfMemory(
            f"the network needs at least {nbytes:,} bytes, "
            f"but memory_limit is {self._options.memory_limit:,}; "
            f"the largest result is that of {', '.join(map(quoted, largest.names[:3]))}"
        )

    def _admit(self, nbytes: int, sizes: Sequence[int]) -> None:
        if nbytes > self._options.memory_limit:
            raise self.refusal(nbytes, sizes)

    def _planned(self, group: Group, sizes: Sequence[int], new: _New) -> Found:
        with blaming(self._steps[group.numbers[0]].names):
            new[group] = GroupClass(group.planner.planned(sizes))
        values = new[group].size_class.values(*sizes)
        assert values is not None, "a class holds the sizes that it was planned for"
        return new[group], values

    def _arena_for(self, new: _New, places: Places | None) -> ArenaPlan:
        """The arena's plan: the present one, unless a new class cannot run in place there."""
        groups = (group for group, each in new.items() if not each.size_class.writes_once)
        not_in_place = frozenset(number for group in groups for number in group.numbers)
        if not places:
            return plan_memory(self._steps, not_in_place)
        old = places.arena
        is_enough = not_in_place <= old.not_in_place
        return old if is_enough else plan_memory(self._steps, not_in_place | old.not_in_place)

    def _pack_and_compile(self, new: _New, other_bytes: int, sizes: Sequence[int]) -> None:
        members = sorted((number, group) for group in new for number in group.numbers)
        steps = ((self._steps[n], new[group].size_class.pd) for n, group in members)
        compile_all = partial(self._compile, [each.size_class for each in new.values()])
        self.constants.add(steps, lambda n: self._admit(n + other_bytes, sizes), compile_all)
        for number, group in members:
            step, size_class, packed = self._steps[number], new[group].size_class, new[group].steps
            weights = self.constants.weights(step, size_class.pd)
            buffers = [_buffer_number(at.buffer) for at in step.tensors] + [None] * len(weights)
            bases = bases_of(size_class.program, buffers) if size_class.program else []
            light = replace(step, parameters=())
            packed[number] = Packed(light, size_class, group.planner, buffers, bases, weights)

    def _compile(self, classes: Sequence[SizeClass]) -> None:
        """Load the classes' kernels, unless they are for another CPU and so only for export."""
        if runs_on_host(self._options.engine):
            programs = {each: each.program for each in classes if each.program}
            for each, kernel in zip(programs, load(list(programs.values())), strict=True):
                each.kernel = kernel


def _buffer_number(buffer: Buffer) -> int | None:
    if buffer.port is not None:
        return FIRST_PORT + buffer.port
    return ARENA if buffer.is_in_arena else None
