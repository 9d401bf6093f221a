"""From nodes to steps: each a kernel, with the places of its tensors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from pooldnn.core.descriptor import Descriptor, is_internal
from pooldnn.core.dtypes import DType
from pooldnn.core.errors import blaming
from pooldnn.core.formula import Argument, Formula
from pooldnn.core.layouts import DESCRIBED_RANKS, require_distinct_elements
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.core.symbols import same, typical
from pooldnn.graph.ir.control import Control
from pooldnn.graph.ir.descriptors import public_attributes
from pooldnn.graph.ir.kernels import KernelOp, Map, operands_of
from pooldnn.graph.ir.moves import Concat
from pooldnn.graph.ir.picking import Put, Scatter
from pooldnn.graph.ir.program import Names, Node, Program
from pooldnn.graph.ir.values import Value
from pooldnn.graph.lowering import jumps, layouts
from pooldnn.graph.lowering.locations import FAULT, Location, Order, channels_last, planar
from pooldnn.graph.lowering.timetable import title


@dataclass(frozen=True)
class Step:
    """One kernel of a network. Its operands have dst's rank, and 1 on the axes that repeat."""

    names: Names
    op: KernelOp
    tensors: tuple[Location, ...]  # src, dst, the other inputs, and last `FAULT` if it can fault
    parameters: tuple[Value, ...] = ()  # a layer's weights and bias
    jump: int | None = None  # the number of the step that follows if its one result is false

    @property
    def name(self) -> str:
        return title(self.names)

    @property
    def dst(self) -> Location:
        return self.tensors[1]

    @property
    def is_empty(self) -> bool:
        """Whether it writes nothing."""
        return 0 in self.dst.shape or (isinstance(self.op, Put) and 0 in self.tensors[0].shape)

    def descriptor(self) -> Descriptor:
        """The problem that its kernel solves."""
        src, dst, operands, others = self._layouts()
        return self.op.described(src, dst, self.op.attributes(operands), *others)

    def public_descriptor(self) -> Descriptor | None:
        """Its problem with post-ops for its formula, or None if users cannot state it."""
        src, dst, operands, others = self._layouts()
        attr = None if is_internal(self.op.descriptor) else public_attributes(self.op, operands)
        return None if attr is None else self.op.described(src, dst, attr, *others)

    def _layouts(self) -> tuple[MemoryDesc, MemoryDesc, list[MemoryDesc], list[MemoryDesc]]:
        """The layouts of src, dst, the operands with a prologue's inputs, and the other tensors."""
        order = _leading(*self.tensors[:2])
        descs = (at.desc(order if len(at.shape) == len(order) else at.order) for at in self.tensors)
        src, dst, *rest = descs
        split = len(rest) - len(self.op.other_tensors) - self.op.can_fault
        return src, dst, rest[:split], rest[split:]


def _leading(src: Location, dst: Location) -> Order:
    """The order of the one with more real axes, since the other may fit several."""
    if len(dst.shape) != len(src.shape):
        return dst.order
    return max(src, dst, key=lambda at: sum(not same(step, 0) for step in at.strides)).order


def lower(
    program: Program, declared: Sequence[Value], is_tuned: Callable[[Step], bool]
) -> list[Step]:
    """The program's steps. `declared` are its outputs before the passes, which have layouts."""
    lowering, inputs = _Lowering(is_tuned), {}
    for port, (name, value) in enumerate(program.inputs.items()):
        inputs[value] = given = Location.of_port(port, value)
        if given.blocked:
            inputs[value] = Location.new(value, channels_last(len(value.shape)))
            lowering.copy((name,), given, inputs[value])
    ports = list(map(Location.of_port, itertools.count(len(inputs)), declared))
    for name, wanted in zip(program.outputs, declared, strict=True):
        if wanted.layout:
            require_distinct_elements(name, wanted.layout)
    lowering.program(program, list(inputs.values()), ports)
    return lowering.steps


