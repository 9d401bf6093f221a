"""A network as plain data, before anything is compiled: steps, offsets and packed weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pooldnn.core.dtypes import Array
from pooldnn.core.errors import OutOfMemory
from pooldnn.core.memory import ALIGNMENT, aligned_bytes
from pooldnn.core.window import round_up
from pooldnn.graph.locations import Buffer, Location
from pooldnn.graph.lowering import Names, Step, blaming
from pooldnn.graph.memory_plan import plan_memory
from pooldnn.runtime.call import Place
from pooldnn.runtime.dispatch import PrimitiveDesc, arguments_of, program_of

# A run's buffers: these two, then the inputs, then the outputs.
ARENA, CONSTANTS, FIRST_PORT = range(3)


@dataclass(frozen=True)
class PlacedStep:
    names: Names
    pd: PrimitiveDesc
    tensors: dict[str, Place | Array]  # only a Python kernel's weights are an array

    @property
    def name(self) -> str:
        return " + ".join(dict.fromkeys(self.names))


@dataclass(frozen=True)
class Schedule:
    steps: list[PlacedStep]
    constants: Array  # in the order of the steps, so a kernel may prefetch into the next one's
    arena_bytes: int
    scratch_bytes: int  # of all threads


def schedule(steps: Sequence[Step], output_bytes: int, limit: int) -> Schedule:
    offsets, arena_bytes = plan_memory(steps)
    scratch_bytes = max((step.pd.scratchpad_size() for step in steps), default=0)
    needed = arena_bytes + scratch_bytes + output_bytes + _constant_bytes(steps)
    if needed > limit:
        raise OutOfMemory(f"the network needs {needed:,} bytes, but memory_limit is {limit:,}")

    constants, placed, shared = _Constants(), [], dict[object, Place]()

    def place(location: Location) -> Place:
        buffer, offset = location.buffer, location.offset * location.dtype.size
        if buffer.port is not None:
            return Place(FIRST_PORT + buffer.port, offset)
        if buffer.constant is None:
            return Place(ARENA, offsets[buffer] + offset)
        if buffer not in offsets:
            offsets[buffer] = constants.append(buffer.constant)
        return Place(CONSTANTS, offsets[buffer] + offset)

    def weights(step: Step) -> Place | Array:
        """Steps that read the same weights in the same form share them."""
        if program_of(step.pd) is None:
            return _packed(step)
        key = id(step.weights), id(step.bias), arguments_of(step.pd)["weights"]
        if key not in shared:
            shared[key] = Place(CONSTANTS, constants.append(_packed(step)))
        return shared[key]

    for step in steps:
        tensors: dict[str, Place | Array] = {name: place(at) for name, at in step.tensors.items()}
        if step.weights is not None:
            tensors["weights"] = weights(step)
        placed.append(PlacedStep(step.names, step.pd, tensors))
    return Schedule(placed, constants.joined(), arena_bytes, scratch_bytes)


def _constant_bytes(steps: Sequence[Step]) -> int:
    buffers: set[Buffer] = {at.buffer for step in steps for at in step.tensors.values()}
    weights = sum(
        {id(s.weights): s.weights.nbytes for s in steps if s.weights is not None}.values()
    )
    return weights + sum(buffer.nbytes for buffer in buffers if buffer.constant is not None)


def _packed(step: Step) -> Array:
    argument = arguments_of(step.pd)["weights"]
    with blaming(step.names):
        return argument.resolve("weights", step.pd.pack_weights(step.weights, step.bias))


class _Constants:
    """Arrays on their way into one allocation, which the system can give large pages."""

    def __init__(self) -> None:
        self._arrays: list[tuple[int, Array]] = []
        self._end = 0

    def append(self, array: Array) -> int:
        offset, self._end = self._end, self._end + round_up(array.nbytes, ALIGNMENT)
        self._arrays.append((offset, array))
        return offset

    def joined(self) -> Array:
        whole = aligned_bytes(self._end)
        while self._arrays:  # each is freed once it is copied
            offset, array = self._arrays.pop()
            np.ndarray(array.shape, array.dtype, whole, offset)[...] = array
        return whole
