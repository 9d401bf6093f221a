"""A network's steps for all sizes, from which each set of sizes gets its timetable.

For sizes whose classes it has met, `Schedule.at` only evaluates expressions. Otherwise it first
plans the steps that lack a class, packs the weights that those need, and may order the memory anew.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, islice
from typing import Any

import numpy as np

from pooldnn.core.cache import Cache
from pooldnn.core.errors import OutOfMemory, quoted
from pooldnn.core.lazy import compiling
from pooldnn.core.trace import Trace
from pooldnn.graph.ir.program import Program, blaming
from pooldnn.graph.ir.values import Value
from pooldnn.graph.lowering.classes import Planner, SizeClass
from pooldnn.graph.lowering.constants import Constants
from pooldnn.graph.lowering.locations import Buffer
from pooldnn.graph.lowering.memory import Arena, plan_memory
from pooldnn.graph.lowering.places import Places
from pooldnn.graph.lowering.slots import Slot, filled
from pooldnn.graph.lowering.steps import Step, lower
from pooldnn.graph.lowering.timetable import ARENA, FIRST_PORT, Lineup, Packed, SizedStep, Timetable
from pooldnn.runtime.call import bases_of
from pooldnn.runtime.engine import Engine, runs_on_host
from pooldnn.runtime.float_mode import default_mode
from pooldnn.runtime.native import load
from pooldnn.runtime.words import Job

_CLASSES_KEPT = _LINEUPS_KEPT = 64  # far more than a job meets, unless a kernel fixes a size


@dataclass(eq=False)
class _Class:
    """A class of sizes, with a group's steps in it by their numbers."""

    size_class: SizeClass
    steps: dict[int, Packed] = field(default_factory=dict)


_Found = tuple[_Class, Sequence[int]]  # with the values of its slots for the sizes at hand


@dataclass(eq=False)
class _Group:
    """The steps that share a planner, and the classes that they are ready to run in."""

    planner: Planner
    numbers: list[int] = field(default_factory=list)
    classes: list[_Class] = field(default_factory=list)

    def find(self, sizes: Sequence[int]) -> _Found | None:
        for each in self.classes:
            if (values := each.size_class.values(*sizes)) is not None:
                return each, values
        return None


