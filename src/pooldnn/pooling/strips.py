"""Any forward problem with no shuffle, and so on fixed and scalable vectors alike.

Lanes run along one axis, by unit or strided loads: the channels, the outputs of a spatial axis
(masked where a tap is padding), or the taps of a long window's rows. Along the outputs, 3 taps
with a stride of 2 and a padding of 1 are three strided loads, of these inputs:

    output    0  1  2  3
    tap 0     .  1  3  5     . is masked
    tap 1     0  2  4  6
    tap 2     1  3  5  7
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from pooldnn.codegen.loops import covering
from pooldnn.codegen.strips import Strip, across_lanes, least_lanes, shape_for, strips
from pooldnn.codegen.values import I16, I32, I64, U64, Int, Type, Value
from pooldnn.codegen.vectors import floor_power_of_two
from pooldnn.core.window import Axis, ceil_div
from pooldnn.kernel.plan import KernelBuilder
from pooldnn.kernel.reducer import State, Total
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.split import Split
from pooldnn.kernel.view import CHANNELS, DEPTH, HEIGHT, WIDTH, Place, Tensor, View
from pooldnn.pooling import output
from pooldnn.pooling.plan import PoolingPlan
from pooldnn.pooling.problem import Plane, Problem
from pooldnn.pooling.reduction import reduction_for
from pooldnn.pooling.windows import (
    LongAxis,
    Span,
    clip,
    is_long,
    most_overhang,
    most_taps,
    usual_taps,
)

TAPS = WIDTH + 1  # of a window's row: what lanes may run along, besides an axis of the plane

_ENOUGH_LANES = 8  # with fewer, the scalar work around a vector outweighs it
_ROOMY_PIXEL = 32  # channels that fill a register group without help from the next pixel
_LONG_WINDOW = 64  # taps in a row that repay a reduction across lanes
_UNROLLED_TAPS = 32
_TAPS_A_STEP = 4  # of a loop too long to unroll
_ITEM_LANES = 512
_STEPS_A_TAP, _CYCLES_A_LONE_LANE = 5, 0.75  # the latter where lanes are loaded one by one


@dataclass(frozen=True)
class Strips(PoolingPlan):
    name = "strips"

    along: int
    shape: Type

    def emit(self, b: KernelBuilder) -> None:
        with self.planes(b) as (plane, (*pixel, channel)):
            item = channel, *pixel
            for spans in self._inside_or_clipped(b, item):
                for at, strip in self._strips(b, item):
                    _Outputs(self, plane, at, spans, strip).emit()

    def _inside_or_clipped(self, b: KernelBuilder, item: Place) -> Iterator[dict[int, Span]]:
        """Windows that nothing clips get code of their own, where taps can be unrolled."""
        axes = {index: axis for index, axis in self.axes.items() if index != self.along}
        whole, inside = {}, None
        for i, axis in axes.items():
            if axis.is_clipped and not axis.adaptive and (is_long(axis) or axis.interior):
                whole[i] = Span(axis.kernel, axis.kernel, axis.start(item[i]))
                test = b.value(whole[i].first, I64).view(U64) <= axis.size - axis.extent
                inside = test if inside is None else inside & test
        if inside is not None:
            with b.when(inside):
                yield {i: whole.get(i) or clip(b, axis, item[i]) for i, axis in axes.items()}
        with b.when(inside is None or ~inside):
            yield {i: clip(b, axis, item[i]) for i, axis in axes.items()}

    def _strips(self, b: KernelBuilder, item: Place) -> Iterator[tuple[Place, Strip]]:
        if self.along == TAPS:
            yield item, Strip(b, self.shape, 1)
            return
        start, stop = self._bands.bounds(b, item[self.along])
        before, after = item[: self.along], item[self.along + 1 :]
        if self.along in self.axes and is_long(self.axes[self.along]):  # the last strip backs up
            with covering(b, start, stop, self.shape.lanes, stop) as first:
                yield (*before, first, *after), Strip(b, self.shape, self.shape.lanes)
        else:
            for first, strip in strips(b, self.shape, start, stop):
                yield (*before, first, *after), strip

    @classmethod
    def fitted(cls, problem: Problem) -> Strips:
        """Choose the lanes' axis, which may take another view of the problem."""
        problem = _with_pixels_joined(problem)
        across = problem.axes[2]
        # Planes that serve as channels have their distance built into the code.
        is_planar = problem.channels == 1 and not any(map(is_long, problem.axes))
        lanes = {CHANNELS: problem.planes[1] if is_planar else problem.channels}
        lanes |= {i: axis.out for i, axis in enumerate(problem.axes, DEPTH) if _can_mask(axis)}
        lanes_meet = reduction_for(problem).across_lanes and not problem.has_workspace
        row_taps = min(most_taps(across), across.kernel) if lanes_meet else 0
        if problem.channels >= _ENOUGH_LANES:
            along = CHANNELS
        elif row_taps >= _LONG_WINDOW and across.stride >= _ENOUGH_LANES:
            along = TAPS
        elif lanes.get(WIDTH, 0) >= _ENOUGH_LANES:
            along = WIDTH
        elif row_taps >= min(_LONG_WINDOW, 2 * max(lanes.values())):
            along = TAPS
        else:
            along = max(lanes, key=lanes.__getitem__)
        if along == CHANNELS and is_planar and problem.planes[1] > 1:
            problem = _with_planes_as_channels(problem)
        # Lane numbers take two bytes, and the output stage works in four.
        least = 2 if output.only_compares(problem) else 4
        size = max(reduction_for(problem).element_bytes, problem.dst.dtype.size, least)
        count = _extents(problem)[along]
        if DEPTH <= along <= WIDTH and is_long(problem.axes[along - DEPTH]):
            # So that the last vector can back up.
            count = floor_power_of_two(min(count, problem.isa.vector_bytes))
        return cls(problem, along, shape_for(problem.isa, size, count))

    @property
    def busy_cycles(self) -> float:
        problem, isa, count = self.problem, self.problem.isa, _extents(self.problem)[self.along]
        rows, taps = usual_taps(*problem.axes[:2]), usual_taps(problem.axes[2])
        lanes, elements = least_lanes(isa, self.shape), problem.outputs * problem.channels
        tap = _STEPS_A_TAP * reduction_for(problem).step_cycles
        is_masked = self.along in self.axes and self.axes[self.along].is_clipped
        has_masks = isa.scalable or problem.src.element.bits >= (isa.tuning.masked_load_bits or 128)
        if self.src_step != 1 or (is_masked and not has_masks):
            tap += _CYCLES_A_LONE_LANE * lanes
        writing, folding, finding_window = 0.5 * output.cycles(problem), 20, 2
        if self.along == TAPS:
            return elements * (rows * math.ceil(taps / lanes) * tap + folding)
        vector = rows * taps * tap + writing
        return elements / count * (ceil_div(count, lanes) * vector + finding_window)

    @property
    def grid(self) -> list[int]:
        counts = _extents(self.problem)
        counts[self.along] = self._bands.count
        return [*counts[DEPTH:TAPS], counts[CHANNELS]]

    @property
    def axes(self) -> dict[int, Axis]:
        return dict(enumerate(self.problem.axes, DEPTH))

    @property
    def src_step(self) -> int:
        """The distance in src from one lane's element to the next."""
        strides = self.problem.src.strides
        if self.along == TAPS:
            return strides[WIDTH] * self.axes[WIDTH].dilation
        return strides[self.along] * self.axes.get(self.along, Axis()).stride

    @property
    def _bands(self) -> Split:
        return Split(_extents(self.problem)[self.along], _ITEM_LANES, long_last=True)


