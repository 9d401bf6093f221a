"""What a rolling kernel's lanes walk along: the columns of a table, or stretches of a series.

The outputs of a series, in two lanes and chunks of 4:

               round 0          round 1          A round takes one chunk for each lane.
    step     0  1 | 2  3      0  1 |  2  3       A step moves every lane on by one.
    lane 0   0  1 | 2  3      8  9 | 10 11       A stretch is one lane's chunk.
    lane 1   4  5 | 6  7     12 13 | 14 15       A block is the steps that are read or written
            block   block    block   block       together: a square, which is transposed.

In a table the lanes are columns, which all walk the same chunk, and a block is one step.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field

from pooldnn.codegen.caches import CACHE_LINE
from pooldnn.codegen.conversions import as_stored
from pooldnn.codegen.loops import pieces
from pooldnn.codegen.transpose import transpose
from pooldnn.codegen.values import I64, U64, Int, Type, Value
from pooldnn.core.window import round_up
from pooldnn.kernel.reducer import State
from pooldnn.kernel.view import CHANNELS, WIDTH, Place, Tensor
from pooldnn.pooling import output
from pooldnn.pooling.packing import VectorPlace
from pooldnn.pooling.problem import Plane
from pooldnn.pooling.reduction import reduction_for
from pooldnn.pooling.rolling.chunking import Chunking
from pooldnn.pooling.windows import Span, clip

States = Sequence[State]  # one for each vector
Taps = Sequence[tuple[Value, Value | None]]  # each vector as stored, and its real lanes if not all
Reader = Callable[[Int], list[Taps]]  # from a step to the block of taps that starts there
Writer = Callable[[Int, Sequence[States]], None]


class Tracks(ABC):
    """Reads and writes a round's blocks. Steps count from the start of a lane's chunk."""

    def __init__(self, plan: Chunking, plane: Plane, at: Place) -> None:
        (depth, height, self.axis), (channel, od, oh) = plan.problem.axes, at
        self.b, self.plan, self.plane, self.at = plane.b, plan, plane, at
        self.lanes, self.reduction = plan.packing.lanes, reduction_for(plan.problem)
        self.identity = self.reduction.identity(self.b, plan.packing.shape)
        self.src = plane.src.shifted(channel, depth.start(od), height.start(oh), 0)
        self.dst = plane.dst.shifted(*at, 0)

    @abstractmethod
    def reader(self, first: Int, steps: int) -> Reader:
        """A function that reads a round's taps, which start at `first`, a block at a time."""

    @abstractmethod
    def writer(self, first: Int, stop: Value) -> AbstractContextManager[Writer]:
        """A function that writes a round's outputs, from `first` on and only before `stop`."""

    def _is_real(self, x: Value) -> Value | None:
        return x.view(U64) < self.axis.size if self.axis.is_clipped else None

    def _finish(self, state: State, place: output.Destination, number: Int) -> None:
        spans = Span(1, 1), Span(1, 1), clip(self.b, self.axis, number)
        output.write(self.reduction, state, place, spans)


class Channels(Tracks):
    """Lanes are channels, and a block is one step."""

    def reader(self, first: Int, steps: int) -> Reader:
        b, lanes = self.b, self.plan.packing.lanes_of(0)

        def read(step: Int) -> list[Taps]:
            x = b.value(self.axis.start(first) + step, I64)
            row = b.min(b.max(x, 0), self.axis.size - 1)
            self._look_ahead(self.src, row, write=False)
            places = (VectorPlace(self.plane, (c, 0, 0, row), lanes) for c in self._channels)
            return [[(place.load(self.src), self._is_real(x)) for place in places]]

        return read

    @contextmanager
    def writer(self, first: Int, stop: Value) -> Iterator[Writer]:
        (channel, *row), lanes = self.at, self.plan.packing.lanes_of(0)

        def write(step: Int, block: Sequence[States]) -> None:
            self._look_ahead(self.dst, first + step, write=True)
            for c, state in zip(self._channels, block[0], strict=True):
                place = VectorPlace(self.plane, (channel + c, *row, first + step), lanes)
                self._finish(state, place, first + step)

        yield write

    @property
    def _channels(self) -> range:
        return range(0, self.plan.slices.size, self.lanes)

    def _look_ahead(self, tensor: Tensor, x: Int, *, write: bool) -> None:
        if tensor.view.strides[CHANNELS] == 1:
            row = tensor.at(0, 0, 0, x + self.plan.chunk)
            for at in range(0, self.plan.slices.size * tensor.view.dtype.size, CACHE_LINE):
                self.b.prefetch(row.at(at), write=write, level=2)


