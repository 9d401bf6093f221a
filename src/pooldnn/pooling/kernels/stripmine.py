"""Any forward problem on scalable vectors, whose unknown length rules out shuffles.

Lanes run along one axis, by unit or strided loads: the channels, the outputs of a spatial axis
(masked where a tap is padding), or the taps of a long window's rows.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

from pooldnn.codegen.conversions import storage
from pooldnn.codegen.isa import Isa
from pooldnn.codegen.strips import Strip, across_lanes, shape_for, strips
from pooldnn.codegen.values import I16, I32, I64, U64, Int, Type, Value
from pooldnn.core.window import Axis
from pooldnn.kernel.plan import KernelBuilder, Plan, Refusal
from pooldnn.kernel.split import Split
from pooldnn.kernel.view import WIDTH, Tensor, View
from pooldnn.pooling.kernels import output
from pooldnn.pooling.kernels.geometry import Span, clip
from pooldnn.pooling.kernels.problem import (
    Plane,
    Problem,
    most_taps,
)
from pooldnn.pooling.kernels.reduction import State, reduction_for

_ENOUGH_LANES = 8  # with fewer, the scalar work around a vector outweighs it
_ROOMY_PIXEL = 32  # channels that fill a register group without help from the next pixel
_LONG_WINDOW = 64  # taps in a row that repay a reduction across lanes
_UNROLLED_TAPS = 32
_TAPS_A_STEP = 4  # of a loop too long to unroll
_ITEM_LANES = 512


class Along(IntEnum):
    """What lanes run along. The first four are the coordinates of an output in its plane."""

    DEPTH = 0
    HEIGHT = 1
    WIDTH = 2
    CHANNELS = 3
    WINDOW = 4


def _choose(problem: Problem) -> tuple[Problem, Along]:
    """Choose the lanes' axis, which may take another view of the problem."""
    problem = _with_pixels_joined(problem)
    is_planar = problem.inner == 1
    lanes = {Along.CHANNELS: problem.planes[1] if is_planar else problem.inner}
    lanes |= {Along(i): axis.out for i, axis in enumerate(problem.axes) if _can_mask(axis)}
    row_taps = 0 if problem.has_workspace else most_taps(problem.axes[2])
    if problem.inner >= _ENOUGH_LANES:
        along = Along.CHANNELS
    elif row_taps >= _LONG_WINDOW and problem.axes[2].stride >= _ENOUGH_LANES:
        along = Along.WINDOW
    elif lanes.get(Along.WIDTH, 0) >= _ENOUGH_LANES:
        along = Along.WIDTH
    elif row_taps >= min(_LONG_WINDOW, 2 * max(lanes.values())):
        along = Along.WINDOW
    else:
        along = max(lanes, key=lanes.__getitem__)
    if along == Along.CHANNELS and is_planar:
        problem = _with_planes_as_channels(problem)
    return problem, along


def _can_mask(axis: Axis) -> bool:
    """Lanes along an axis step evenly and visit every tap, so few taps may be padding."""
    return not axis.adaptive and axis.kernel <= 4 * most_taps(axis)


def _with_pixels_joined(problem: Problem) -> Problem:
    """At stride 1, a row of small pixels is a longer row of one channel, with a dilated window."""
    (*outer, axis), n, layouts = problem.axes, problem.inner, problem.views
    is_even = all(view.strides[3] == n * view.strides[0] for view in layouts)
    slides = axis.stride == 1 and axis.out > 1 and _can_mask(axis)
    if not (1 < n < _ROOMY_PIXEL and is_even and slides) or problem.ragged_channels:
        return problem
    scaled = ("size", "out", "dilation", "before", "after")
    axis = replace(axis, **{name: n * getattr(axis, name) for name in scaled})
    views = tuple(replace(v, strides=(0, *v.strides[1:3], v.strides[0])) for v in layouts)
    extents = *problem.extents[:2], n * problem.extents[2]
    return replace(problem, views=views, axes=(*outer, axis), extents=extents, inner=1)


def _with_planes_as_channels(problem: Problem) -> Problem:
    """An image's planes as one plane, whose channels lie far apart."""
    batch, groups = problem.planes
    if groups <= 1:
        return problem
    views = (replace(v, strides=(int(v.plane_strides[1]), *v.strides[1:])) for v in problem.views)
    return replace(problem, views=tuple(views), inner=int(groups), planes=(batch, 1))