def _extents(problem: Problem) -> list[int]:
    """The length of each axis that lanes may run along."""
    return [problem.channels, *(axis.out for axis in problem.axes), most_taps(problem.axes[2])]


def _can_mask(axis: Axis) -> bool:
    """Whether lanes may run along an axis. They step evenly, and skip no tap in the padding."""
    return not axis.adaptive and axis.kernel <= 4 * most_taps(axis)


def _with_pixels_joined(problem: Problem) -> Problem:
    """At stride 1, a row of small pixels is a longer row of one channel, with a dilated window."""
    (*outer, axis), n, views = problem.axes, problem.channels, problem.views
    is_even = all(view.strides[WIDTH] == n * view.strides[CHANNELS] for view in views)
    slides = axis.stride == 1 and axis.out > 1 and _can_mask(axis)
    fits = not is_long(axis) or n * axis.size < 2**29  # its positions must stay small
    if not (1 < n < _ROOMY_PIXEL and is_even and slides and fits) or problem.ragged_channels:
        return problem
    scaled = ("size", "out", "dilation", "before", "after")
    axis = replace(axis, **{name: n * getattr(axis, name) for name in scaled})
    extent = n * problem.extents[2]
    if isinstance(axis, LongAxis):
        size, out, extent = map(RunTime, (axis.size, axis.out, extent))
        axis = replace(axis, size=size, out=out, most_overhang=n * axis.most_overhang)
    views = tuple(replace(v, strides=(0, *v.strides[1:WIDTH], v.strides[CHANNELS])) for v in views)
    extents = *problem.extents[:2], extent
    return replace(problem, views=views, axes=(*outer, axis), extents=extents, channels=1)


