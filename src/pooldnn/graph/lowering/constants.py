"""A network's constants and packed weights. Each form of a layer's weights is held once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any

from pooldnn.core.cpus import alongside
from pooldnn.core.errors import blaming
from pooldnn.core.mapped import let_go
from pooldnn.graph.ir.values import arrays_of
from pooldnn.graph.lowering.allocation import Allocation, Copy
from pooldnn.graph.lowering.locations import Buffer
from pooldnn.graph.lowering.steps import Step
from pooldnn.runtime.dispatch import PrimitiveDesc, arguments_of, implementation_of, program_of
from pooldnn.runtime.implementation import definition_of
from pooldnn.runtime.shelf import Address, Shelf, Weights


class Constants:
    """A network's constants. What each `add` brings is one allocation, in the order of the steps.

    A kernel may so prefetch into the next one's weights. A network of fixed sizes has just one.
    """

    def __init__(self, shelf: Shelf | None) -> None:
        self.allocations: list[Weights] = []
        self.nbytes, self._shelf = 0, shelf
        self._places: dict[Hashable, Any] = {}  # addresses, or arrays for steps in Python

    def add(
        self,
        steps: Iterable[tuple[Step, PrimitiveDesc | None]],
        admit: Callable[[int], None],
        meanwhile: Callable[[], None],
    ) -> None:
        """Write what these steps read, as their implementations read it, unless it is there.

        `admit` is first given the bytes that all constants will take, and may raise.
        `meanwhile` is then called while they are written.
        """
        allocation, starts = Allocation(), dict[Hashable, int]()
        for step, pd in steps:
            for buffer in (at.buffer for at in step.tensors):
                key = buffer.identity
                if buffer.constant is not None and key not in self._places and key not in starts:
                    starts[key] = allocation.append(Copy(buffer.constant), [buffer.constant])
            if not (pd and step.parameters):
                continue
            if (form := _form(step, pd)) in self._places or form in starts:
                continue
            arrays, packing = [x.constant for x in step.parameters], definition_of(pd.desc).packing
            with blaming(step.names):
                if program_of(pd) and packing:
                    part = packing(pd.desc, implementation_of(pd), *arrays)
                    starts[form] = allocation.append(part, plain := arrays_of(step.parameters))
                    let_go(plain)
                else:
                    packed = pd.pack_weights(*arrays)
                    self._places[form] = arguments_of(pd)["weights"].resolve("weights", packed)
                    self.nbytes += self._places[form].nbytes
        admit(self.nbytes + allocation.nbytes)
        if not starts:
            meanwhile()
            return
        weights = alongside(partial(self._written, allocation), meanwhile)
        self.allocations.append(weights)
        self.nbytes += allocation.nbytes
        self._places |= {key: Address(weights, at) for key, at in starts.items()}

    def _written(self, allocation: Allocation) -> Weights:
        shared = self._shelf and self._shelf.shared(allocation.nbytes, allocation.write_to)
        return shared or Weights(allocation.written())

    def address(self, buffer: Buffer) -> Address:
        address: Address = self._places[buffer.identity]
        return address

    def weights(self, step: Step, pd: PrimitiveDesc | None) -> list[Any]:
        """The step's packed weights in a list, which is empty if it has none."""
        return [self._places[_form(step, pd)]] if pd and step.parameters else []


def _form(step: Step, pd: PrimitiveDesc) -> Hashable:
    """The key of one packing of a layer's weights. It keeps no plain weights alive."""
    return *(x.identity for x in step.parameters), arguments_of(pd)["weights"].key  # type: ignore[attr-defined]
