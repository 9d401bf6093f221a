"""From nodes to steps: each a primitive with its layouts, its implementation and its tensors."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial

from pooldnn.core.attributes import operand_descs
from pooldnn.core.descriptor import Descriptor
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import Error, quoted
from pooldnn.core.memory_desc import MemoryDesc, require_distinct_elements
from pooldnn.eltwise.desc import EltwiseDesc
from pooldnn.graph import layouts
from pooldnn.graph.locations import Location, channels_last, planar
from pooldnn.graph.nodes import PRIMITIVE_RANKS, Concat, Draft, Node, Value
from pooldnn.graph.nominal import for_any_picture
from pooldnn.runtime.dispatch import PrimitiveDesc, implementation_of
from pooldnn.runtime.engine import Engine
from pooldnn.runtime.implementation import Reference

Names = tuple[str, ...]


@dataclass(frozen=True)
class Step:
    names: Names
    pd: PrimitiveDesc
    tensors: dict[str, Location]  # by argument name
    weights: Array | None = None
    bias: Array | None = None


@contextmanager
def blaming(names: Names) -> Iterator[None]:
    """Say which nodes an error is about."""
    try:
        yield
    except Error as error:
        raise type(error)(f"{', '.join(map(quoted, names[:3]))}: {error}") from None


def lower(
    draft: Draft, declared: Sequence[Value], engine: Engine, *, any_picture: bool = False
) -> list[Step]:
    """`declared` are the outputs as the graph gave them, with the layouts that they must have."""
    dispatch = partial(for_any_picture if any_picture else PrimitiveDesc, engine=engine)
    lowering, inputs, outputs = _Lowering(dispatch), {}, []
    for port, (name, value) in enumerate(draft.inputs.items()):
        inputs[value] = given = Location.of_port(port, value)
        if md := _blocked(value):
            inputs[value] = inner = Location.new(value, channels_last(len(value.shape)))
            lowering.reorder((name,), EltwiseDesc(md, inner.desc(inner.order)), given, inner)
    for port, (value, wanted) in enumerate(zip(draft.outputs.values(), declared, strict=True)):
        outputs.append((value, Location.of_port(len(draft.inputs) + port, wanted)))
    plain = [pair for pair, wanted in zip(outputs, declared, strict=True) if not _blocked(wanted)]

    found = layouts.locate(draft, inputs, plain)
    for node in draft.nodes:
        with blaming(node.names):
            lowering.node(node, found)

    for name, (value, dst), wanted in zip(draft.outputs, outputs, declared, strict=True):
        src = found.get(value) or Location.new(value, dst.order)
        if wanted.layout:
            require_distinct_elements(name, wanted.layout)
        if md := _blocked(wanted):
            lowering.reorder((name,), EltwiseDesc(src.desc(src.order), md), src, dst)
        else:
            lowering.copy((name,), src, dst)
    return lowering.steps


def _blocked(value: Value) -> MemoryDesc | None:
    return value.layout if value.layout and value.layout.block else None


class _Lowering:
    def __init__(self, dispatch: Callable[[Descriptor], PrimitiveDesc]) -> None:
        self.steps: list[Step] = []
        self._dispatch = cache(dispatch)

    def node(self, node: Node, found: layouts.Locations) -> None:
        dst = found[node.output]
        if not node.output.size:
            return
        if isinstance(node.op, Descriptor):
            self.primitive(node, [found[value] for value in node.inputs], dst)
        elif isinstance(node.op, Concat):
            for part, slot in layouts.slots(node, dst):
                self.copy(node.names, found[part], slot)
        elif not layouts.view(node, found[node.src]):
            in_old_shape = dst.reshaped(node.src.shape)
            assert in_old_shape, "layouts gives a reshape only such a place"
            self.copy(node.names, found[node.src], in_old_shape)

    def primitive(self, node: Node, inputs: list[Location], dst: Location) -> None:
        """It runs where its tensors lie, unless copies get it a tuned kernel."""
        src, *operands = inputs
        options = []
        for read, written in _detours(node, src, dst):
            order = written.order if len(dst.shape) != len(src.shape) else _leading(read, written)
            mds = [read.desc(order if len(order) == len(src.shape) else read.order)]
            mds += [operand.desc(order) for operand in operands]
            pd = self._dispatch(node.described(written.desc(order), mds))
            options.append((pd, read, written))
            if not isinstance(implementation_of(pd), Reference):
                break
        else:
            pd, read, written = options[0]
        tensors = {"src": read, "dst": written}
        tensors |= zip(operand_descs(node.desc.attr), operands, strict=True)
        self.copy(node.names, src, read)
        self.steps.append(Step(node.names, pd, tensors, node.weights, node.bias))
        self.copy(node.names, written, dst)

    def copy(self, names: Names, src: Location, dst: Location) -> None:
        if src != dst:
            for read, written in _within_rank(src, dst):
                order = _leading(read, written)
                desc = EltwiseDesc(read.desc(order), written.desc(order))
                self.reorder(names, desc, read, written)

    def reorder(self, names: Names, desc: EltwiseDesc, src: Location, dst: Location) -> None:
        if 0 not in dst.shape:
            self.steps.append(Step(names, self._dispatch(desc), {"src": src, "dst": dst}))


def _leading(src: Location, dst: Location) -> tuple[int, ...]:
    """The order of the one with more real axes, since the other may fit several."""
    return max(src, dst, key=lambda location: sum(map(bool, location.strides))).order


def _detours(node: Node, src: Location, dst: Location) -> Iterator[tuple[Location, Location]]:
    """Places for a primitive to read and write, those with the fewest copies first."""
    if isinstance(node.op, EltwiseDesc):  # it is the copy
        yield src, dst
        return
    dense_src, dense_dst = (
        Location.new(Value(there.shape, there.dtype), channels_last(len(there.shape)), dense=True)
        for there in (src, dst)
    )
    rank = len(src.shape)
    if src.innermost is not None and src.order in (planar(rank), channels_last(rank)):
        yield src, dst
        if len(dst.shape) == rank:
            yield src, Location.new(node.output, src.order, dense=True)
    yield dense_src, dst
    yield dense_src, dense_dst


def _within_rank(src: Location, dst: Location) -> Iterator[tuple[Location, Location]]:
    """A copy of any rank, as copies that a descriptor can describe."""
    if len(src.shape) in PRIMITIVE_RANKS:
        yield src, dst
        return
    axes: list[tuple[int, int, int]] = []  # the extent and both strides, merged where they can be
    for axis in dst.order:
        extent, read, written = src.shape[axis], src.strides[axis], dst.strides[axis]
        if axes and axes[-1][1:] == (extent * read, extent * written):
            axes[-1] = axes[-1][0] * extent, read, written
        elif extent != 1:
            axes.append((extent, read, written))
    axes = [(1, 0, 0)] * (PRIMITIVE_RANKS[0] - len(axes)) + axes
    outer, inner = axes[: -PRIMITIVE_RANKS[-1]], axes[-PRIMITIVE_RANKS[-1] :]
    shape = tuple(extent for extent, _, _ in inner)

    def piece(whole: Location, side: int, indices: tuple[int, ...]) -> Location:
        offset = sum(index * axis[side] for index, axis in zip(indices, outer, strict=True))
        strides = tuple(axis[side] for axis in inner)
        return replace(whole, shape=shape, strides=strides, offset=whole.offset + offset)

    for indices in itertools.product(*(range(extent) for extent, _, _ in outer)):
        yield piece(src, 1, indices), piece(dst, 2, indices)
