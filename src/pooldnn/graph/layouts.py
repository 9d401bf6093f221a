"""Choosing where each value lies, so that as little as possible has to be copied.

Convolutions write channels-last, and other nodes follow their input. Each output and each
concatenation then invites its parts to be written in place. Whatever lies elsewhere in the end,
`lowering` copies, so no choice made here can change a result.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from pooldnn.convolution.desc import BaseConvolutionDesc
from pooldnn.core.descriptor import Descriptor
from pooldnn.eltwise.desc import EltwiseDesc
from pooldnn.graph.locations import Location, channels_last, planar
from pooldnn.graph.nodes import Concat, Draft, Node, Reshape, Slice, Transpose, Value, inverse

Locations = Mapping[Value, Location]


def locate(draft: Draft, inputs: Locations, outputs: Sequence[tuple[Value, Location]]) -> Locations:
    natural = _forward(draft, inputs, {})
    return _forward(draft, inputs, _invitations(draft, natural, outputs))


def view(node: Node, src: Location) -> Location | None:
    """The node's output in its input's memory, if it can be there."""
    match node.op:
        case Transpose(axes):
            return src.transposed(axes)
        case Slice(axis, indices):
            return src.sliced(axis, indices)
        case Reshape():
            return src.reshaped(node.output.shape)
    return None


def slots(node: Node, whole: Location) -> Iterator[tuple[Value, Location]]:
    """The parts of a concatenation, and where each belongs."""
    assert isinstance(node.op, Concat)
    axis, start = node.op.axis, 0
    for part in node.inputs:
        yield part, whole.sliced(axis, range(start, start + part.shape[axis]))
        start += part.shape[axis]


def _forward(draft: Draft, inputs: Locations, invited: Locations) -> Locations:
    found = dict(inputs)
    for node in draft.nodes:
        if node.src not in found and not isinstance(node.op, Concat):
            found[node.src] = Location.new(node.src, channels_last(len(node.src.shape)))
        seen = None if isinstance(node.op, Concat) else view(node, found[node.src])
        found[node.output] = here = seen or invited.get(node.output) or _own_buffer(node, found)
        for constant in node.inputs:
            if constant not in found:
                found[constant] = Location.new(constant, here.order)
    return found


def _own_buffer(node: Node, found: Locations) -> Location:
    output, rank = node.output, len(node.output.shape)
    if isinstance(node.op, Reshape):  # a copy, which has to see its dst in its src's shape
        preferred = Location.new(output, channels_last(rank))
        is_possible = preferred.reshaped(node.src.shape)
        return preferred if is_possible else Location.new(output, planar(rank))
    known = (value for value in node.inputs if value in found)
    leader = max(known, key=lambda value: value.size, default=None)
    if isinstance(node.op, BaseConvolutionDesc) or not leader or len(leader.shape) != rank:
        return Location.new(output, channels_last(rank))
    return Location.new(output, found[leader if isinstance(node.op, Concat) else node.src].order)


def _invitations(
    draft: Draft, natural: Locations, outputs: Sequence[tuple[Value, Location]]
) -> Locations:
    """From the outputs backwards. A value takes the first invitation that suits it."""
    invited: dict[Value, Location] = {}
    uses, producers = draft.uses(), {node.output: node for node in draft.nodes}

    def invite(value: Value, location: Location | None) -> None:
        if location is None or value in invited or not (node := producers.get(value)):
            return
        if isinstance(node.op, Reshape) and not location.reshaped(node.src.shape):
            return
        keeps_layout = location.innermost == natural[value].innermost
        if keeps_layout or (uses[value] == 1 and _writes_any_layout(node)):
            invited[value] = location

    for value, location in outputs:
        invite(value, location)
    for node in reversed(draft.nodes):
        here = invited.get(node.output)
        if isinstance(node.op, Concat):
            here = here or _already_joined(node, invited) or natural[node.output]
            invited[node.output] = here
            for part, slot in slots(node, here):
                invite(part, slot)
        elif here and isinstance(node.op, Reshape):
            invite(node.src, here.reshaped(node.src.shape))
        elif here and isinstance(node.op, Transpose):
            invite(node.src, here.transposed(inverse(node.op.axes)))
    return invited


def _writes_any_layout(node: Node) -> bool:
    """The other primitives are quick only if dst is laid out as src is."""
    is_primitive = isinstance(node.op, Descriptor)
    return not is_primitive or isinstance(node.op, BaseConvolutionDesc | EltwiseDesc)


def _already_joined(node: Node, invited: Locations) -> Location | None:
    """Where a later concatenation has put the same parts side by side."""
    if not (first := invited.get(node.src)):
        return None
    whole = replace(first, shape=node.output.shape)
    is_spread = all(step or extent <= 1 for extent, step in whole.axes)
    is_joined = is_spread and all(invited.get(part) == slot for part, slot in slots(node, whole))
    return whole if is_joined else None
