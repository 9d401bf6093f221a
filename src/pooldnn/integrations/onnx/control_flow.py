"""The operators that hold graphs, for the evaluator and for errands.

ONNX's own run no turn of a loop without a condition, join the turns' results along the wrong axis,
let outer names hide inner ones, and would run the nodes inside without their corrections.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pooldnn.core.dtypes import Array
from pooldnn.core.errors import InvalidArguments, Unimplemented, quoted, require_room
from pooldnn.integrations.onnx.inputs import Input
from pooldnn.integrations.onnx.runners import Runner, Values

if TYPE_CHECKING:
    from pooldnn.integrations.onnx.model import Body


JOIN = "pooldnn.join"  # with the number of a loop's output, the name of an attribute


class Join(NamedTuple):
    """Where a loop's rows go together: along one of their own axes, or along a new one."""

    axis: int = 0
    is_new: bool = True

    @classmethod
    def of(cls, attributes: Mapping[str, Any], from_last: int) -> Join:
        """The join of a loop's output, counted back from its last, which is 0."""
        return cls(*attributes.get(f"{JOIN}{from_last}", ()))


class Subgraph:
    """A branch or a loop's body, ready to run. `run` knows the body's own constants."""

    def __init__(self, body: Body, run: Runner, memory_limit: int) -> None:
        self._names, self._run, self.memory_limit = body.outputs, run, memory_limit
        self._inputs, self.outputs = [each.name for each in body.inputs], body.types

    def __call__(self, outer: Values, *inputs: Any) -> list[Any]:
        if len(inputs) != len(self._inputs):
            raise InvalidArguments(f"its graph takes {len(self._inputs)} inputs, not {len(inputs)}")
        given = dict(zip(self._inputs, inputs, strict=True))
        values = given | self._run({**outer, **given})
        return [values[name] for name in self._names]


class _Rows:
    """What the turns of a loop have given for its last outputs."""

    def __init__(self, body: Subgraph, first: int) -> None:
        self._outputs, self._limit, self._nbytes = body.outputs[first:], body.memory_limit, 0
        self._rows: list[list[Array]] = [[] for _ in self._outputs]

    def add(self, rows: Sequence[Array]) -> None:
        for own, row in zip(self._rows, rows, strict=True):
            own.append(row)
            self._nbytes += row.nbytes
        require_room(self._nbytes, self._limit)

    def joined(self, attributes: Values) -> list[Array]:
        joins = (Join.of(attributes, n) for n in reversed(range(len(self._rows))))
        return [
            (np.stack if join.is_new else np.concatenate)(rows, join.axis) if rows else _empty(y)
            for rows, join, y in zip(self._rows, joins, self._outputs, strict=True)
        ]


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
    goes_on, rows = np.array(True) if goes_on is None else goes_on, _Rows(body, 1 + len(states))
    for turn in count() if most is None else range(most.item()):
        if not goes_on.item():
            break
        goes_on, *results = body(outer, np.array(turn, np.int64), goes_on, *states)
        states = results[: len(states)]
        rows.add(results[len(states) :])
    return [*states, *rows.joined(attributes)]


def _scan(attributes: Values, outer: Values, *inputs: Array) -> list[Any]:
    body: Subgraph = attributes["body"]
    kept = len(inputs) - attributes["num_scan_inputs"]
    states, rows = list(inputs[:kept]), _Rows(body, kept)
    ways = scan_ways(attributes, "input", inputs[kept:])
    for slices in zip(*(np.moveaxis(x, axis, 0)[::step] for x, axis, step in ways), strict=True):
        results = body(outer, *states, *map(np.asarray, slices))
        states = results[:kept]
        rows.add(results[kept:])
    stacks = scan_ways(attributes, "output", rows.joined(attributes))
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


def scan_ways(
    attributes: Mapping[str, Any], side: str, tensors: Sequence[Any]
) -> Iterable[tuple[Any, int, int]]:
    """Each of a `Scan`'s inputs or outputs, its axis, and its step along that."""
    axes, directions = (
        attributes.get(f"scan_{side}_{each}") or [0] * len(tensors)
        for each in ("axes", "directions")
    )
    return zip(tensors, axes, (-1 if each else 1 for each in directions), strict=True)
