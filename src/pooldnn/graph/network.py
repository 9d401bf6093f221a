"""A graph made ready to run."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

import numpy as np

from pooldnn.core import checks
from pooldnn.core.cache import Cache, Kept
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import OutOfMemory, Unimplemented, own_memory_errors
from pooldnn.core.lazy import cached_property, compiling
from pooldnn.core.lease import Lease
from pooldnn.core.memory import Memory, require_writable
from pooldnn.core.pointers import address_of
from pooldnn.core.trace import Trace
from pooldnn.graph import sending
from pooldnn.graph.lowering.execution import Run, call_of, calls_of, run_in_turn
from pooldnn.graph.lowering.timetable import FIRST_PORT, title
from pooldnn.graph.options import MEMORY_LIMIT, Options
from pooldnn.graph.ports import Port, TensorInfo, in_order
from pooldnn.graph.template import Instance, Template
from pooldnn.runtime.engine import Engine

if TYPE_CHECKING:
    from pooldnn.graph.graph import Graph
    from pooldnn.graph.lowering.steps import Step

_SIZES_KEPT, _BYTES_A_SIZE = 128, 32 << 10


class StepTiming(NamedTuple):
    """How long one step of a network took."""

    name: str
    seconds: float


class OwnCopy:
    """The base of all kinds of network. None ever changes, so each is its own copy."""

    _several_calls: str | None = None  # why a run is no single call into compiled code

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


class Origin(Protocol):
    """The model that a network was loaded from."""

    @property
    def token(self) -> str:
        """A key that is equal for equal models with equal options."""

    def reduced(self) -> tuple[Any, ...]:
        """The `__reduce__` that loads it in another process."""

    def planned_network(self) -> Network:
        """The network, loaded anew with all that the disk cache leaves out."""


class Network(OwnCopy):
    """A graph, optimised, planned and compiled. Threads may call one network at once.

    `alg="direct"` keeps Winograd out of it. If its weights, activations and outputs need more than
    `memory_limit` bytes, it is refused before they are allocated. With `precision="fast"`, its
    products may be made in scaled 16-bit integers.
    """

    _origin: Origin | None = None
    _explanation: str | None = None  # of one that came compiled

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
        with compiling:
            from pooldnn.graph.graph import Graph, program_of_graph

        program = program_of_graph(checks.instance("graph", graph, Graph))
        options = Options(Engine() if engine is None else engine, alg, memory_limit, precision)
        self._set_up(Template(program, Trace(), options).at(), {})

    def _set_up(self, instance: Instance, metadata: dict[str, str]) -> None:
        self._instance, self._metadata = instance, metadata
        self._inputs, self._outputs = instance.inputs, instance.outputs
        self._buffers = FIRST_PORT + len(self._inputs) + len(self._outputs)
        self._has_two_forms = any(port.is_channels_last for port in self._outputs)
        self._arenas, self._arena_bytes = instance.arenas, instance.timetable.arena_bytes
        if instance.is_for_host:
            _ = self._calls
            if not self._arenas.idle:
                self._run([])  # so that a lack of memory shows now

    def __reduce__(self) -> tuple[Any, ...]:
        if self._origin:
            return self._origin.reduced()
        if not sending.can_go_compiled(self._instance):
            raise Unimplemented(
                "a network that is not all machine code for this CPU cannot be pickled: "
                "build it in each process"
            )
        known = {"_explanation": self.explain(), "_token": self._token}
        twin = _Twin(self._instance, self._metadata, known)
        return sending.compiled(self._token, self._instance.engine, twin)

    def __dask_tokenize__(self) -> str:
        return self._token

    @cached_property
    def _token(self) -> str:
        return self._origin.token if self._origin else sending.new_token()

    @cached_property
    def _calls(self) -> list[Run]:
        """The calls that make up a run. A network for another CPU may be exported without them."""
        return calls_of(self._instance.timetable, self._instance.engine.threads, self._buffers)

    @property
    def inputs(self) -> list[TensorInfo]:
        """Each input's `name`, `dtype` and `shape`, in the order that a call takes them."""
        return list(map(_info, self._inputs))

    @property
    def outputs(self) -> list[TensorInfo]:
        """Each output's `name`, `dtype` and `shape`, in the order that a call returns them."""
        return list(map(_info, self._outputs))

    @property
    def metadata(self) -> dict[str, str]:
        """What the model's file says of itself, by key."""
        return dict(self._metadata)

    @property
    def input_names(self) -> list[str]:
        """The inputs' names, in the order that a call takes them."""
        return [port.name for port in self._inputs]

    @property
    def output_names(self) -> list[str]:
        """The outputs' names, in the order that a call returns them."""
        return [port.name for port in self._outputs]

    @property
    def memory_bytes(self) -> int:
        """The bytes of one run's activations and scratch, without weights, inputs and outputs."""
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
        with compiling:
            from pooldnn.graph.report import explanation

        instance = instance_of(self)
        return self._explanation or explanation(instance.timetable, instance.floats)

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
        names = (title(each.packed.names) for each in timetable.steps)
        return list(map(StepTiming, names, seconds))

    def _run(self, runs: Sequence[Run], *ports: int) -> None:
        arena = self._arenas.take(self._arena_bytes)
        try:
            for run in runs:
                run(address_of(arena), *ports)
        finally:
            self._arenas.give_back(arena, self._arena_bytes)

    def _in_form_of(self, first: object, results: list[Array]) -> list[Any]:
        """The results in the first input's form: Memory objects, or physical or logical arrays."""
        if self._inputs[0].came_physical(first):
            return results
        convert = Port.as_memory if isinstance(first, Memory) else Port.in_logical_order
        return list(map(convert, self._outputs, results))

    def __repr__(self) -> str:
        return f"Network({self.input_names} -> {self.output_names})"