@dataclass(frozen=True)
class _Collected:
    """A destination that keeps the vectors of outputs."""

    plane: Plane
    vectors: list[Value] = field(default_factory=list)

    def load_operand(self, tensor: Tensor) -> Value:
        raise AssertionError("the plan takes no operand")

    def store(self, tensor: Tensor, x: Value) -> None:
        self.vectors.append(x)


class Stretches(Tracks):
    """Lanes are neighbouring chunks. A block is a square, transposed on its way in and out.

    A round that leaves the series, or whose elements lie apart, goes through a copy.
    """

    def reader(self, first: Int, steps: int) -> Reader:
        b, view, origin = self.b, self.src.view, self.b.value(self.axis.start(first), I64)
        count = self.plan.round_outputs - self.plan.chunk + round_up(steps, self.lanes)
        row, kind = b.var(self.src.at(0, 0, 0, origin)), view.element.vector(self.lanes)
        with b.when(view.strides[WIDTH] != 1 or (origin < 0) | (origin + count > self.axis.size)):
            row.value = b.scratch.at(self.plan.states_bytes)
            absent = b.constant(kind, as_stored(self.reduction.absent or 0, view.dtype))
            with b.loop(0, count, self.lanes) as x:
                b.store(row.value.at(x, view.element), absent)
            real = b.max(origin, 0), b.min(origin + count, self.axis.size)
            for x, width in self._pieces(self.src, *real):
                run = b.load(self.src.at(0, 0, 0, x), view.element.vector(width))
                b.store(row.value.at(x - origin, view.element), run)

        def read(step: Int) -> list[Taps]:
            runs = self._runs(row.value, view.element, step, write=False)
            square = transpose(b, [b.load(run, kind) for run in runs])
            x = self._each_lane(origin + step)
            if self.reduction.absent is not None:  # the copy has it for padding
                return [[(stored, None)] for stored in square]
            return [[(stored, self._is_real(x + i))] for i, stored in enumerate(square)]

        return read

    @contextmanager
    def writer(self, first: Int, stop: Value) -> Iterator[Writer]:
        b, view, end = self.b, self.dst.view, self.b.value(first + self.plan.round_outputs, I64)
        copy = b.scratch.at(self.plan.states_bytes + self.plan.copy_bytes)
        is_copied = view.strides[WIDTH] != 1 or end > stop
        row = copy
        if not isinstance(is_copied, bool):
            row = b.select(is_copied, copy, self.dst.at(0, 0, 0, first))

        def write(step: Int, block: Sequence[States]) -> None:
            square, numbers = _Collected(self.plane), self._each_lane(first + step)
            for i, (state,) in enumerate(block):
                self._finish(state, square, b.min(numbers + i, stop - 1))  # idle lanes divide too
            runs = self._runs(row, view.element, step, write=True)
            for run, x in zip(runs, transpose(b, square.vectors), strict=True):
                b.store(run, x)

        yield write
        with b.when(is_copied):
            for x, width in self._pieces(self.dst, first, b.min(end, stop)):
                run = b.load(copy.at(x - first, view.element), view.element.vector(width))
                b.store(self.dst.at(0, 0, 0, x), run)

    def _pieces(self, tensor: Tensor, start: Int, stop: Value) -> Iterator[tuple[Int, int]]:
        return pieces(self.b, start, stop, self.lanes if tensor.view.strides[WIDTH] == 1 else 1)

    def _each_lane(self, first: Int) -> Value:
        starts = range(0, self.plan.round_outputs, self.plan.chunk)
        return self.b.constant(I64.vector(self.lanes), starts) + first

    def _runs(self, row: Value, element: Type, step: Int, *, write: bool) -> list[Value]:
        """Each lane's address at a step. Over a round's steps, it prefetches the next round."""
        start, plan = row.at(step, element), self.plan
        ahead = row.at(step * self.lanes + plan.round_outputs, element)
        for at in range(0, self.lanes**2 * element.size, CACHE_LINE):
            self.b.prefetch(ahead.at(at), write=write, level=2)
        return [start.at(lane * plan.chunk, element) for lane in range(self.lanes)]
