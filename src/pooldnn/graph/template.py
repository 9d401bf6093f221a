"""A program for all sizes, from which each set of sizes gets a network at little cost."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pooldnn.core import checks
from pooldnn.core.attributes import Precision
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.core.lazy import compiling
from pooldnn.core.trace import Trace
from pooldnn.graph.floats import reasons_for_floats
from pooldnn.graph.ir.program import Names, Program
from pooldnn.graph.ir.values import Value
from pooldnn.graph.lowering.schedule import Schedule
from pooldnn.graph.lowering.timetable import Timetable
from pooldnn.graph.passes import optimize
from pooldnn.graph.passes.rewriting import Settings
from pooldnn.graph.ports import Port
from pooldnn.runtime.engine import Engine, registered_on, runs_on_host
from pooldnn.runtime.float_mode import default_mode

MEMORY_LIMIT = 8 << 30


@dataclass(frozen=True)
class Options:
    """How a network is to be made."""

    engine: Engine
    alg: str = "auto"
    memory_limit: int = MEMORY_LIMIT
    precision: str = "full"

    def __post_init__(self) -> None:
        checks.instance("engine", self.engine, Engine)
        if not isinstance(self.alg, str) or self.alg not in ("auto", "direct"):
            raise invalid("alg", self.alg, "must be auto or direct")
        checks.integer("memory_limit", self.memory_limit, 0, 2**63 - 1)
        checks.choice("precision", self.precision, Precision)


class Instance(NamedTuple):
    """A template for one set of sizes. It holds none of the plain weights."""

    inputs: list[Port]
    outputs: list[Port]
    timetable: Timetable
    engine: Engine
    is_for_host: bool  # else it is only for export
    floats: dict[Names, str]  # why steps are not in bytes
    idle_arenas: list[Array]  # which all instances of a template share


class Template:
    """A program whose open sizes are expressions of `trace`. It is optimised when first needed.

    `wide` is as in `Settings`.
    """

    def __init__(
        self, program: Program, trace: Trace, options: Options, *, wide: bool = False
    ) -> None:
        if not program.outputs:
            raise InvalidArguments("the graph has no output")
        self._program: Program | None = program
        self._trace, self._options, self._idle_arenas = trace, options, list[Array]()
        self.inputs, self.outputs = program.inputs, program.outputs
        self._shapes = trace.in_groups(
            [x.shape for x in (*self.inputs.values(), *self.outputs.values())]
        )
        self._is_for_host, self._is_wide = runs_on_host(options.engine), wide
        self._schedule: Schedule | None = None
        self._floats: dict[Names, str] = {}

    @property
    def pins_a_size(self) -> bool:
        """Whether its guards allow some symbol just one value."""
        return self._trace.pins_a_size

    def at(self, sizes: Sequence[int] = ()) -> Instance:
        """For values of the trace's symbols that pass its guards."""
        timetable = (self._schedule or self._scheduled()).at(sizes)
        given = zip(
            (*self.inputs.items(), *self.outputs.items()), self._shapes(*sizes), strict=True
        )
        ports = [Port(name, Value(shape, x.dtype, x.layout)) for (name, x), shape in given]
        inputs, outputs = ports[: len(self.inputs)], ports[len(self.inputs) :]
        target = self._options.engine, self._is_for_host
        return Instance(inputs, outputs, timetable, *target, self._floats, self._idle_arenas)

    def _scheduled(self) -> Schedule:
        with compiling, default_mode():
            if self._schedule is None:
                assert self._program
                trace, options, engine = self._trace, self._options, self._options.engine
                # A band is too little work to share, and shared it would cross between caches.
                settings = Settings(
                    direct=options.alg == "direct",
                    bands=engine.threads == 1,
                    chains=bool(registered_on(engine)),
                    fast=options.precision == Precision.fast,
                    wide=self._is_wide,
                )
                program = optimize(self._program, settings)
                self._floats, declared = reasons_for_floats(program), list(self.outputs.values())
                self._schedule = Schedule(program, declared, trace, engine, options.memory_limit)
                self._program = None  # with the weights that the passes have replaced
            return self._schedule