@dataclass(frozen=True)
class Stripmine(Plan):
    name = "stripmine"

    problem: Problem
    along: Along

    @classmethod
    def of(cls, problem: Problem) -> Stripmine | Refusal:
        if problem.backward:
            return "It runs forward only."
        if not problem.isa.scalable:
            return "It needs scalable vectors."
        return cls(*_choose(problem))

    @property
    def extents(self) -> list[int]:
        return [*(axis.out for axis in self.problem.axes), self.problem.inner]

    @property
    def bands(self) -> Split:
        """How work items share the lanes' axis."""
        return Split(self.extents[self.along], _ITEM_LANES, long_last=True)

    @property
    def cycles(self) -> float:
        return self.problem.memory_cycles * (1)

    @property
    def grid(self) -> list[int]:
        return [self.bands.count if i == self.along else n for i, n in enumerate(self.extents)]

    def shape(self, isa: Isa) -> Type:
        problem = self.problem
        converts = (
            not problem.alg.is_extremum
            or problem.stage.post_ops
            or problem.stage.arithmetic == "fixed_point"
        )
        # Lane numbers take two bytes, and the output stage works in four.
        sizes = reduction_for(problem).element_bytes, problem.dst.dtype.size, 4 if converts else 2
        in_window = self.along == Along.WINDOW
        count = most_taps(problem.axes[2]) if in_window else self.extents[self.along]
        return shape_for(isa, max(sizes), count)

    def emit(self, b: KernelBuilder) -> None:
        """Windows that nothing clips get code of their own, where taps can be unrolled."""
        with self.work_items(b) as work:
            plane, item = Plane.of(self.problem, work), work.coordinates
            whole, inside = [], None
            for index, axis in enumerate(self.problem.axes):
                interior = axis.interior
                if index != self.along and axis.is_clipped and interior:
                    whole.append(index)
                    test = b.value(item[index] - interior.start, I64).view(U64) < len(interior)
                    inside = test if inside is None else inside & test
            if inside is None:
                self._emit_item(b, plane, item, ())
                return
            with b.when(inside):
                self._emit_item(b, plane, item, whole)
            with b.when(~inside):
                self._emit_item(b, plane, item, ())

    def _emit_item(
        self, b: KernelBuilder, plane: Plane, item: Sequence[Int], whole: Sequence[int]
    ) -> None:
        spans = {
            index: Span(axis.start(item[index]), 0, axis.kernel, axis.kernel)
            if index in whole
            else clip(b, axis, item[index])
            for index, axis in enumerate(self.problem.axes)
            if index != self.along
        }
        shape = self.shape(b.isa)
        if self.along == Along.WINDOW:
            _Outputs(b, self, plane, item, spans, Strip(b, shape, 1)).emit()
            return
        for first, strip in strips(b, shape, *self.bands.bounds(b, item[self.along])):
            at = [first if index == self.along else n for index, n in enumerate(item)]
            _Outputs(b, self, plane, at, spans, strip).emit()


