"""A graph made ready to run."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from pooldnn.core import checks
from pooldnn.core.cache import Cache, Kept
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import OutOfMemory, Unimplemented, own_memory_errors
from pooldnn.core.lazy import cached_property
from pooldnn.core.lease import Lease
from pooldnn.core.memory import Memory, aligned_bytes, require_writable
from pooldnn.core.pointers import address_of
from pooldnn.core.trace import Trace
from pooldnn.graph.graph import Graph, program_of_graph
from pooldnn.graph.lowering.execution import Run, call_of, calls_of, run_in_turn
from pooldnn.graph.lowering.steps import Step
from pooldnn.graph.lowering.timetable import FIRST_PORT
from pooldnn.graph.ports import Port, TensorInfo, in_order
from pooldnn.graph.report import explanation
from pooldnn.graph.template import MEMORY_LIMIT, Instance, Options, Template
from pooldnn.runtime.engine import Engine

_SIZES_KEPT, _BYTES_A_SIZE = 128, 32 << 10


class StepTiming(NamedTuple):
    """How long one step of a network took."""

    name: str
    seconds: float


class OfThisProcess:
    """The base of networks. One holds machine code, so it is not pickled, and is its own copy."""

    _several_calls: str | None = None  # why a run is no single call into compiled code

    def __reduce__(self) -> NoReturn:
        raise Unimplemented("a network cannot be pickled: load or build it in each process")

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


class Network(OfThisProcess):
    """A graph, optimised, planned and compiled. Threads may call one network at once.

    `alg="direct"` keeps Winograd out of it. If its weights, activations and outputs need more than
    `memory_limit` bytes, it is refused before they are allocated. With `precision="fast"`, its
    products may be made in scaled 16-bit integers.
    """

    @own_memory_errors()
    def __init__(
        self,
        graph: Graph,
        engine: Engine | None = None,
        *,
        alg: str = "auto",
        memory_limit: int = MEMORY_LIMIT,
        precision: str = "full",
    ) -> None:
        program = program_of_graph(checks.instance("graph", graph, Graph))
        options = Options(Engine() if engine is None else engine, alg, memory_limit, precision)
        self._set_up(Template(program, Trace(), options).at(), {})

    def _set_up(self, instance: Instance, metadata: dict[str, str]) -> None:
        self._instance, self._metadata = instance, metadata
        self._inputs, self._outputs = instance.inputs, instance.outputs
        self._buffers = FIRST_PORT + len(self._inputs) + len(self._outputs)
        self._has_two_forms = any(port.is_channels_last for port in self._outputs)
        self._idle_arenas, self._arena_bytes = instance.idle_arenas, instance.timetable.arena_bytes
        if instance.is_for_host:
            _ = self._calls
            if not self._idle_arenas:
                self._idle_arenas.append(self._new_arena())

    @cached_property
    def _calls(self) -> list[Run]:
        """For another CPU than the host it waits for a run, since a network may be for export."""
        return calls_of(self._instance.timetable, self._instance.engine.threads, self._buffers)

    @property
    def inputs(self) -> list[TensorInfo]:
        """Each one's `name`, `dtype` and `shape`, in the order that a call takes them."""
        return list(map(_info, self._inputs))

    @property
    def outputs(self) -> list[TensorInfo]:
        """The same of the results, in the order that a call returns them."""
        return list(map(_info, self._outputs))

    @property
    def metadata(self) -> dict[str, str]:
        """What the model's file says of itself, by key."""
        return dict(self._metadata)

    @property
    def input_names(self) -> list[str]:
        """In the order that a call takes them."""
        return [port.name for port in self._inputs]

    @property
    def output_names(self) -> list[str]:
        """In the order that a call returns them."""
        return [port.name for port in self._outputs]

    @property
    def memory_bytes(self) -> int:
        """The activations and the scratch of one run, without weights, inputs and outputs."""
        return self._arena_bytes + self._instance.timetable.scratch_bytes

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Run on inputs given by order or by name. Return a new array, or a tuple of several."""
        if named or len(inputs) != len(self._inputs):
            inputs = in_order(self.input_names, inputs, named)
        try:
            arrays = list(map(Port.readable, self._inputs, inputs))
            results = [port.new() for port in self._outputs]
        except MemoryError as error:
            raise OutOfMemory(str(error)) from None
        self._run(self._calls, *map(address_of, arrays + results))
        if inputs and (self._has_two_forms or type(inputs[0]) is not np.ndarray):
            results = self._in_form_of(inputs[0], results)
        return results[0] if len(results) == 1 else tuple(results)

    def bind(self, /, **tensors: Any) -> Callable[[], None]:
        """Check every input and output once, and return a callable that runs on their memory."""
        ports = self._inputs + self._outputs
        given = zip(ports, in_order([port.name for port in ports], (), tensors), strict=True)
        arrays = {repr(port.name): port.shared(tensor) for port, tensor in given}
        for field in list(arrays)[len(self._inputs) :]:
            require_writable(field, arrays[field], arrays)
        run = partial(self._run, self._calls, *map(address_of, arrays.values()))
        return _Bound(run, arrays)

    def explain(self) -> str:
        """A table of the steps: implementation, layouts, post-ops, and the nodes fused in each.

        Below it, a quantized network gives the reason for each step that stayed in floats.
        """
        return explanation(self._instance.timetable, self._instance.floats)

    @own_memory_errors()
    def profile(self, /, *inputs: Any, **named: Any) -> list[StepTiming]:
        """Run once, step by step, and return each step's name and seconds, over all its turns."""
        arrays = list(map(Port.readable, self._inputs, in_order(self.input_names, inputs, named)))
        arrays += [port.new() for port in self._outputs]
        timetable, threads = self._instance.timetable, self._instance.engine.threads
        seconds = [0.0] * len(timetable.steps)

        def timed(number: int, run: Run, *addresses: int) -> None:
            started = time.perf_counter()
            run(*addresses)
            seconds[number] += time.perf_counter() - started

        calls = (call_of(timetable, [each], threads, self._buffers) for each in timetable.steps)
        runs = [partial(timed, *each) for each in enumerate(calls)]
        self._run([partial(run_in_turn, timetable, runs)], *map(address_of, arrays))
        return list(map(StepTiming, (each.packed.step.name for each in timetable.steps), seconds))

    def _run(self, runs: Sequence[Run], *ports: int) -> None:
        try:
            arena = self._idle_arenas.pop()
        except IndexError:  # other threads have them all
            arena = self._new_arena()
        if arena.size < self._arena_bytes:  # it was a smaller network's
            del arena
            arena = self._new_arena()
        try:
            for run in runs:
                run(address_of(arena), *ports)
        finally:
            self._idle_arenas.append(arena)

    def _new_arena(self) -> Array:
        return aligned_bytes(self._arena_bytes, zeroed=False)

    def _in_form_of(self, first: object, results: list[Array]) -> list[Any]:
        """As a primitive's result: a Memory, or physical or logical, as the first input came."""
        if self._inputs[0].came_physical(first):
            return results
        convert = Port.as_memory if isinstance(first, Memory) else Port.in_logical_order
        return list(map(convert, self._outputs, results))

    def __repr__(self) -> str:
        return f"Network({self.input_names} -> {self.output_names})"


