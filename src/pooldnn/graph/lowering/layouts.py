"""Choosing where each value lies, so that as little as possible has to be copied.

Convolutions write channels-last, and other nodes follow their input. Each output and each
concatenation then invites its parts to be written in place. Whatever lies elsewhere in the end,
`steps` copies, so no choice made here can change a result.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from pooldnn.core.symbols import typical
from pooldnn.graph.ir.control import Control
from pooldnn.graph.ir.kernels import BaseConvolution, KernelOp, Map, Windowed
from pooldnn.graph.ir.moves import Broadcast, Concat, Reshape, Slice, Transpose, Unfold
from pooldnn.graph.ir.picking import Blend, Scatter
from pooldnn.graph.ir.products import BlockProduct, Gather, MatMul, OfSeveral, Recurrence
from pooldnn.graph.ir.program import Node, Program
from pooldnn.graph.ir.values import Value, inverse
from pooldnn.graph.lowering.locations import Location, Order, channels_last, planar

Locations = Mapping[Value, Location]


def locate(
    program: Program, inputs: Locations, outputs: Sequence[tuple[Value, Location]]
) -> Locations:
    """Where each of a program's values lies, given the places of its inputs and outputs."""
    natural = _forward(program, inputs, {})
    return _forward(program, inputs, _invitations(program, natural, outputs))


def view(node: Node, src: Location) -> Location | None:
    """The node's output in its input's memory, if it can be there."""
    match node.op:
        case Transpose(axes):
            return src.transposed(axes)
        case Slice(axis, start, count, step):
            return src.sliced(axis, start, count, step)
        case Broadcast(shape):
            return src.broadcast(shape)
        case Unfold(axis, _, _, step, dilation) as op:
            stride = src.strides[axis]
            strides = op.in_place_of(src.strides, stride * step, stride * dilation)
            return replace(src, shape=node.output.shape, strides=strides)
        case Reshape():
            return src.reshaped(node.output.shape)
    return None


def part_locations(node: Node, whole: Location) -> Iterator[tuple[Value, Location]]:
    """The parts of a concatenation, and where each belongs."""
    assert isinstance(node.op, Concat)
    axis, start = node.op.axis, 0
    for part in node.inputs:
        yield part, whole.sliced(axis, start, part.shape[axis]).broadcast(part.shape)
        start += part.shape[axis]


def _forward(program: Program, inputs: Locations, invited: Locations) -> Locations:
    found = dict(inputs)
    for node in program.nodes:
        if isinstance(node.op, Control | Scatter):
            new = (x for x in (*node.inputs, *node.outputs) if x not in found)
            found |= {x: invited.get(x) or Location.new(x, planar(len(x.shape))) for x in new}
            continue
        follows_all = isinstance(node.op, Concat | Map)
        tensors = node.inputs[: len(node.inputs) - getattr(node.op, "weight_count", 0)]
        if isinstance(node.op, OfSeveral):
            own = node.src, *tensors[len(node.inputs) - node.op.own_inputs :]
            found |= {x: Location.new(x, _stored_order(x)) for x in own if x not in found}
        if node.src not in found and not follows_all:
            found[node.src] = Location.new(node.src, channels_last(len(node.src.shape)))
        seen = None if follows_all else view(node, found[node.src])
        found[node.output] = here = seen or invited.get(node.output) or _own_buffer(node, found)
        for constant in tensors:
            if constant not in found:
                found[constant] = Location.new(constant, here.order)
    return found


def _stored_order(x: Value) -> Order:
    """The order of a constant's own memory, so that two views of a table are one copy."""
    strides = x.constant.strides if x.is_constant else (0,) * len(x.shape)
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))


def _own_buffer(node: Node, found: Locations) -> Location:
    output, rank = node.output, len(node.output.shape)
    if isinstance(node.op, Reshape):  # a copy, which has to see its dst in its src's shape
        preferred = Location.new(output, channels_last(rank))
        is_possible = preferred.reshaped(node.src.shape)
        return preferred if is_possible else Location.new(output, planar(rank), dense=True)
    if isinstance(node.op, MatMul | BlockProduct | Gather | Recurrence):
        return Location.new(output, planar(rank))
    inputs = node.inputs[:1] if isinstance(node.op, Windowed) else node.inputs
    known = (found[x] for x in inputs if x in found and not found[x].has_repeats)
    leader = max(known, key=lambda at: math.prod(map(typical, at.shape)), default=None)
    if isinstance(node.op, BaseConvolution | Blend) or not leader or len(leader.shape) != rank:
        return Location.new(output, channels_last(rank))
    return Location.new(output, leader.order)


def _invitations(
    program: Program, natural: Locations, outputs: Sequence[tuple[Value, Location]]
) -> Locations:
    """Places offered to values, from the outputs backwards. Each takes the first that suits."""
    invited: dict[Value, Location] = {}
    plain = (node for node in program.nodes if not isinstance(node.op, Control))
    readers, producers = program.readers(), {node.output: node for node in plain}

    def invite(value: Value, location: Location | None) -> None:
        if location is None or value in invited or not (node := producers.get(value)):
            return
        if isinstance(node.op, Reshape) and not location.reshaped(node.src.shape):
            return
        keeps_layout = location.innermost == natural[value].innermost
        if keeps_layout or (readers[value] == 1 and _writes_any_layout(node)):
            invited[value] = location

    for value, location in outputs:
        invite(value, location)
    for node in reversed(program.nodes):
        here = invited.get(node.output)
        if isinstance(node.op, Concat):
            here = here or _already_joined(node, invited) or natural[node.output]
            invited[node.output] = here
            for part, place in part_locations(node, here):
                invite(part, place)
        elif here and isinstance(node.op, Reshape):
            invite(node.src, here.reshaped(node.src.shape))
        elif here and isinstance(node.op, Transpose):
            invite(node.src, here.transposed(inverse(node.op.axes)))
    return invited


def _writes_any_layout(node: Node) -> bool:
    """Whether it is as quick into any layout. Other kernels want dst laid out as src is."""
    return not isinstance(node.op, KernelOp) or isinstance(node.op, BaseConvolution | Map | Gather)


def _already_joined(node: Node, invited: Locations) -> Location | None:
    """Where a later concatenation has put the same parts side by side."""
    if not (first := invited.get(node.src)):
        return None
    whole = replace(first, shape=node.output.shape)
    is_joined = all(invited.get(part) == place for part, place in part_locations(node, whole))
    return whole if is_joined and not whole.has_repeats else None
