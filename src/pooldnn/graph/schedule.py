"""A network as plain data, before anything is compiled: steps, offsets and packed weights."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from pooldnn.core.dtypes import Array
from pooldnn.core.errors import OutOfMemory
from pooldnn.graph.allocation import Allocation, Copy
from pooldnn.graph.locations import Buffer, Location
from pooldnn.graph.lowering import Names, Step, blaming
from pooldnn.graph.memory_plan import plan_memory
from pooldnn.graph.sharing import Shared, contents_key
from pooldnn.runtime.call import Place
from pooldnn.runtime.dispatch import PrimitiveDesc, arguments_of, implementation_of, program_of
from pooldnn.runtime.implementation import Packing, definition_of

# A run's buffers: these two, then the inputs, then the outputs.
ARENA, CONSTANTS, FIRST_PORT = range(3)


@dataclass(frozen=True)
class PlacedStep:
    names: Names
    pd: PrimitiveDesc
    tensors: dict[str, Place | Array]  # only shared weights and a Python kernel's are an array

    @property
    def name(self) -> str:
        return " + ".join(dict.fromkeys(self.names))


@dataclass(frozen=True)
class Schedule:
    steps: list[PlacedStep]
    constants: Array  # in the order of the steps, so a kernel may prefetch into the next one's
    arena_bytes: int
    scratch_bytes: int  # of all threads


def schedule(
    steps: Sequence[Step], output_bytes: int, limit: int, shared: Shared | None = None
) -> Schedule:
    offsets, arena_bytes = plan_memory(steps)
    scratch_bytes = max((step.pd.scratchpad_size() for step in steps), default=0)
    needed = arena_bytes + scratch_bytes + output_bytes + _constant_bytes(steps)
    if needed > limit:
        raise OutOfMemory(f"the network needs {needed:,} bytes, but memory_limit is {limit:,}")

    constants = Allocation()

    def place(location: Location) -> Place:
        buffer, offset = location.buffer, location.offset * location.dtype.size
        if buffer.port is not None:
            return Place(FIRST_PORT + buffer.port, offset)
        if buffer.constant is None:
            return Place(ARENA, offsets[buffer] + offset)
        if buffer not in offsets:
            offsets[buffer] = constants.append(Copy(buffer.constant)).start
        return Place(CONSTANTS, offsets[buffer] + offset)

    tensors: list[dict[str, Place | Array]] = []
    weights = _OwnWeights(constants) if shared is None else _SharedWeights(shared)
    for step in steps:
        tensors.append({name: place(at) for name, at in step.tensors.items()})
        if step.weights is not None:
            with blaming(step.names):
                weights.provide(step, tensors[-1])
    weights.finish()
    placed = [PlacedStep(s.names, s.pd, its) for s, its in zip(steps, tensors, strict=True)]
    return Schedule(placed, constants.written(), arena_bytes, scratch_bytes)


def _constant_bytes(steps: Sequence[Step]) -> int:
    buffers: set[Buffer] = {at.buffer for step in steps for at in step.tensors.values()}
    weights = sum(
        {id(s.weights): s.weights.nbytes for s in steps if s.weights is not None}.values()
    )
    return weights + sum(buffer.nbytes for buffer in buffers if buffer.constant is not None)


def _for_python(step: Step) -> Array:
    packed = step.pd.pack_weights(step.weights, step.bias)
    return arguments_of(step.pd)["weights"].resolve("weights", packed)


def _packing(step: Step) -> Packing:
    desc, packing = step.pd.desc, definition_of(step.pd.desc).packing
    assert packing and step.weights is not None
    return packing(desc, implementation_of(step.pd), step.weights, step.bias)


class _OwnWeights:
    """Among the constants. Steps that read the same weights in the same form share them."""

    def __init__(self, constants: Allocation) -> None:
        self._constants, self._places = constants, dict[Hashable, Place]()

    def provide(self, step: Step, tensors: dict[str, Place | Array]) -> None:
        if program_of(step.pd) is None:
            tensors["weights"] = _for_python(step)
            return
        key = id(step.weights), id(step.bias), arguments_of(step.pd)["weights"]
        if key not in self._places:
            self._places[key] = Place(CONSTANTS, self._constants.append(_packing(step)).start)
        tensors["weights"] = self._places[key]

    def finish(self) -> None:
        pass


class _SharedWeights:
    """Those that the model's other networks lack go into one new allocation."""

    def __init__(self, shared: Shared) -> None:
        self._kept, self._new = shared.weights, Allocation()
        self._waiting: dict[Hashable, tuple[slice, list[dict[str, Place | Array]]]] = {}

    def provide(self, step: Step, tensors: dict[str, Place | Array]) -> None:
        key = contents_key(step.weights), contents_key(step.bias), arguments_of(step.pd)["weights"]
        if (found := self._kept.get(key)) is not None:
            tensors["weights"] = found
        elif program_of(step.pd) is None:
            tensors["weights"] = self._kept[key] = _for_python(step)
        else:
            if key not in self._waiting:
                self._waiting[key] = self._new.append(_packing(step)), []
            self._waiting[key][1].append(tensors)

    def finish(self) -> None:
        whole = self._new.written()
        for key, (place, readers) in self._waiting.items():
            packed = self._kept.setdefault(key, whole[place])
            for tensors in readers:
                tensors["weights"] = packed
