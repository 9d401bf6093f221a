"""Where each step's tensors lie, as functions of the sizes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pooldnn.core.dtypes import Array
from pooldnn.core.pointers import address_of
from pooldnn.core.trace import Trace
from pooldnn.graph.lowering.constants import Constants
from pooldnn.graph.lowering.locations import Location
from pooldnn.graph.lowering.memory import Arena
from pooldnn.graph.lowering.slots import Slots
from pooldnn.graph.lowering.steps import Step


class Places:
    """The offsets of each step's tensors, in bytes from their buffers. A constant's is its address.

    The open ones are slots. `values` gives theirs for any sizes, after the arena's bytes.
    """

    def __init__(
        self, steps: Sequence[Step], arena: Arena, trace: Trace, constants: Constants
    ) -> None:
        self.arena, slots = arena, Slots()
        slots.of(arena.nbytes, owner="arena")
        made: dict[object, tuple[Location, set[int]]] = {}  # each recipe, and the slots in it

        def offset(at: Location) -> int:
            start = arena.offsets.get(at.buffer, 0) + at.offset * at.dtype.size
            start += 0 if at.buffer.constant is None else constants.address(at.buffer)
            if not at.buffer.recipe:
                return slots.of(start)
            made.setdefault(at.buffer, (at, set()))[1].add(slot := slots.of(start, at.buffer))
            return slot

        self.offsets = [list(map(offset, step.tensors)) for step in steps]
        self.values, self.count = trace.function(slots.numbers, guarded=False), len(slots.numbers)
        self._recipes = [(at.buffer.recipe, at.dtype, its) for at, its in made.values()]
        self._recipe_sizes = trace.in_groups([r.sizes for r, *_ in self._recipes if r])

    def make_recipes(self, sizes: Sequence[int], values: list[int]) -> list[Array]:
        """Their arrays. It adds each one's address to the values of the offsets into it."""
        arrays = []
        for (recipe, dtype, slots), its in zip(
            self._recipes, self._recipe_sizes(*sizes), strict=True
        ):
            assert recipe
            arrays.append(np.ascontiguousarray(recipe.make(*its), dtype.numpy))
            for slot in slots:
                values[slot] += address_of(arrays[-1])
        return arrays
