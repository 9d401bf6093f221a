"""A network's constants and packed weights. Each form of a layer's weights is held once."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

from pooldnn.core.dtypes import Array
from pooldnn.core.pointers import address_of
from pooldnn.graph.ir.program import blaming
from pooldnn.graph.lowering.allocation import Allocation, Copy
from pooldnn.graph.lowering.locations import Buffer
from pooldnn.graph.lowering.steps import Step
from pooldnn.runtime.dispatch import PrimitiveDesc, arguments_of, implementation_of, program_of
from pooldnn.runtime.implementation import definition_of


class Constants:
    """What each `add` brings is one allocation, in the order of the steps.

    A kernel may so prefetch into the next one's weights. A network of fixed sizes has just one.
    """

    def __init__(self) -> None:
        self.allocations: list[Array] = []
        self._places: dict[Hashable, Any] = {}  # addresses, or arrays for steps in Python

    def add(self, steps: Iterable[tuple[Step, PrimitiveDesc | None]]) -> None:
        """Write what these steps read, as their implementations read it, unless it is there."""
        allocation, starts = Allocation(), dict[Hashable, int]()
        for step, pd in steps:
            for buffer in (at.buffer for at in step.tensors):
                key = buffer.identity
                if buffer.constant is not None and key not in self._places and key not in starts:
                    starts[key] = allocation.append(Copy(buffer.constant)).start
            if not (pd and step.parameters):
                continue
            if (form := _form(step, pd)) in self._places or form in starts:
                continue
            arrays, packing = [x.constant for x in step.parameters], definition_of(pd.desc).packing
            with blaming(step.names):
                if program_of(pd) and packing:
                    starts[form] = allocation.append(
                        packing(pd.desc, implementation_of(pd), *arrays)
                    ).start
                else:
                    packed = pd.pack_weights(*arrays)
                    self._places[form] = arguments_of(pd)["weights"].resolve("weights", packed)
        if starts or not self.allocations:
            self.allocations.append(allocation.written())
            self._places |= {
                key: address_of(self.allocations[-1]) + at for key, at in starts.items()
            }

    def address(self, buffer: Buffer) -> int:
        address: int = self._places[buffer.identity]
        return address

    def weights(self, step: Step, pd: PrimitiveDesc | None) -> list[Any]:
        """The step's packed weights in a list, which is empty if it has none."""
        return [self._places[_form(step, pd)]] if pd and step.parameters else []


def _form(step: Step, pd: PrimitiveDesc) -> Hashable:
    """The key of one packing of a layer's weights. It keeps no plain weights alive."""
    return *(x.identity for x in step.parameters), arguments_of(pd)["weights"].key  # type: ignore[attr-defined]
