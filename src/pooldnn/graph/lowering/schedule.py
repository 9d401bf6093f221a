"""A network's steps for all sizes, from which each set of sizes gets its timetable.

For sizes whose classes it has met, `Schedule.at` only evaluates expressions. For others it first
asks its scheduler, which a schedule from the disk cache lacks.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from typing import TYPE_CHECKING, Any

from pooldnn.core.cache import Cache
from pooldnn.core.lazy import planning
from pooldnn.core.stored import Stored
from pooldnn.graph.lowering.places import Places
from pooldnn.graph.lowering.slots import Slot, filled
from pooldnn.graph.lowering.timetable import (
    Lineup,
    Packed,
    SizeClass,
    SizedStep,
    Timetable,
    filled_fault,
)
from pooldnn.runtime.shelf import Weights

if TYPE_CHECKING:
    from pooldnn.graph.lowering.classes import Planner
    from pooldnn.graph.lowering.scheduler import Scheduler

_LINEUPS_KEPT = 64  # far more than a job meets, unless a kernel fixes a size


@dataclass(eq=False)
class GroupClass:
    """A class of sizes, with a group's steps in it by their numbers."""

    size_class: SizeClass
    steps: dict[int, Packed] = field(default_factory=dict)


Found = tuple[GroupClass, Sequence[int]]  # with the values of its slots for the sizes at hand


@dataclass(eq=False)
class Group(Stored, without="planner"):
    """The steps that share a planner, and the classes that they are ready to run in."""

    planner: Planner
    numbers: list[int] = field(default_factory=list)
    classes: list[GroupClass] = field(default_factory=list)

    def find(self, sizes: Sequence[int]) -> Found | None:
        for each in self.classes:
            if (values := each.size_class.values(*sizes)) is not None:
                return each, values
        return None


@dataclass(eq=False)
class Schedule(Stored, without="scheduler"):
    """The steps of an optimised program. `limit` bounds its bytes."""

    scheduler: Scheduler
    groups: list[Group]
    # From the symbols' values to the bytes of outputs and recipes, and then each group's sizes.
    sizes_at: Callable[..., list[tuple[int, ...]]]
    threads: int
    limit: int
    constants: list[Weights]
    places: Places | None = None
    constant_bytes: int = 0
    met: list[Sequence[int]] = field(default_factory=list)  # the sizes that brought new classes
    _lineups: Cache[Lineup] = field(default_factory=lambda: Cache(_LINEUPS_KEPT))

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_lineups": Cache(_LINEUPS_KEPT)}

    def at(self, sizes: Sequence[int]) -> Timetable:
        """The timetable for values of the trace's symbols that pass its guards."""
        (outside,), *by_group = self.sizes_at(*sizes)
        found: list[Any] = list(map(Group.find, self.groups, by_group))
        if not (self.places and all(found)):
            scheduler = self.scheduler
            with planning():
                found = scheduler.add_classes(self, sizes)
        places = self.places
        assert places
        # The values of a lineup's slots: those of the places, then each group's sizes and work.
        values, classes = list(places.values(*sizes)), []
        for (each, work), group_sizes in zip(found, by_group, strict=True):
            classes.append(each)
            values += *group_sizes, *work
        lineup = self._lineups.get((places, *classes)) or self._new_lineup(places, found, by_group)
        arena_bytes, scratch_bytes = values[0], lineup.most_scratch(values) * self.threads
        if (nbytes := self.constant_bytes + outside + arena_bytes + scratch_bytes) > self.limit:
            raise self.scheduler.refusal(nbytes, sizes)
        made = places.add_addresses(sizes, values)
        return Timetable(lineup, values, arena_bytes, scratch_bytes, made)

    def _new_lineup(
        self, places: Places, found: Sequence[Found], by_group: Sequence[Sequence[int]]
    ) -> Lineup:
        """The lineup of these classes. Its slots are numbered as `at` lists their values."""
        steps, free = dict[int, SizedStep](), map(Slot, count(places.count))
        for (each, values), group_sizes in zip(found, by_group, strict=True):
            sizes, slots = list(islice(free, len(group_sizes))), list(islice(free, len(values)))
            size_class = each.size_class
            work, fault = filled(size_class.work, slots), filled_fault(size_class.fault, slots)
            for number, packed in () if size_class.is_empty else each.steps.items():
                steps[number] = SizedStep(packed, sizes, work, places.offsets[number], fault)
        lineup = Lineup(steps, self.constants)
        if not any(each.size_class.is_throwaway for each, _ in found):
            self._lineups.put((places, *(each for each, _ in found)), lineup)
        return lineup
