"""Branches and loops whose shapes follow from the sizes alone, and so run inside one network."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pooldnn.core.dtypes import DType
from pooldnn.core.errors import InvalidArguments
from pooldnn.core.symbols import greatest
from pooldnn.graph.ir import recipes
from pooldnn.graph.ir.builder import Builder, RunsApart
from pooldnn.graph.ir.control import Control, If, Loop
from pooldnn.graph.ir.program import Program
from pooldnn.graph.ir.values import Value
from pooldnn.graph.operators import views
from pooldnn.graph.operators.elementwise import applied, mapped
from pooldnn.graph.operators.indexing import required

TRUE = Value.of(np.ones((), bool))
_MOST_SPARE_BYTES = 4 << 20  # of stacks that may stay unfilled


class Uncounted(RunsApart):
    """A loop whose only fault is that its stacks have no known length."""


class Turn(NamedTuple):
    """What a loop's body gives."""

    goes_on: Value
    states: Sequence[Value]
    rows: Sequence[Value]


LoopBody = Callable[[Builder, Value, Sequence[Value]], Turn]  # it takes a turn's number and states


class Looped(NamedTuple):
    """What a loop gives."""

    states: Sequence[Value]
    stacks: Sequence[Value]
    turns: Value | None  # if it may have ended early


def branch(
    graph: Builder, flag: Value, *bodies: Callable[[Builder], Sequence[Value]]
) -> Sequence[Value]:
    """The results of the first body where the boolean is true, and else those of the second.

    A body that does not take these sizes is no fault until a run takes it.
    """
    inner, results, faults = [graph.inner() for _ in bodies], list[Sequence[Value]](), {}
    for body, each, is_taken in zip(bodies, inner, (True, False), strict=True):
        try:
            results.append(body(each))
        except InvalidArguments as error:
            faults[is_taken] = error
    if not results:
        raise faults[True]
    for is_taken, fault in faults.items():
        # The fault quotes the sizes at hand, and the program may serve others too.
        complaint = f"it took a branch that fails for sizes of this kind. For one such set, {fault}"
        flag = required(graph, flag, lambda x, bad=is_taken: x.then("xor", bad), complaint)
        place = int(not is_taken)
        inner[place] = empty = graph.inner()
        zeros = [views.filled(empty, y.shape, np.zeros((), y.dtype.numpy)) for y in results[0]]
        results.insert(place, zeros)
    if not _are_alike(*results):
        raise RunsApart("the shapes of its branches differ")
    programs, outer = _closed([], list(zip(inner, results, strict=True)))
    return _added(graph, If(programs), flag, *outer)


def counted_loop(graph: Builder, body: LoopBody, states: Sequence[Value], count: int) -> Looped:
    """A `loop` whose number of turns follows from the sizes."""
    return loop(graph, body, states, TRUE, recipes.listed(count, DType.s64), lambda: count)


def loop(
    graph: Builder,
    body: LoopBody,
    states: Sequence[Value],
    goes_on: Value,
    most: Value | None,
    length: Callable[[], int] = int,
) -> Looped:
    """Run a body until it gives a false boolean, or for the `most` turns.

    If it gives rows, `length()` must tell `most` as a size. Their stacks are that long even if the
    loop ends sooner.
    """
    inner, zero = graph.inner(), Value.of(np.zeros((), np.int64))
    flag, number, *own = (Value(x.shape, x.dtype) for x in (goes_on, zero, *states))
    again, following, rows = body(inner, number, own)
    if not _are_alike(states, following):
        raise RunsApart("the shapes of its states change")
    count = greatest(length(), 0) if rows and most else 0
    is_counted, nbytes = is_true(goes_on) and is_true(again), count * sum(y.nbytes for y in rows)
    if rows and not (most and (is_counted or nbytes <= _MOST_SPARE_BYTES)):
        raise Uncounted("the number of its turns depends on data")
    after = mapped(inner, lambda n: n + 1, number)
    if most:
        goes_on = applied(graph, "and", applied(graph, "less", zero, most), goes_on)
        again = applied(inner, "and", applied(inner, "less", after, most), again)
    bodies, outer = _closed([flag, number, *own], [(inner, [again, after, *following, *rows])])
    op = Loop(bodies, 2 + len(states), count)
    _, taken, *results = _added(graph, op, goes_on, zero, *states, *outer)
    return Looped(results[: len(states)], results[len(states) :], None if is_counted else taken)


def scalar(graph: Builder, x: Value, dtype: DType, name: str) -> Value:
    """A condition or a count of one element, less any axes that it has."""
    if x.size != 1 or x.dtype != dtype:
        raise InvalidArguments(f"its {name} must be one {dtype.numpy}, and is {x}")
    return views.reshape(graph, x, ())


def is_true(flag: Value) -> bool:
    return flag.is_constant and bool(flag.constant)


def _are_alike(first: Sequence[Value], second: Sequence[Value]) -> bool:
    return [(x.dtype, x.shape) for x in first] == [(x.dtype, x.shape) for x in second]


def _closed(
    parameters: Sequence[Value], bodies: Sequence[tuple[Builder, Sequence[Value]]]
) -> tuple[tuple[Program, ...], list[Value]]:
    """Programs with these results, and the outer values that they take after the parameters."""
    outer: dict[Value, None] = {}
    for inner, results in bodies:
        read = (x for node in inner.program.nodes for x in node.inputs)
        unmade = (x for x in (*read, *results) if x.contents is None and not inner.producer(x))
        outer |= dict.fromkeys(x for x in unmade if x not in parameters)
    inputs = {str(number): x for number, x in enumerate([*parameters, *outer])}
    programs = (
        Program(inputs, inner.program.nodes, {f"result {n}": y for n, y in enumerate(results)})
        for inner, results in bodies
    )
    return tuple(programs), list(outer)


def _added(graph: Builder, op: Control, *inputs: Value) -> Sequence[Value]:
    node = graph.producer(graph.add(op, *inputs))
    assert node
    return node.outputs