class _Lowering:
    """The steps so far. `is_tuned` tells whether a step gets more than the reference."""

    def __init__(self, is_tuned: Callable[[Step], bool]) -> None:
        self.steps: list[Step] = []
        self._is_tuned = is_tuned

    def program(
        self, program: Program, inputs: Sequence[Location], outputs: Sequence[Location]
    ) -> None:
        """Add the steps of a program whose inputs and outputs lie at these places."""
        wanted = list(zip(program.outputs.values(), outputs, strict=True))
        given = dict(zip(program.inputs.values(), inputs, strict=True))
        found = layouts.locate(program, given, [pair for pair in wanted if not pair[1].blocked])
        for node in program.nodes:
            with blaming(node.names):
                self._node(node, found)
        for name, (value, dst) in zip(program.outputs, wanted, strict=True):
            self.copy((name,), found.get(value) or Location.new(value, dst.order), dst)

    def _node(self, node: Node, found: layouts.Locations) -> None:
        dst, op = found[node.output], node.op
        if isinstance(op, Control):
            places = ([found[x] for x in each] for each in (node.inputs, node.outputs))
            jumps.lower_control(self, node, *places)
        elif same(node.output.size, 0):
            return
        elif isinstance(op, Scatter):
            self._scatter(node.names, op, [found[x] for x in node.inputs], dst)
        elif isinstance(op, Map):
            self._map(node.names, op, [found[value] for value in node.inputs], dst)
        elif isinstance(op, KernelOp):
            count = len(node.inputs) - op.weight_count
            self._windowed(node, [found[x] for x in node.inputs[:count]], dst, node.inputs[count:])
        elif isinstance(op, Concat):
            for part, place in layouts.part_locations(node, dst):
                self.copy(node.names, found[part], place)
        elif not layouts.view(node, found[node.src]):
            in_old_shape = dst.reshaped(node.src.shape)
            assert in_old_shape, "layouts gives a reshape only such a place"
            self.copy(node.names, found[node.src], in_old_shape)

    def copy(self, names: Names, src: Location, dst: Location) -> None:
        if src != dst and not any(same(extent, 0) for extent in dst.shape):
            self._map(names, Map(formula=Argument(0, src.dtype)), [src], dst)

    def put(
        self, names: Names, combine: str | None, updates: Location, dst: Location, indices: Location
    ) -> None:
        """The step that changes some of dst's elements, as `Scatter` says."""
        if not any(same(extent, 0) for extent in updates.shape):
            op = Put(formula=Argument(0, dst.dtype), combine=combine)
            self.steps.append(Step(names, op, (updates, dst, indices, FAULT)))

    def jump(self, names: Names, flag: Location, *, if_true: bool = False, to: int = 0) -> int:
        """Add a step that jumps where a boolean is false. Give its number, for `land`."""
        formula: Formula = Argument(0, DType.boolean)
        result = Location.new(Value(flag.shape, DType.boolean), flag.order)
        self._map(names, Map(formula=formula.then("xor", if_true)), [flag], result)
        self.steps[-1] = replace(self.steps[-1], jump=to)
        return len(self.steps) - 1

    def land(self, jump: int) -> None:
        """Make the next step that is added the target of that one."""
        self.steps[jump] = replace(self.steps[jump], jump=len(self.steps))

    def _scatter(self, names: Names, op: Scatter, inputs: list[Location], dst: Location) -> None:
        """Add a scatter's steps. Strided runs take tens of times longer than a copy of them."""
        base, indices, updates = inputs
        has_runs = same(indices.shape[2], 1) and not same(updates.shape[2], 1)
        runs, table = (
            _dense(at, planar(3)) if has_runs and not same(at.strides[2], 1) else at
            for at in (updates, dst)
        )
        self.copy(names, updates, runs)
        self.copy(names, base, table)
        self.put(names, op.combine, runs, table, indices)
        self.copy(names, table, dst)

    def _map(self, names: Names, op: Map, inputs: list[Location], dst: Location) -> None:
        """Add the steps of a map. Their src is the input with the most elements."""
        main = max(range(len(inputs)), key=lambda index: _elements(inputs[index]))
        if main:
            inputs[0], inputs[main] = inputs[main], inputs[0]
            swapped = {a: Argument(b, inputs[b].dtype) for a, b in ((0, main), (main, 0))}
            op = Map(formula=op.formula.with_arguments(swapped))
        src, *operands = (each.broadcast(dst.shape) for each in inputs)
        for piece in _within_rank([src, dst, *operands]):
            self.steps.append(Step(names, op, (*piece[:2], *map(_as_operand, piece[2:]))))

    def _windowed(
        self, node: Node, inputs: list[Location], dst: Location, parameters: tuple[Value, ...]
    ) -> None:
        """Add a kernel's step where its tensors lie, or between copies if only that is tuned."""
        op, src, count = node.op, inputs[0], len(operands_of(node))
        rest = [_as_operand(each.broadcast(dst.shape)) for each in inputs[1 : 1 + count]]
        rest += [*inputs[1 + count :], *[FAULT] * op.can_fault]
        if op.takes_any_strides:
            self.steps.append(Step(node.names, op, (src, dst, *rest), parameters))
            return
        options = (Step(node.names, op, (*pair, *rest), parameters) for pair in _detours(src, dst))
        first = next(options)
        step = next(filter(self._is_tuned, itertools.chain([first], options)), first)
        self.copy(node.names, src, step.tensors[0])
        self.steps.append(step)
        self.copy(node.names, step.dst, dst)


