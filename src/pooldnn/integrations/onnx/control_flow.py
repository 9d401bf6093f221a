"""The operators that hold graphs, for the evaluator and for errands.

ONNX's own run no turn of a loop without a condition, join the turns' results along the wrong axis,
let outer names hide inner ones, and would run the nodes inside without their corrections.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np

from pooldnn.core.dtypes import Array
from pooldnn.core.errors import InvalidArguments, OutOfMemory, Unimplemented, quoted
from pooldnn.integrations.onnx.inputs import Input
from pooldnn.integrations.onnx.model import Body

Values = Mapping[str, Any]
Runner = Callable[[Values], dict[str, Any]]  # some nodes, from what they read to what they make


class Subgraph:
    """A branch or a loop's body, ready to run."""

    def __init__(self, body: Body, run: Runner, memory_limit: int) -> None:
        self._body, self._run, self._limit = body, run, memory_limit
        self._inputs, self.outputs = [each.name for each in body.inputs], body.types

    def __call__(self, outer: Values, *inputs: Any) -> list[Any]:
        if len(inputs) != len(self._inputs):
            raise InvalidArguments(f"its graph takes {len(self._inputs)} inputs, not {len(inputs)}")
        given = dict(zip(self._inputs, inputs, strict=True))
        values = given | self._run({**outer, **self._body.constants, **given})
        return [values[name] for name in self._body.outputs]

    def require_room(self, turns: Sequence[Sequence[Array]]) -> None:
        """For the stacks of the rows that these turns gave."""
        if (nbytes := len(turns) * sum(row.nbytes for row in turns[-1])) > self._limit:
            raise OutOfMemory(
                f"its results reach {nbytes:,} bytes, but memory_limit is {self._limit:,}"
            )

    def stacked(self, turns: Sequence[Sequence[Array]], first: int) -> list[Array]:
        """What all turns gave for the outputs from `first` on, along a new first axis."""
        if turns:
            return [np.stack(each) for each in zip(*turns, strict=True)]
        return list(map(_empty, self.outputs[first:]))


def _empty(output: Input) -> Array:
    if output.dtype is None:
        raise Unimplemented(f"it ran no turn, so the type of {quoted(output.name)} is unknown")
    sizes = (size if isinstance(size, int) else 0 for size in output.dims or ())
    return np.empty((0, *sizes), output.dtype)


def _if(attributes: Values, outer: Values, condition: Array) -> list[Any]:
    branch: Subgraph = attributes["then_branch" if condition.item() else "else_branch"]
    return branch(outer)


def _loop(attributes: Values, outer: Values, *inputs: Any) -> list[Any]:
    body: Subgraph = attributes["body"]
    most, goes_on, *states = inputs
    goes_on, turns = np.array(True) if goes_on is None else goes_on, []
    for turn in count() if most is None else range(most.item()):
        if not goes_on.item():
            break
        goes_on, *results = body(outer, np.array(turn, np.int64), goes_on, *states)
        states = results[: len(states)]
        if rows := results[len(states) :]:
            turns.append(rows)
            body.require_room(turns)
    return [*states, *body.stacked(turns, 1 + len(states))]


def _scan(attributes: Values, outer: Values, *inputs: Array) -> list[Any]:
    def ways(side: str, tensors: Sequence[Array]) -> zip[tuple[Array, int, int]]:
        """Each tensor, its axis, and its step along that."""
        axes, directions = (
            attributes.get(f"scan_{side}_{each}") or [0] * len(tensors)
            for each in ("axes", "directions")
        )
        return zip(tensors, axes, (-1 if each else 1 for each in directions), strict=True)

    body: Subgraph = attributes["body"]
    kept = len(inputs) - attributes["num_scan_inputs"]
    states, turns = list(inputs[:kept]), []
    scanned = [np.moveaxis(x, axis, 0)[::step] for x, axis, step in ways("input", inputs[kept:])]
    for slices in zip(*scanned, strict=True):
        results = body(outer, *states, *map(np.asarray, slices))
        states = results[:kept]
        turns.append(results[kept:])
    stacks = ways("output", body.stacked(turns, kept))
    return [*states, *(np.moveaxis(y[::step], 0, axis) for y, axis, step in stacks)]


def _sequence_map(attributes: Values, outer: Values, *inputs: Any) -> list[Any]:
    body: Subgraph = attributes["body"]
    sequences = (each if isinstance(each, list) else [each] * len(inputs[0]) for each in inputs)
    turns = [body(outer, *each) for each in zip(*sequences, strict=True)]
    return [[turn[index] for turn in turns] for index in range(len(body.outputs))]


# Each takes a node's attributes, with `Subgraph`s for graphs, the values around it and its inputs.
CONTROL_FLOW: dict[str, Callable[..., list[Any]]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SequenceMap": _sequence_map,
}
