"""From a program as it was imported to its schedule."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from pooldnn.core.dtypes import Array
from pooldnn.core.mapped import is_mapped
from pooldnn.core.precision import Precision
from pooldnn.core.trace import Trace
from pooldnn.graph.floats import reasons_for_floats
from pooldnn.graph.ir.control import Control
from pooldnn.graph.ir.kernels import BaseConvolution
from pooldnn.graph.ir.program import Names, Node, Program
from pooldnn.graph.ir.values import Value, arrays_of, identity_of, without_repeats
from pooldnn.graph.lowering.schedule import Schedule
from pooldnn.graph.lowering.scheduler import schedule_of
from pooldnn.graph.options import Options
from pooldnn.graph.passes import optimize
from pooldnn.graph.passes.rewriting import Settings
from pooldnn.runtime.engine import registered_on
from pooldnn.runtime.float_mode import default_mode
from pooldnn.runtime.shelf import Shelf

_WINOGRAD_GROWTH = 8  # of weights, at most
_LEAST_ASIDE, _LEAST_ASIDE_IN_ALL = 1 << 17, 8 << 20


@default_mode()
def prepared(
    program: Program, trace: Trace, options: Options, *, wide: bool, shelf: Shelf | None
) -> tuple[dict[Names, str], Schedule]:
    """The reasons why steps stay in floats, and the schedule."""
    settings = Settings(
        direct=options.alg == "direct" or _is_short_of_room(program, options.memory_limit),
        # A band is too little work to share, and shared it would cross between caches.
        bands=options.engine.threads == 1,
        chains=bool(registered_on(options.engine)),
        fast=options.precision == Precision.fast,
        wide=wide,
    )
    declared, program = list(program.outputs.values()), optimize(program, settings)
    if shelf and (trace.symbols or not shelf.room):  # else they are freed before anything is mapped
        program = _with_weights_aside(program, shelf)
    return reasons_for_floats(program), schedule_of(program, declared, trace, options, shelf)


def _all_nodes(program: Program) -> Iterator[Node]:
    for node in program.nodes:
        yield node
        for body in node.op.bodies if isinstance(node.op, Control) else ():
            yield from _all_nodes(body)


def _is_short_of_room(program: Program, limit: int) -> bool:
    """Whether Winograd's weights might take over half of the limit."""
    layers = (node for node in _all_nodes(program) if isinstance(node.op, BaseConvolution))
    weights = {x for node in layers for x in node.inputs if x.is_constant}
    return 2 * _WINOGRAD_GROWTH * sum(x.nbytes for x in weights if 3 in x.shape[2:]) > limit


def _with_weights_aside(program: Program, shelf: Shelf) -> Program:
    """Move the weights that passes have made to a file. They are read again only to be packed."""
    values = {x: None for node in _all_nodes(program) for x in node.inputs}
    stored = (without_repeats(x) for x in arrays_of(values) if not is_mapped(x))
    large = {identity_of(x): x for x in stored if x.nbytes >= _LEAST_ASIDE}
    is_worth_it = sum(x.nbytes for x in large.values()) >= _LEAST_ASIDE_IN_ALL
    if not (is_worth_it and (copies := shelf.aside(large.values()))):
        return program
    places = dict(zip(large, copies, strict=True))

    def moved(part: Any) -> Any:
        if not isinstance(part, np.ndarray) or (own := without_repeats(part)).nbytes < _LEAST_ASIDE:
            return part
        copy: Array = places.get(identity_of(own), own)
        return np.broadcast_to(copy.reshape(own.shape), part.shape)

    def value(x: Value) -> Value:
        contents: Any = x.contents
        parts: Any = type(contents)(*map(moved, contents)) if isinstance(contents, tuple) else None
        return replace(x, contents=parts or moved(contents))

    return _with_values(program, {x: value(x) for x in values if x.is_constant})


def _with_values(program: Program, new: dict[Value, Value]) -> Program:
    def changed(node: Node) -> Node:
        if isinstance(op := node.op, Control):
            op = replace(op, bodies=tuple(_with_values(body, new) for body in op.bodies))
        return replace(node, op=op, inputs=tuple(new.get(x, x) for x in node.inputs))

    return program._replace(nodes=list(map(changed, program.nodes)))