def _with_planes_as_channels(problem: Problem) -> Problem:
    """An image's planes as one plane, whose channels lie far apart."""

    def regrouped(view: View) -> View:
        return replace(view, strides=(int(view.plane_strides[1]), *view.strides[DEPTH:]))

    (batch, planes), views = problem.planes, tuple(map(regrouped, problem.views))
    return replace(problem, views=views, channels=int(planes), planes=(batch, 1))


class _Outputs:
    """One strip of outputs, from `at` on. `spans` has every spatial axis but the lanes' own."""

    def __init__(
        self, plan: Strips, plane: Plane, at: Place, spans: dict[int, Span], strip: Strip
    ) -> None:
        self.b, self.plane, self.at, self.spans, self.strip = plane.b, plane, at, spans, strip
        self.axes, self.along, self.src_step = plan.axes, plan.along, plan.src_step
        self.reduction, self.src = reduction_for(plan.problem), plan.problem.src
        self.identity = self.reduction.identity(self.b, strip.shape)

    def emit(self) -> None:
        spans, at = list(self.spans.values()), self.at
        corner = (
            self.spans[i].first if i in self.spans else axis.start(at[i])
            for i, axis in self.axes.items()
        )
        address = self.plane.src.at(at[CHANNELS], *corner)
        if self.along == TAPS:
            state = self._reduce_along_taps(address)
        elif self.along == CHANNELS:
            state = self._reduce(address, 0, list(self.spans), None)
        else:
            outputs = self._output_numbers()
            state = self._reduce_masked(address, outputs)
            if not outputs.type.scalable:  # idle lanes divide too, so they need a real window
                outputs = self.strip.over(outputs, self.b.constant(outputs.type, 0))
            spans.append(clip(self.b, self.axes[self.along], outputs))
        output.write(self.reduction, state, self, spans)

    def _output_numbers(self) -> Value:
        """Each lane's output on its axis, in the narrowest type that holds the axis' geometry."""
        axis = self.axes[self.along]
        if is_long(axis):
            kind = I32 if self.reduction.problem.has_small_positions else I64
        else:
            reach = axis.before + axis.size + axis.after + axis.extent + axis.stride + axis.dilation
            kind = next(kind for kind in (I16, I32, I64) if reach <= kind.bounds[1])
        return self.strip.lane_numbers(kind) + self.b.value(self.at[self.along], kind).to(kind)

    def _reduce_masked(self, address: Value, outputs: Value) -> State:
        """The lanes' axis goes outermost, so that a mask serves all the taps that share it."""
        b, axis, kind = self.b, self.axes[self.along], outputs.type.element
        others, last = list(self.spans), axis.extent - max(most_overhang(axis), 0)

        def slab(tap: Int) -> State:
            moved = self._moved(address, 0, self.along, tap)
            if not axis.is_clipped or (
                isinstance(tap, int) and axis.before <= tap * axis.dilation < last
            ):
                return self._reduce(*moved, others, None)
            shift = tap * axis.dilation - axis.before
            position = outputs * axis.stride + b.value(shift, kind).to(kind)
            unsigned = Type("u", kind.bits)
            mask = position.view(unsigned) < b.value(axis.size, unsigned).to(unsigned)
            parts = zip(self._reduce(*moved, others, mask), self.identity, strict=True)
            return tuple(b.select(mask, *pair) for pair in parts)

        return self._over_taps(axis.kernel, others, slab)

    def _reduce(self, address: Value, offset: Int, axes: list[int], mask: Value | None) -> State:
        """Reduce the real taps of `axes`. `offset` is where `address` lies in the window."""
        if not axes:
            loaded = self.strip.load(address, self.src.element, self.src_step, mask)
            (state,) = self.reduction.lift(self.b, [loaded])
            return self.reduction.at_offset(self.b, state, offset)
        index, *inner = axes

        def slab(tap: Int) -> State:
            return self._reduce(*self._moved(address, offset, index, tap), inner, mask)

        return self._over_taps(self.spans[index].real, inner, slab)

    def _moved(self, address: Value, offset: Int, index: int, tap: Int) -> tuple[Value, Int]:
        """The address and window offset of an axis' `tap`, counted from its first real one."""
        step = self.axes[index].dilation * self.src.strides[index]
        skipped = self.spans[index].first_tap if index in self.spans else 0
        weight = math.prod(axis.kernel for i, axis in self.axes.items() if i > index)
        return address.at(tap * step, self.src.element), offset + (skipped + tap) * weight

    def _over_taps(self, count: Int, inner: Sequence[int], slab: Callable[[Int], State]) -> State:
        """Combine `count` slabs, one after another: a tree would need more register groups."""
        b, taps_each = self.b, math.prod(most_taps(self.axes[index]) for index in inner)

        def fold(state: State | None, first: Int, count: int) -> State:
            for tap in range(count):
                new = slab(first + tap)
                state = new if state is None else self.reduction.combine(b, state, new)
            return state or self.identity

        if isinstance(count, int) and (count == 1 or count * taps_each <= _UNROLLED_TAPS):
            return fold(None, 0, count)
        step, rest, total = 1, 0, Total(b, self.identity)
        if isinstance(count, int) and taps_each == 1:
            step, rest = _TAPS_A_STEP, count % _TAPS_A_STEP
        with b.loop(0, count - rest, step) as tap:
            total.state = fold(total.state, tap, step)
        return fold(total.state, count - rest, rest)

    def _reduce_along_taps(self, address: Value) -> State:
        """Each lane keeps a total of its own, and they meet once, at the end."""
        b, reduction, (depth, height, across) = self.b, self.reduction, self.spans.values()
        element, step, total = self.src.element, self.src_step, Total(b, self.identity)
        with b.loop(0, depth.real) as i, b.loop(0, height.real) as j:
            row, _ = self._moved(*self._moved(address, 0, DEPTH, i), HEIGHT, j)
            with b.when(across.real > 0):
                for tap, strip in strips(b, self.strip.shape, 0, across.real):
                    loaded = strip.load(row.at(tap * step, element), element, step)
                    new = reduction.combine(b, total.state, reduction.lift(b, [loaded])[0])
                    total.state = tuple(map(strip.over, new, total.state))
        operation = reduction.across_lanes
        assert operation
        return tuple(b.value(across_lanes(b, operation, part), part.type) for part in total.state)

    # What `output.write` needs of a place

    def load_operand(self, tensor: Tensor) -> Value:
        return self._real_lanes().load(tensor.at(*self.at), tensor.view.element, self._step(tensor))

    def store(self, tensor: Tensor, x: Value) -> None:
        if self.plane.channels_left is not None:
            x = self._real_lanes().over(x, self.b.constant(x.type, 0))
        self.strip.store(tensor.at(*self.at), x, self._step(tensor))

    def _step(self, tensor: Tensor) -> int:
        """The distance from one lane's output to the next."""
        return 1 if self.along == TAPS else tensor.view.strides[self.along]

    def _real_lanes(self) -> Strip:
        """The lanes before the ragged end of a channel block."""
        b, strip = self.b, self.strip
        if self.plane.channels_left is None:
            return strip
        left = self.plane.channels_left - self.at[CHANNELS]
        if self.along == CHANNELS:
            return replace(strip, length=b.min(b.max(left, 0), strip.length))
        return replace(strip, length=b.select(left > 0, strip.length, 0))