class _Outputs:
    """One vector of outputs, from `at` on. `spans` has every spatial axis but the lanes' own."""

    def __init__(
        self, b: KernelBuilder, plan: Stripmine, plane: Plane, at: Sequence[Int],
        spans: dict[int, Span], strip: Strip,
    ) -> None:  # fmt: skip
        self.b, self.plane, self.at, self.spans, self.strip = b, plane, at, spans, strip
        self.axes, self.along = plan.problem.axes, plan.along
        self.reduction = reduction_for(plan.problem)
        self.identity = self.reduction.identity(b, strip.shape)
        self.element = storage(plan.problem.src.dtype)

    def emit(self) -> None:
        b, spans = self.b, self.spans
        corner = [
            spans[index].first if index in spans else axis.start(self.at[index])
            for index, axis in enumerate(self.axes)
        ]
        address = self.plane.src.at(self.at[Along.CHANNELS], *corner)
        if self.along == Along.WINDOW:
            state, last = self._reduce_along_window(address), spans[2]
        elif self.along == Along.CHANNELS:
            state, last = self._reduce(address, 0, [0, 1, 2], None), spans[2]
        else:
            outputs = self._output_numbers()
            state = self._reduce_masked(address, outputs)
            last = clip(b, self.axes[self.along], outputs)
        first, second, *_ = spans.values()
        counts = output.Counts(first, second, last.real, last.padded)
        output.write(b, self.reduction, state, self, counts)

    # Reducing

    def _output_numbers(self) -> Value:
        """Each lane's output on its axis, in the narrowest type that holds the axis' geometry."""
        axis = self.axes[self.along]
        reach = axis.before + axis.size + axis.after + axis.extent + axis.stride + axis.dilation
        kind = next(kind for kind in (I16, I32, I64) if reach <= kind.bounds[1])
        return self.strip.lane_numbers(kind) + self.b.value(self.at[self.along], kind).to(kind)

    def _reduce_masked(self, address: Value, outputs: Value) -> State:
        """The lanes' axis goes outermost, so that a mask serves all the taps that share it."""
        b, axis, kind = self.b, self.axes[self.along], outputs.type.element
        first, last = axis.taps(0), axis.taps(axis.out - 1)
        unsigned = Type("u", kind.bits)

        def slab(tap: Int) -> State:
            moved = self._moved(address, 0, self.along, tap)
            if not axis.is_clipped or (isinstance(tap, int) and tap in first and tap in last):
                return self._reduce(*moved, list(self.spans), None)
            shift = tap * axis.dilation - axis.before
            position = outputs * axis.stride + b.value(shift, kind).to(kind)
            mask = position.view(unsigned) < axis.size
            parts = zip(self._reduce(*moved, list(self.spans), mask), self.identity, strict=True)
            return tuple(b.select(mask, *pair) for pair in parts)

        return self._over_taps(axis.kernel, self._taps_within(list(self.spans)), slab)

    def _reduce(self, address: Value, offset: Int, axes: list[int], mask: Value | None) -> State:
        """The real taps of `axes`. `offset` is where `address` lies in the window."""
        if not axes:
            step = self._step(self.plane.src.view)
            step *= 1 if self.along == Along.CHANNELS else self.axes[self.along].stride
            (state,) = self.reduction.lift(
                self.b, [self.strip.load(address, self.element, step, mask)]
            )
            return self.reduction.at_offset(self.b, state, offset)
        index, *inner = axes

        def slab(tap: Int) -> State:
            return self._reduce(*self._moved(address, offset, index, tap), inner, mask)

        return self._over_taps(self.spans[index].real, self._taps_within(inner), slab)

    def _moved(self, address: Value, offset: Int, index: int, tap: Int) -> tuple[Value, Int]:
        """The address and window offset of an axis' `tap`, counted from its first real one."""
        step = self.axes[index].dilation * self.plane.src.view.strides[1 + index]
        skipped = self.spans[index].first_tap if index in self.spans else 0
        weight = math.prod(axis.kernel for axis in self.axes[index + 1 :])
        return address.at(tap * step, self.element), offset + (skipped + tap) * weight

    def _taps_within(self, axes: list[int]) -> int:
        return math.prod(most_taps(self.axes[index]) for index in axes)

    def _over_taps(self, count: Int, taps_each: int, slab: Callable[[Int], State]) -> State:
        """Combine `count` slabs, one after another: a tree would need more register groups."""
        b = self.b

        def fold(state: State | None, first: Int, count: int) -> State:
            for tap in range(count):
                new = slab(first + tap)
                state = new if state is None else self.reduction.combine(b, state, new, False)
            return state or self.identity

        if isinstance(count, int) and (count == 1 or count * taps_each <= _UNROLLED_TAPS):
            return fold(None, 0, count)
        step, rest = 1, 0
        if isinstance(count, int) and taps_each == 1:
            step, rest = _TAPS_A_STEP, count % _TAPS_A_STEP
        totals = [b.var(part) for part in self.identity]
        with b.loop(0, count - rest, step) as tap:
            state = fold(tuple(total.value for total in totals), tap, step)
            for total, part in zip(totals, state, strict=True):
                total.value = part
        return fold(tuple(total.value for total in totals), count - rest, rest)

    def _reduce_along_window(self, address: Value) -> State:
        """Each lane keeps a total of its own, and they meet once, at the end."""
        b, reduction, (depth, height, across) = self.b, self.reduction, self.spans.values()
        step = self.axes[2].dilation * self.plane.src.view.strides[WIDTH]
        totals = [b.var(part) for part in self.identity]
        with b.loop(0, depth.real) as i, b.loop(0, height.real) as j:
            row, _ = self._moved(*self._moved(address, 0, 0, i), 1, j)
            for tap, strip in strips(b, self.strip.shape, 0, across.real):
                loaded = strip.load(row.at(tap * step, self.element), self.element, step)
                old = tuple(total.value for total in totals)
                new = reduction.combine(b, old, reduction.lift(b, [loaded])[0], False)
                for total, part in zip(totals, new, strict=True):
                    total.value = strip.over(part, total.value)
        alg = reduction.problem.alg
        operation = alg.value if alg.is_extremum else "add"
        return tuple(b.value(across_lanes(b, operation, t.value), t.value.type) for t in totals)

    # The place that `output.write` needs

    def _step(self, layout: View) -> int:
        """From one lane's output to the next."""
        return (*layout.strides[1:], layout.strides[0], 1)[self.along]

    def _real_lanes(self) -> Strip:
        """Those before the tail of a channel block."""
        b, strip = self.b, self.strip
        if self.plane.channels_left is None:
            return strip
        left = self.plane.channels_left - self.at[Along.CHANNELS]
        if self.along == Along.CHANNELS:
            return replace(strip, length=b.min(b.max(left, 0), strip.length))
        return replace(strip, length=b.select(left > 0, strip.length, 0))

    def _address(self, tensor: Tensor) -> Value:
        return tensor.at(self.at[Along.CHANNELS], *self.at[:3])

    def load_operand(self, tensor: Tensor) -> Value:
        element, step = storage(tensor.view.dtype), self._step(tensor.view)
        return self._real_lanes().load(self._address(tensor), element, step)

    def store(self, tensor: Tensor, x: Value) -> None:
        if self.plane.channels_left is not None:
            x = self._real_lanes().over(x, self.b.constant(x.type, 0))
        self.strip.store(self._address(tensor), x, self._step(tensor.view))