class _Twin(NamedTuple):
    """A compiled network's parts, which unpickle as that network."""

    instance: Instance
    metadata: dict[str, str]
    attributes: dict[str, str]

    def __reduce__(self) -> tuple[Any, ...]:
        return network_of, (self.instance, self.metadata), self.attributes


def set_origin(network: Network, origin: Origin, *, only_if_needed: bool) -> Network:
    """Note the model that a network came from. One that cannot go compiled pickles as that."""
    if not (only_if_needed and sending.can_go_compiled(instance_of(network))):
        network._origin = origin  # noqa: SLF001
    return network


def network_of(instance: Instance, metadata: dict[str, str] | None = None) -> Network:
    """The network that runs one set of a template's sizes."""
    network = Network.__new__(Network)
    network._set_up(instance, metadata or {})  # noqa: SLF001
    return network


class BySizes(Cache[Kept]):
    """What a caller has made for recent sets of sizes, so that it need not work them out again."""

    def __init__(self, capacity: int = _SIZES_KEPT) -> None:
        super().__init__(capacity)

    def __reduce__(self) -> tuple[Any, ...]:
        return BySizes, (self.capacity,)

    def keep(self, sizes: Hashable, made: Kept, *networks: Network) -> Kept:
        """Keep `made`, which counts for as much as its networks have filled in from the sizes."""
        made_of_sizes = (x for each in networks for x in each._instance.timetable.made)  # noqa: SLF001
        filled = sum(x.array.nbytes for x in made_of_sizes)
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


def why_several_calls(network: OwnCopy) -> str | None:
    """Which of a model's nodes keep it from being one network, and why."""
    return network._several_calls  # noqa: SLF001


def steps_of(network: Network) -> list[Step]:
    """The steps that a network runs, in order."""
    return [each.step for each in instance_of(network).timetable.steps]


def instance_of(network: Network) -> Instance:
    """A network's instance, with its steps' plans. One from the disk cache is first loaded anew."""
    instance, origin = network._instance, network._origin  # noqa: SLF001
    if origin and not all(each.packed.is_whole for each in instance.timetable.lineup.steps):
        instance = network._instance = origin.planned_network()._instance  # noqa: SLF001
    return instance
