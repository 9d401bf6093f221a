"""Where each step's tensors lie, as functions of the sizes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from pooldnn.core.stored import Stored
from pooldnn.core.symbols import is_open
from pooldnn.graph.lowering.slots import Slots
from pooldnn.runtime.shelf import Address, Weights

if TYPE_CHECKING:
    from pooldnn.core.dtypes import DType
    from pooldnn.core.trace import Trace
    from pooldnn.graph.ir.values import Recipe
    from pooldnn.graph.lowering.constants import Constants
    from pooldnn.graph.lowering.locations import Buffer, Location
    from pooldnn.graph.lowering.memory import ArenaPlan
    from pooldnn.graph.lowering.steps import Step


class Places(Stored, without="arena"):
    """The offsets of each step's tensors, in bytes from their buffers. A constant's is its address.

    The open ones are slots. `values` gives theirs for any sizes, after the arena's bytes.
    """

    def __init__(
        self, steps: Sequence[Step], arena: ArenaPlan, trace: Trace, constants: Constants
    ) -> None:
        self.arena, slots = arena, Slots()
        slots.of(arena.nbytes, owner="arena")
        made: dict[Buffer, tuple[Recipe, DType, set[int]]] = {}  # with the slots that lie in each
        self._bases: dict[int, Address] = {}  # of the slots that lie in constants

        def offset(at: Location) -> int:
            start = arena.offsets.get(at.buffer, 0) + at.offset * at.dtype.size
            if at.buffer.constant is not None:
                if not is_open(start):
                    return constants.address(at.buffer).plus(start)
                self._bases[slot := slots.of(start, at.buffer)] = constants.address(at.buffer)
            elif at.buffer.recipe:
                _, _, its = made.setdefault(at.buffer, (at.buffer.recipe, at.dtype, set()))
                its.add(slot := slots.of(start, at.buffer))
            else:
                slot = slots.of(start)
            return slot

        self.offsets = [list(map(offset, step.tensors)) for step in steps]
        self.values, self.count = trace.function(slots.numbers, guarded=False), len(slots.numbers)
        self._recipes = [(recipe.make, dtype, its) for recipe, dtype, its in made.values()]
        self._recipe_sizes = trace.in_groups([recipe.sizes for recipe, _, _ in made.values()])

    def add_addresses(self, sizes: Sequence[int], values: list[int]) -> list[Weights]:
        """Turn the offsets into constants and recipes into addresses. Give what recipes made."""
        for slot, base in self._bases.items():
            values[slot] = base.plus(values[slot])
        made, arguments = [], self._recipe_sizes(*sizes)
        for (make, dtype, slots), its in zip(self._recipes, arguments, strict=True):
            made.append(Weights(np.ascontiguousarray(make(*its), dtype.numpy)))
            for slot in slots:
                values[slot] = Address(made[-1], values[slot])
        return made
