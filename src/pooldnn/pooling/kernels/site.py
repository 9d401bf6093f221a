"""Which pixel and channel each lane of a vector stands for, and so where it is in any tensor."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pooldnn.codegen.conversions import storage
from pooldnn.codegen.isa import Isa
from pooldnn.codegen.values import I32, I64, Int, Operand, Type, Value
from pooldnn.codegen.vectors import VectorBuilder, ceil_power_of_two, floor_power_of_two
from pooldnn.core.window import ceil_div
from pooldnn.kernel.view import CHANNELS, WIDTH, Tensor, View
from pooldnn.pooling.kernels.problem import Plane, Problem

Lanes = Sequence[tuple[int, int] | None]  # (pixel, channel), or None for an unused lane

_FEW_CHANNELS = 4


@dataclass(frozen=True)
class Packing:
    """A row as a run of vectors, with `group` channels of each pixel in turn.

    With few channels a vector spans pixels. With many it lies within one, and a loop over the
    channels goes around the row's code.
    """

    lanes: int
    group: int

    @classmethod
    def of(cls, problem: Problem, isa: Isa, element_bytes: int, width: int) -> Packing:
        """The widest vectors that a row of `width` pixels has use for."""
        lanes, inner = isa.vector_bytes // element_bytes, problem.inner
        if inner < lanes and (inner <= _FEW_CHANNELS or inner == floor_power_of_two(inner)):
            return cls(min(lanes, ceil_power_of_two(width * inner)), inner)
        return cls.across_channels(min(lanes, inner))

    @classmethod
    def across_channels(cls, channels: int) -> Packing:
        return cls(floor_power_of_two(channels), floor_power_of_two(channels))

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


def offsets_of(layout: View, lanes: Lanes) -> list[int | None]:
    across, step = layout.strides[WIDTH], layout.strides[CHANNELS]
    return [lane and lane[0] * across + lane[1] * step for lane in lanes]


def per_lane(b: VectorBuilder, lanes: Lanes, number: Callable[[int], int]) -> Operand:
    """A number for each lane's pixel: one int if they all agree, or else an i32 vector."""
    numbers = {pixel: number(pixel) for pixel in {lane[0] for lane in lanes if lane}}
    some = max(numbers.values())
    if min(numbers.values()) == some:
        return some
    return b.constant(I32.vector(len(lanes)), [numbers[at[0]] if at else some for at in lanes])


@dataclass(frozen=True)
class Site:
    """One vector's place in a plane: `lanes` are relative to `position` and `channel`."""

    b: VectorBuilder
    plane: Plane
    position: tuple[Int, Int, Int]
    channel: Int
    lanes: Lanes

    def load(self, tensor: Tensor) -> Value:
        address, layout = tensor.at(self.channel, *self.position), tensor.view
        return self.b.load_lanes(address, storage(layout.dtype), offsets_of(layout, self.lanes))

    def load_operand(self, tensor: Tensor) -> Value:
        """An operand ends at C, so the lanes of a blocked tail read its last channel instead."""
        b, layout, left = self.b, tensor.view, self.plane.channels_left
        if left is None or not layout.strides[CHANNELS]:
            return self.load(tensor)
        kind = storage(layout.dtype).vector(len(self.lanes))
        loaded, channels = b.var(0, kind), self._column(1) + self.channel
        in_tail = left <= self.channel + max(lane[1] for lane in self.lanes if lane)
        with b.when(~in_tail):
            loaded.value = self.load(tensor)
        with b.when(in_tail):
            offsets = layout.offset((b.min(channels, left - 1), 0, 0, self._column(0)))
            assert isinstance(offsets, Value)
            loaded.value = b.gather(tensor.at(0, *self.position), kind.element, offsets)
        return loaded.value

    def store(self, tensor: Tensor, x: Value) -> None:
        b = self.b
        if (left := self.plane.channels_left) is not None:
            real = b.min(left - self.channel, I32.bounds[1]).to(I32)
            x = b.select(self._column(1, I32) < real, x, 0)
        offsets = offsets_of(tensor.view, self.lanes)
        b.store_lanes(tensor.at(self.channel, *self.position), x, offsets)

    def _column(self, which: int, kind: Type = I64) -> Value:
        """The lanes' pixels (0) or channels (1); an unused lane repeats a used one."""
        used = next(filter(None, self.lanes))
        numbers = [(lane or used)[which] for lane in self.lanes]
        return self.b.constant(kind.vector(len(numbers)), numbers)
