"""Branches and loops as steps in a row, some of which jump.

If                                Loop
   ┌── unless the boolean            copy the first states
   │   the first body             ┌── unless the boolean
┌──│── always                     │   the body, into places of its own  ◀─┐
│  └─▶ the second body            │   put its rows, and copy its states   │
└────▶                            │   if the boolean ─────────────────────┘
                                  └─▶
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pooldnn.core.symbols import same
from pooldnn.graph.ir.control import If
from pooldnn.graph.ir.program import Node
from pooldnn.graph.ir.values import Shape, Value
from pooldnn.graph.lowering.locations import Location, planar


def lower_control(
    lowering: Any, node: Node, inputs: Sequence[Location], outputs: Sequence[Location]
) -> None:
    """Add the steps of a branch or a loop. Its outputs lie in C order, in buffers of their own."""
    (_if if isinstance(node.op, If) else _loop)(lowering, node, inputs, outputs)


def _if(lowering: Any, node: Node, inputs: Sequence[Location], outputs: Sequence[Location]) -> None:
    (flag, *outer), (first, second) = inputs, node.op.bodies
    to_second = lowering.jump(node.names, flag)
    lowering.program(first, outer, outputs)
    to_end = lowering.jump(node.names, Location.new(Value.of(np.zeros((), bool)), ()))
    lowering.land(to_second)
    lowering.program(second, outer, outputs)
    lowering.land(to_end)


def _loop(
    lowering: Any, node: Node, inputs: Sequence[Location], outputs: Sequence[Location]
) -> None:
    (body,), count, names = node.op.bodies, node.op.states, node.names
    states, stacks = outputs[:count], outputs[count:]
    for first, state in zip(inputs, states, strict=False):
        lowering.copy(names, first, state)
    outer = [_with_adjacent_rows(lowering, node, at) for at in inputs[count:]]
    to_end = lowering.jump(names, states[0])
    results = list(map(_in_c_order, body.outputs.values()))
    lowering.program(body, [*states, *outer], results)
    for row, stack in zip(results[count:], stacks, strict=True):
        size, turn = math.prod(row.shape), _shaped(states[1], (1, 1, 1))
        places = _shaped(row, (1, 1, size)), _shaped(stack, (1, node.op.turns, size))
        lowering.put(names, None, *places, turn)
    for following, state in zip(results, states, strict=False):
        lowering.copy(names, following, state)
    lowering.jump(names, states[0], if_true=True, to=to_end + 1)
    lowering.land(to_end)


def _with_adjacent_rows(lowering: Any, node: Node, at: Location) -> Location:
    """A place for a loop's input. A transposed one is copied once, and not by each turn."""
    if at.innermost in (None, len(at.shape) - 1) or same(at.shape[-1], 1) or at.has_repeats:
        return at
    lowering.copy(node.names, at, dense := _in_c_order(at))
    return dense


def _in_c_order(like: Value | Location) -> Location:
    """A buffer of its own for a tensor of that shape and dtype."""
    return Location.new(Value(like.shape, like.dtype), planar(len(like.shape)))


def _shaped(dense: Location, shape: Shape) -> Location:
    reshaped = dense.reshaped(shape)
    assert reshaped
    return reshaped
