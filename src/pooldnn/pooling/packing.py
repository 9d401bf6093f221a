"""Which pixel and channel each lane of a vector stands for, and so where it is in any tensor."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from pooldnn.codegen.conversions import from_float, to_float
from pooldnn.codegen.values import I32, I64, Int, Type, Value
from pooldnn.codegen.vectors import (
    WIDEST_SPAN,
    VectorBuilder,
    ceil_power_of_two,
    floor_power_of_two,
)
from pooldnn.core.window import Axis, ceil_div
from pooldnn.kernel.view import CHANNELS, WIDTH, Place, Tensor, View
from pooldnn.pooling.problem import Plane, Problem
from pooldnn.pooling.windows import Span

Lanes = Sequence[tuple[int, int] | None]  # (pixel, channel), or None for an unused lane

_FEW_CHANNELS = 4
_SCATTERED_LANES, _SHUFFLED_LANES = 8, 32


@dataclass(frozen=True)
class LanePacking:
    """A row as a run of vectors, with `group` channels of each pixel in turn.

    With few channels a vector spans pixels. With many it lies within one, and a loop over the
    channels goes around the row's code.
    """

    lanes: int
    group: int

    @classmethod
    def of(cls, problem: Problem, element_bytes: int, width: int) -> LanePacking:
        """The widest vectors that a row of `width` pixels has use for."""
        lanes, channels = _most_lanes(problem, element_bytes), problem.channels
        if channels == 3:  # wider shuffles of bytes take LLVM several times as long, for no gain
            lanes = min(lanes, _SHUFFLED_LANES)
        if channels < lanes and (channels <= _FEW_CHANNELS or channels.bit_count() == 1):
            return cls(ceil_power_of_two(min(lanes, width * channels)), channels)
        return cls.within_a_pixel(problem, element_bytes)

    @classmethod
    def within_a_pixel(cls, problem: Problem, element_bytes: int) -> LanePacking:
        lanes = floor_power_of_two(min(_most_lanes(problem, element_bytes), problem.channels))
        return cls(lanes, lanes)

    def and_narrower(self) -> Iterator[LanePacking]:
        """This packing and ever narrower ones: a long row needs room for a few vectors."""
        lanes = self.lanes
        while lanes > self.group:
            yield LanePacking(lanes, self.group)
            lanes //= 2
        yield LanePacking(lanes, lanes)

    @property
    def shape(self) -> Type:
        return I32.vector(self.lanes)

    @property
    def spans_pixels(self) -> bool:
        return self.group < self.lanes

    @property
    def period(self) -> int:
        """The fewest pixels that fill whole vectors."""
        return math.lcm(self.group, self.lanes) // self.group

    def vectors(self, pixels: range) -> range:
        """The numbers of the vectors that hold these pixels."""
        if not pixels:
            return range(0)
        first, stop = pixels.start * self.group, pixels.stop * self.group
        return range(first // self.lanes, ceil_div(stop, self.lanes))

    def lanes_of(self, vector: int, pixels: range | None = None) -> Lanes:
        """Lanes outside `pixels` are unused."""
        first = vector * self.lanes
        pairs = [divmod(element, self.group) for element in range(first, first + self.lanes)]
        return [pair if pixels is None or pair[0] in pixels else None for pair in pairs]


def is_scattered(problem: Problem) -> bool:
    """Whether src's lanes lie so far apart that they are loaded one by one."""
    step, across = (abs(problem.src.strides[axis]) for axis in (CHANNELS, WIDTH))
    spans_pixels = problem.channels <= _FEW_CHANNELS
    return step > WIDEST_SPAN or (spans_pixels and across > WIDEST_SPAN * problem.channels)


def _most_lanes(problem: Problem, element_bytes: int) -> int:
    """Scattered lanes gain nothing from a wide vector, and are slow to compile."""
    lanes = problem.isa.vector_bytes // element_bytes
    return min(lanes, _SCATTERED_LANES) if is_scattered(problem) else lanes


def offsets_of(view: View, lanes: Lanes) -> list[int | None]:
    across, step = view.strides[WIDTH], view.strides[CHANNELS]
    return [lane and lane[0] * across + lane[1] * step for lane in lanes]


def per_lane(b: VectorBuilder, lanes: Lanes, number: Callable[[int], int]) -> Int:
    """A number for each lane's pixel: one int if they all agree, or else an i32 vector."""
    numbers = {pixel: number(pixel) for pixel in {lane[0] for lane in lanes if lane}}
    some = max(numbers.values())
    if min(numbers.values()) == some:
        return some
    return b.constant(I32.vector(len(lanes)), [numbers[at[0]] if at else some for at in lanes])


def span_per_lane(b: VectorBuilder, axis: Axis, lanes: Lanes) -> Span:
    """The counts of taps, for lanes whose pixels are outputs."""
    return Span(
        per_lane(b, lanes, lambda o: axis.real_taps(o)), per_lane(b, lanes, axis.padded_taps)
    )


@dataclass(frozen=True)
class VectorPlace:
    """Where one vector lies in each tensor of a plane. `lanes` count from `at`."""

    plane: Plane
    at: Place
    lanes: Lanes

    def load(self, tensor: Tensor) -> Value:
        offsets = offsets_of(tensor.view, self.lanes)
        return self.plane.b.load_lanes(tensor.at(*self.at), tensor.view.element, offsets)

    def load_float(self, tensor: Tensor, real: Type) -> Value:
        return to_float(self.plane.b, self.load(tensor), tensor.view.dtype, real)

    def load_operand(self, tensor: Tensor) -> Value:
        """An operand ends at C, so the lanes past it in a block read its last channel instead."""
        b, view, left, (channel, *pixel) = (
            self.plane.b,
            tensor.view,
            self.plane.channels_left,
            self.at,
        )
        if left is None or not view.strides[CHANNELS]:
            return self.load(tensor)
        loaded, channels = b.var(0, view.element.vector(len(self.lanes))), self._column(1) + channel
        is_ragged = left <= channel + max(lane[1] for lane in self.lanes if lane)
        with b.when(~is_ragged):
            loaded.value = self.load(tensor)
        with b.when(is_ragged):
            offsets = view.offset((b.min(channels, left - 1), 0, 0, self._column(0)))
            loaded.value = b.gather(tensor.at(0, *pixel), view.element, b.value(offsets, I64))
        return loaded.value

    def store(self, tensor: Tensor, x: Value) -> None:
        b = self.plane.b
        if (left := self.plane.channels_left) is not None:
            real = b.min(left - self.at[CHANNELS], I32.bounds[1]).to(I32)
            x = b.select(self._column(1, I32) < real, x, 0)
        address, streams = tensor.at(*self.at), self.plane.streams
        offsets = offsets_of(tensor.view, self.lanes)
        if streams is None or tensor.view.name == "workspace":
            b.store_lanes(address, x, offsets)
            return
        address = address.at(offsets[0] or 0, x.type.element)
        with b.when(streams, rarely=True):
            b.store_past_caches(address, x)
        with b.when(~streams):
            b.store(address, x)

    def store_float(self, tensor: Tensor, x: Value) -> None:
        self.store(tensor, from_float(self.plane.b, x, tensor.view.dtype))

    def _column(self, which: int, kind: Type = I64) -> Value:
        """The lanes' pixels (0) or channels (1); an unused lane repeats a used one."""
        used = next(filter(None, self.lanes))
        numbers = [(lane or used)[which] for lane in self.lanes]
        return self.plane.b.constant(kind.vector(len(numbers)), numbers)