def network_of(instance: Instance, metadata: dict[str, str] | None = None) -> Network:
    """The network that runs one set of a template's sizes."""
    network = Network.__new__(Network)
    network._set_up(instance, metadata or {})  # noqa: SLF001
    return network


class BySizes(Cache[Kept]):
    """What a caller has made for recent sets of sizes, so that it need not work them out again."""

    def __init__(self, capacity: int = _SIZES_KEPT) -> None:
        super().__init__(capacity)

    def keep(self, sizes: Hashable, made: Kept, *networks: Network) -> Kept:
        """It holds these networks, and so the tensors that they have filled in from the sizes."""
        filled = sum(x.nbytes for each in networks for x in instance_of(each).timetable.made)
        return self.put(sizes, made, 1 + filled // _BYTES_A_SIZE)


def _info(port: Port) -> TensorInfo:
    return TensorInfo(port.name, port.value.dtype.numpy, port.value.shape)


class _Bound:
    """A run that holds its tensors' memory."""

    def __init__(self, run: Callable[[], None], arrays: dict[str, Array]) -> None:
        self._arrays, self._lease = arrays, Lease(arrays)
        self._run = self._lease.guarding(run)

    def __call__(self) -> None:
        self._run()


def run_at(network: Network, *addresses: int) -> None:
    """Run on the memory of the inputs and then the outputs, which the caller has checked."""
    network._run(network._calls, *addresses)  # noqa: SLF001


def why_several_calls(network: OfThisProcess) -> str | None:
    """Which of a model's nodes keep it from being one network, and why."""
    return network._several_calls  # noqa: SLF001


def steps_of(network: Network) -> list[Step]:
    """What it runs, in order."""
    return [each.step for each in instance_of(network).timetable.steps]


def instance_of(network: Network) -> Instance:
    return network._instance  # noqa: SLF001