def _elements(at: Location) -> tuple[int, bool]:
    distinct = math.prod(typical(extent) for extent, step in at.axes if not same(step, 0))
    return distinct, at.buffer.constant is None


def _as_operand(at: Location) -> Location:
    return replace(at, shape=tuple(1 if same(step, 0) else extent for extent, step in at.axes))


def _dense(like: Location, order: Order) -> Location:
    return Location.new(Value(like.shape, like.dtype), order, dense=True)


def _detours(src: Location, dst: Location) -> Iterator[tuple[Location, Location]]:
    """Places for a kernel to read and write, those with the fewest copies first."""
    rank = len(src.shape)
    is_plain = src.order in (planar(rank), channels_last(rank)) and not src.has_repeats
    if is_plain and src.innermost is not None:
        yield src, dst
        if len(dst.shape) == rank:
            yield src, _dense(dst, src.order)
    dense_src = _dense(src, channels_last(rank))
    yield dense_src, dst
    yield dense_src, _dense(dst, channels_last(len(dst.shape)))


def _within_rank(tensors: list[Location]) -> Iterator[list[Location]]:
    """Tensors of one shape and any rank, in pieces that a descriptor can describe."""
    dst = tensors[1]
    if len(dst.shape) in DESCRIBED_RANKS:
        yield tensors
        return
    axes: list[tuple[int, list[int]]] = []  # the extent and all strides, merged where they can be
    for axis in dst.order:
        extent, strides = dst.shape[axis], [each.strides[axis] for each in tensors]
        if axes and axes[-1][1] == [extent * stride for stride in strides]:
            axes[-1] = axes[-1][0] * extent, strides
        elif extent != 1:
            axes.append((extent, strides))
    axes = [(1, [0] * len(tensors))] * (DESCRIBED_RANKS[0] - len(axes)) + axes
    fixed = sorted((axis for axis in axes if isinstance(axis[0], int)), key=lambda axis: axis[0])
    outer = fixed[: max(0, len(axes) - DESCRIBED_RANKS[-1])]
    inner = [axis for axis in axes if not any(axis is each for each in outer)]
    shape = tuple(extent for extent, _ in inner)

    def piece(number: int, indices: tuple[int, ...]) -> Location:
        whole, strides = tensors[number], tuple(steps[number] for _, steps in inner)
        offset = sum(i * steps[number] for i, (_, steps) in zip(indices, outer, strict=True))
        return replace(whole, shape=shape, strides=strides, offset=whole.offset + offset)

    for indices in itertools.product(*(range(extent) for extent, _ in outer)):
        yield [piece(number, indices) for number in range(len(tensors))]