class Schedule:
    """The steps of an optimised program, whose open sizes are expressions of `trace`.

    `declared` are its outputs as they were before the passes, and `limit` bounds its bytes.
    """

    def __init__(
        self, program: Program, declared: Sequence[Value], trace: Trace, engine: Engine, limit: int
    ) -> None:
        self._trace, self._engine, self._limit = trace, engine, limit
        groups: dict[Hashable, _Group] = {}

        def group_of(step: Step) -> _Group:
            if (key := Planner.key(step)) not in groups:
                groups[key] = _Group(Planner(step, engine))
            return groups[key]

        self._steps = lower(program, declared, lambda step: group_of(step).planner.is_tuned)
        for number, step in enumerate(self._steps):
            group_of(step).numbers.append(number)
        self._groups = [group for group in groups.values() if group.numbers]
        self._constants = Constants()
        self._places: Places | None = None
        self._lineups: Cache[Lineup] = Cache(_LINEUPS_KEPT)
        buffers = dict.fromkeys(at.buffer for step in self._steps for at in step.tensors)
        outside = _bytes_outside_the_arena(self._steps, buffers, declared)
        self._sizes = trace.in_groups([[outside], *(each.planner.sizes for each in self._groups)])
        in_arena = [each.nbytes for each in buffers if each.is_in_arena]
        self._buffer_bytes = trace.function(in_arena, guarded=False)

    def at(self, sizes: Sequence[int]) -> Timetable:
        """For values of the trace's symbols that pass its guards."""
        (outside,), *by_group = self._sizes(*sizes)
        found: list[Any] = list(map(_Group.find, self._groups, by_group))
        if not (self._places and all(found)):
            with compiling, default_mode():
                found = self._with_new_classes(sizes, by_group, outside)
        places = self._places
        assert places
        # The values of a lineup's slots: those of the places, then each group's sizes and work.
        values, classes = list(places.values(*sizes)), []
        for (each, work), group_sizes in zip(found, by_group, strict=True):
            classes.append(each)
            values += *group_sizes, *work
        lineup = self._lineups.get((places, *classes)) or self._new_lineup(places, found)
        arena_bytes, scratch_bytes = values[0], lineup.most_scratch(values) * self._engine.threads
        self._require_room(outside + arena_bytes + scratch_bytes, sizes)
        made = places.make_recipes(sizes, values)
        return Timetable(lineup, values, arena_bytes, scratch_bytes, made)

    def _new_lineup(self, places: Places, found: Sequence[_Found]) -> Lineup:
        """Its slots are numbered as `at` lists their values."""
        steps, free = dict[int, SizedStep](), map(Slot, count(places.count))
        for group, (each, values) in zip(self._groups, found, strict=True):
            sizes = list(islice(free, len(group.planner.sizes)))
            work = filled(each.size_class.work, list(islice(free, len(values))))
            for number, packed in each.steps.items() if each.size_class.pd else ():
                steps[number] = SizedStep(packed, sizes, work, places.offsets[number])
        lineup = Lineup(steps, self._constants)
        if not any(each.size_class.is_throwaway for each, _ in found):
            self._lineups.put((places, *(each for each, _ in found)), lineup)
        return lineup

    def _require_room(self, nbytes: int, sizes: Sequence[int]) -> None:
        if nbytes <= self._limit:
            return
        each_dst = self._trace.function([s.dst.buffer.nbytes for s in self._steps], guarded=False)
        largest = self._steps[int(np.argmax(np.array(each_dst(*sizes), object)))]
        raise OutOfMemory(
            f"the network needs at least {nbytes:,} bytes, but memory_limit is {self._limit:,}; "
            f"the largest result is that of {', '.join(map(quoted, largest.names[:3]))}"
        )

    def _with_new_classes(
        self, sizes: Sequence[int], by_group: Sequence[Sequence[int]], outside: int
    ) -> list[_Found]:
        """Other threads see a new class only once all that it needs is in place."""
        # Planning would fail in its own way on sizes that are far too large.
        self._require_room(outside + max(self._buffer_bytes(*sizes), default=0), sizes)
        found, new = list[_Found](), dict[_Group, _Class]()
        for group, group_sizes in zip(self._groups, by_group, strict=True):
            found.append(group.find(group_sizes) or self._planned(group, group_sizes, new))
        arena = self._arena_for(new)
        (arena_bytes,) = self._trace.function([arena.nbytes], guarded=False)(*sizes)
        works = (filled(each.size_class.work, values) for each, values in found)
        scratch_bytes = max((work[Job.SCRATCH_BYTES] for work in works if work), default=0)
        self._require_room(outside + arena_bytes + scratch_bytes * self._engine.threads, sizes)
        self._pack(new)
        self._compile([each.size_class for each in new.values()])
        if not self._places or arena is not self._places.arena:
            self._places = Places(self._steps, arena, self._trace, self._constants)
        for group, each in new.items():
            if not each.size_class.is_throwaway:
                group.classes = [*group.classes[1 - _CLASSES_KEPT :], each]
        return found

    def _planned(self, group: _Group, sizes: Sequence[int], new: dict[_Group, _Class]) -> _Found:
        with blaming(self._steps[group.numbers[0]].names):
            new[group] = _Class(group.planner.planned(sizes))
        values = new[group].size_class.values(*sizes)
        assert values is not None, "a class holds the sizes that it was planned for"
        return new[group], values

    def _arena_for(self, new: dict[_Group, _Class]) -> Arena:
        """The present one, unless a new class cannot run in place where that would have it."""
        groups = (group for group, each in new.items() if not each.size_class.writes_once)
        not_in_place = frozenset(number for group in groups for number in group.numbers)
        if not self._places:
            return plan_memory(self._steps, not_in_place)
        old = self._places.arena
        is_enough = not_in_place <= old.not_in_place
        return old if is_enough else plan_memory(self._steps, not_in_place | old.not_in_place)

    def _pack(self, new: dict[_Group, _Class]) -> None:
        members = sorted((number, group) for group in new for number in group.numbers)
        self._constants.add((self._steps[n], new[group].size_class.pd) for n, group in members)
        for number, group in members:
            step, size_class, packed = self._steps[number], new[group].size_class, new[group].steps
            weights = self._constants.weights(step, size_class.pd)
            buffers = [_buffer_number(at.buffer) for at in step.tensors] + [None] * len(weights)
            bases = bases_of(size_class.program, buffers) if size_class.program else []
            light = replace(step, parameters=())
            packed[number] = Packed(light, size_class, group.planner, buffers, bases, weights)

    def _compile(self, classes: Sequence[SizeClass]) -> None:
        """For another CPU than the host it is left undone, since a network may be for export."""
        if runs_on_host(self._engine):
            programs = {each: each.program for each in classes if each.program}
            for each, kernel in zip(programs, load(list(programs.values())), strict=True):
                each.kernel = kernel


def _buffer_number(buffer: Buffer) -> int | None:
    if buffer.port is not None:
        return FIRST_PORT + buffer.port
    return ARENA if buffer.is_in_arena else None


def _bytes_outside_the_arena(
    steps: Sequence[Step], buffers: Iterable[Buffer], outputs: Sequence[Value]
) -> int:
    """Those of the weights, the other constants and the outputs."""
    weights = (step.parameters[0] for step in steps if step.parameters)
    others = (buffer for buffer in buffers if buffer.port is None and not buffer.is_in_arena)
    held = {x.identity: x.nbytes for x in weights} | {x.identity: x.nbytes for x in others}
    return sum(held.values()) + sum((y.layout or y).nbytes for y in outputs)
