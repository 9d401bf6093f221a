"""A graph made ready to run."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from pooldnn.core import checks
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import (
    InvalidArguments,
    OutOfMemory,
    Unimplemented,
    invalid,
    own_memory_errors,
)
from pooldnn.core.garbage import collection_paused
from pooldnn.core.lazy import cached_property
from pooldnn.core.lease import Lease
from pooldnn.core.memory import Memory, aligned_bytes, require_writable
from pooldnn.core.pointers import address_of
from pooldnn.graph.execution import Executable, Run
from pooldnn.graph.floats import reasons_for_floats
from pooldnn.graph.graph import Graph, contents_of
from pooldnn.graph.lowering import lower
from pooldnn.graph.passes import optimize
from pooldnn.graph.ports import Port, in_order
from pooldnn.graph.report import table_of
from pooldnn.graph.schedule import FIRST_PORT, Schedule, schedule
from pooldnn.graph.sharing import Shared
from pooldnn.runtime.engine import Engine, runs_on_host
from pooldnn.runtime.float_mode import default_mode

MEMORY_LIMIT = 8 << 30


def checked_options(alg: object = "auto", memory_limit: object = MEMORY_LIMIT) -> tuple[str, int]:
    if not isinstance(alg, str) or alg not in ("auto", "direct"):
        raise invalid("alg", alg, "must be auto or direct")
    return alg, checks.integer("memory_limit", memory_limit, 0, 2**63 - 1)


class StepTiming(NamedTuple):
    """How long one step of a network took."""

    name: str
    seconds: float


class OfThisProcess:
    """It holds machine code. What it computes never changes, so it is its own copy."""

    def __reduce__(self) -> NoReturn:
        raise Unimplemented("a network cannot be pickled: load or build it in each process")

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


class Network(OfThisProcess):
    """A graph, optimised, planned and compiled. Threads may call one network at once.

    `alg="direct"` keeps Winograd out of it. If its weights, activations and outputs need more than
    `memory_limit` bytes, it is refused before they are allocated.
    """

    _shared: Shared | None = None

    @own_memory_errors()
    @default_mode()
    @collection_paused()
    def __init__(
        self,
        graph: Graph,
        engine: Engine | None = None,
        *,
        alg: str = "auto",
        memory_limit: int = MEMORY_LIMIT,
    ) -> None:
        draft = contents_of(checks.instance("graph", graph, Graph))
        engine = Engine() if engine is None else checks.instance("engine", engine, Engine)
        alg, limit = checked_options(alg, memory_limit)
        if not draft.outputs:
            raise InvalidArguments("the graph has no output")
        self._inputs = [Port(*item) for item in draft.inputs.items()]
        self._outputs = [Port(*item) for item in draft.outputs.items()]
        self._has_two_forms = any(port.is_channels_last for port in self._outputs)

        declared, shared = list(draft.outputs.values()), self._shared
        any_picture = bool(shared and shared.any_picture)
        # A band is too little work to share, and shared it would cross between the threads' caches.
        # Bands are also many steps to plan for each picture.
        bands = engine.threads == 1 and not any_picture
        draft = optimize(draft, direct=alg == "direct", bands=bands)
        self._floats = reasons_for_floats(draft)
        steps = lower(draft, declared, engine, any_picture=any_picture)
        self._schedule = schedule(steps, sum(port.nbytes for port in self._outputs), limit, shared)
        self._engine = engine
        if runs_on_host(engine):
            _ = self._executable
        self._constants = address_of(self._schedule.constants)
        self._idle_arenas = shared.idle_arenas if shared else [self._new_arena()]

    @cached_property
    def _executable(self) -> Executable:
        """For another CPU than the host it waits for a run, since a network may be for export."""
        buffers = FIRST_PORT + len(self._inputs) + len(self._outputs)
        return Executable(self._schedule.steps, self._engine.threads, buffers)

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
        return self._schedule.arena_bytes + self._schedule.scratch_bytes

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Run on inputs given by order or by name. Return a new array, or a tuple of several."""
        if named or len(inputs) != len(self._inputs):
            inputs = in_order(self.input_names, inputs, named)
        try:
            arrays = list(map(Port.readable, self._inputs, inputs))
            results = [port.new() for port in self._outputs]
        except MemoryError as error:
            raise OutOfMemory(str(error)) from None
        self._run(self._executable.runs, *map(address_of, arrays + results))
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
        run = partial(self._run, self._executable.runs, *map(address_of, arrays.values()))
        return _Bound(run, arrays)

    def explain(self) -> str:
        """A table of the steps: implementation, layouts, post-ops, and the nodes fused in each.

        Below it, a quantized network gives the reason for each step that stayed in floats.
        """
        return table_of(self._schedule, self._floats)

    @own_memory_errors()
    def profile(self, /, *inputs: Any, **named: Any) -> list[StepTiming]:
        """Run once, step by step, and return each step's name and seconds."""
        arrays = list(map(Port.readable, self._inputs, in_order(self.input_names, inputs, named)))
        arrays += [port.new() for port in self._outputs]
        timings = []

        def timed(name: str, run: Run, *addresses: int) -> None:
            started = time.perf_counter()
            run(*addresses)
            timings.append(StepTiming(name, time.perf_counter() - started))

        steps = zip(self._schedule.steps, self._executable.one_by_one(), strict=True)
        self._run([partial(timed, step.name, run) for step, run in steps], *map(address_of, arrays))
        return timings

    def _run(self, runs: Sequence[Run], *ports: int) -> None:
        try:
            arena = self._idle_arenas.pop()
        except IndexError:  # other threads have them all
            arena = self._new_arena()
        if arena.size < self._schedule.arena_bytes:  # it was a smaller network's
            del arena
            arena = self._new_arena()
        try:
            for run in runs:
                run(address_of(arena), self._constants, *ports)
        finally:
            self._idle_arenas.append(arena)

    def _new_arena(self) -> Array:
        return aligned_bytes(self._schedule.arena_bytes, zeroed=False)

    def _in_form_of(self, first: object, results: list[Array]) -> list[Any]:
        """As a primitive's result: a Memory, or physical or logical, as the first input came."""
        if self._inputs[0].came_physical(first):
            return results
        convert = Port.as_memory if isinstance(first, Memory) else Port.in_logical_order
        return list(map(convert, self._outputs, results))

    def __repr__(self) -> str:
        return f"Network({self.input_names} -> {self.output_names})"


class SharingNetwork(Network):
    """One of a model's networks, each for inputs of other sizes."""

    def __init__(self, graph: Graph, *, shared: Shared | None, **options: Any) -> None:
        self._shared = shared
        super().__init__(graph, **options)


class _Bound:
    """A run that holds its tensors' memory."""

    def __init__(self, run: Callable[[], None], arrays: dict[str, Array]) -> None:
        self._arrays, self._lease = arrays, Lease(arrays)
        self._run = self._lease.guarding(run)

    def __call__(self) -> None:
        self._run()


def run_at(network: Network, *addresses: int) -> None:
    """Run on the memory of the inputs and then the outputs, which the caller has checked."""
    network._run(network._executable.runs, *addresses)  # noqa: SLF001


def schedule_of(network: Network) -> Schedule:
    return network._schedule  # noqa: SLF001


def engine_of(network: Network) -> Engine:
    return network._engine  # noqa: SLF001


def ports_of(network: Network) -> tuple[list[Port], list[Port]]:
    """The inputs and the outputs."""
    return network._inputs, network._outputs  # noqa: SLF001
