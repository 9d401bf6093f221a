"""A program for all sizes, from which each set of sizes gets a network at little cost."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from pooldnn.core.errors import InvalidArguments
from pooldnn.core.lazy import compiling, planning
from pooldnn.core.stored import Stored
from pooldnn.graph.arenas import Arenas
from pooldnn.graph.ir.values import Value
from pooldnn.graph.lowering.schedule import Schedule
from pooldnn.graph.lowering.timetable import Timetable
from pooldnn.graph.options import Options
from pooldnn.graph.ports import Port
from pooldnn.runtime.engine import Engine, runs_on_host
from pooldnn.runtime.shelf import Shelf

if TYPE_CHECKING:
    from pooldnn.core.trace import Trace
    from pooldnn.graph.ir.program import Names, Program


class Instance(NamedTuple):
    """A template for one set of sizes. It holds none of the plain weights."""

    inputs: list[Port]
    outputs: list[Port]
    timetable: Timetable
    engine: Engine
    is_for_host: bool  # else it is only for export
    floats: dict[Names, str]  # why steps are not in bytes
    arenas: Arenas


class Template(Stored, without="inputs outputs _make_schedule _trace"):
    """A program whose open sizes are expressions of `trace`. It is optimised when first needed.

    `wide` is as in `Settings`. A `shelf` takes its weights.
    """

    def __init__(
        self,
        program: Program,
        trace: Trace,
        options: Options,
        *,
        wide: bool = False,
        shelf: Shelf | None = None,
    ) -> None:
        with compiling:
            from pooldnn.graph.preparing import prepared  # which a stored one does not need

        if not program.outputs:
            raise InvalidArguments("the graph has no output")
        self._make_schedule = partial(prepared, program, trace, options, wide=wide, shelf=shelf)
        self._trace, self._engine, self._arenas = trace, options.engine, Arenas()
        self.inputs, self.outputs = program.inputs, program.outputs
        self.input_names, self.output_names = list(self.inputs), list(self.outputs)
        ports = [*self.inputs.items(), *self.outputs.items()]
        self._ports = [(name, x.dtype, x.layout) for name, x in ports]
        self._shapes = trace.in_groups([x.shape for _, x in ports])
        self._is_for_host = runs_on_host(options.engine)
        self._schedule: Schedule | None = None
        self._floats: dict[Names, str] = {}

    @property
    def pins_a_size(self) -> bool:
        """Whether its guards allow some symbol just one value."""
        return self._trace.pins_a_size

    def at(self, sizes: Sequence[int] = ()) -> Instance:
        """The instance for values of the trace's symbols that pass its guards."""
        timetable = (self._schedule or self._scheduled()).at(sizes)
        given = zip(self._ports, self._shapes(*sizes), strict=True)
        ports = [Port(name, Value(shape, dtype, md)) for (name, dtype, md), shape in given]
        inputs, outputs = ports[: len(self.input_names)], ports[len(self.input_names) :]
        target = self._engine, self._is_for_host
        return Instance(inputs, outputs, timetable, *target, self._floats, self._arenas)

    def catch_up(self, stored: Template) -> None:
        """Plan all that a stored template of the same program can run."""
        for sizes in stored._schedule.met if stored._schedule else ():
            self.at(sizes)

    def _scheduled(self) -> Schedule:
        with planning():
            if self._schedule is None:
                self._floats, self._schedule = self._make_schedule()
                del self._make_schedule  # with the weights that the passes have replaced
            return self._schedule
