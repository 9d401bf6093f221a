"""Which inputs and taps a run of windows meets, along one axis."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from pooldnn.codegen.builder import Builder
from pooldnn.codegen.loops import steps_within
from pooldnn.codegen.values import Int
from pooldnn.core.window import Axis, Position, ceil_div
from pooldnn.kernel.sizes import RunTime


@dataclass(frozen=True)
class Band:
    """One axis of a patch. Element j of run r is input `origin + r * gap + j * step`."""

    length: int
    step: int = 1
    runs: int = 1
    gap: int = 0
    is_dealt: bool = False  # each run is whole vectors, of one remainder of the step

    @property
    def total(self) -> int:
        return self.runs * self.length

    def at_any_length(self) -> Band:
        return replace(self, length=RunTime(self.length)) if self.length > 1 else self


class Taps(NamedTuple):
    """The kernel's taps `first + j * step` meet a band's elements `offset + j * spacing`."""

    number: Int
    first: Int
    step: int
    offset: Int
    spacing: Int

    def within(self, first: Int, stop: Int) -> Taps:
        start, offset = self.first + first * self.step, self.offset + first * self.spacing
        return Taps(stop - first, start, self.step, offset, self.spacing)


@contextmanager
def each_tap(
    b: Builder, taps: Sequence[Taps], band_strides: Sequence[int], kernel_strides: Sequence[int]
) -> Iterator[tuple[Int, Int]]:
    """Loop over the taps of every axis, giving their offsets in the patch and in the kernel."""
    element: Int = 0
    tap: Int = 0
    with ExitStack() as loops:
        for each, band, kernel in zip(taps, band_strides, kernel_strides, strict=True):
            j = loops.enter_context(b.loop(0, each.number))
            element += (each.offset + j * each.spacing) * band
            tap += (each.first + j * each.step) * kernel
        yield element, tap


def consecutive(
    b: Builder, first: Int, number: int, total: Int, columns: Int | None
) -> list[tuple[Int, Int]]:
    """The row and column of `number` places in a grid, from `first` on, across the ends of rows.

    Those past `total` repeat the last. Without `columns` there is one row.
    """
    if columns is None:
        return [(0, b.min(first + i, total - 1)) for i in range(number)]
    places = [(first // columns, first % columns)]
    for i in range(1, number):
        h, w = places[-1]
        w = w + b.select(b.compare("lt", first + i, total), 1, 0)
        wraps = w.eq(columns)
        places.append((h + b.select(wraps, 1, 0), b.select(wraps, 0, w)))
    return places


@dataclass(frozen=True)
class Windows:
    """`count` positions of a convolution along one axis. A position is one output."""

    axis: Axis
    count: int
    is_sparse: bool  # stride or dilation leaves most of their span unread

    @classmethod
    def of(cls, axis: Axis, count: int) -> Windows:
        span = axis.reach(count)
        return cls(axis, count, span > axis.kernel * count)

    def at_any_size(self, axis: Axis) -> Windows:
        """The windows on the same axis of `Problem.at_any_size`."""
        return replace(self, axis=axis, count=RunTime(self.count) if self.positions > 1 else 1)

    @property
    def phases(self) -> int:
        """The outputs of one position."""
        return 1

    @property
    def positions(self) -> int:
        return ceil_div(self.outputs, self.phases)

    @property
    def outputs(self) -> int:
        return self.axis.out

    def each_output(self, b: Builder, position: Int) -> Iterator[tuple[Int, Taps]]:
        """Emit the body for each output of a position, with the taps that land on it."""
        first = position * self.phases
        is_whole = self.phases == 1 or self.outputs % self.phases == 0
        with b.loop(0, self.phases if is_whole else b.min(self.phases, self.outputs - first)) as j:
            yield first + j, self.taps(b, j)

    def each_phase(self, b: Builder, first: Int) -> Iterator[tuple[Int, Int, Taps]]:
        """Emit the body for each phase, with how many of the positions from `first` have it."""
        with b.loop(0, self.phases) as phase:
            positions = (self.outputs + (self.phases - 1) - phase) // self.phases
            is_single = self.count == 1 and self.phases == 1
            count = 1 if is_single else b.min(self.count, positions - first)
            yield phase, count, self.taps(b, phase)

    @property
    def is_pointwise(self) -> bool:
        """Whether a position reads one input, which is never padding."""
        axis = self.axis
        return axis.kernel == 1 and not axis.before and axis.start(axis.out - 1) < axis.size

    @property
    def band(self) -> Band:
        """The whole span, or a run for each tap."""
        axis = self.axis
        if self.is_sparse:
            return Band(self.count, axis.stride, axis.kernel, axis.dilation)
        return Band(axis.reach(self.count))

    @property
    def advance(self) -> int:
        """The elements of the band from one position to the next."""
        return self.axis.stride // self.band.step

    def origin(self, position: Position) -> Position:
        return position * self.axis.stride - self.axis.before

    def taps(self, b: Builder, phase: Int) -> Taps:
        spacing = self.count if self.band.gap else self.axis.dilation
        return Taps(self.axis.kernel, 0, 1, 0, spacing)

    @property
    def real_share(self) -> float:
        """At most this share of a position's taps meets src."""
        return min(1, ceil_div(self.axis.size, self.axis.dilation) / self.axis.kernel)

    def real_taps(self, b: Builder, taps: Taps, lowest: Int, highest: Int) -> Taps:
        """The taps less those at either end that meet only padding, at all these positions."""
        axis, ends = self.axis, (highest, lowest)
        (first, _), (_, stop) = (
            steps_within(b, self.origin(end), axis.dilation, axis.kernel, axis.size) for end in ends
        )
        return taps.within(first, stop)


@dataclass(frozen=True)
class PhasedWindows(Windows):
    """The windows of a deconvolution, where position q has the outputs `q * stride + phase`.

    Each phase is a convolution of stride 1 with the taps that land on it.
    """

    @property
    def phases(self) -> int:
        return self.axis.stride

    @property
    def outputs(self) -> int:
        return self.axis.size

    @property
    def is_pointwise(self) -> bool:
        axis = self.axis
        return axis.extent <= axis.stride and not axis.before and self.positions <= axis.out

    @property
    def _lowest(self) -> int:
        """The first input that any phase of position 0 reads."""
        return ceil_div(self.axis.before - self.axis.extent + 1, self.axis.stride)

    @property
    def band(self) -> Band:
        return Band(self.count + ceil_div(self.axis.before, self.axis.stride) - self._lowest)

    @property
    def advance(self) -> int:
        return 1

    def origin(self, position: Position) -> Position:
        return position + self._lowest

    def taps(self, b: Builder, phase: Int) -> Taps:
        """The taps k of a phase, for which `k * dilation = phase + before` modulo the stride."""
        axis, shifted = self.axis, phase + self.axis.before
        common = math.gcd(axis.stride, axis.dilation)
        step, spacing = axis.stride // common, axis.dilation // common
        first = shifted // common * pow(spacing, -1, step) % step
        solvable = 1 - b.min(shifted % common, 1)
        number = (axis.kernel + step - 1 - first) // step * solvable
        offset = (shifted - first * axis.dilation - self._lowest * axis.stride) // axis.stride
        return Taps(number, first, step, offset, -spacing)

    @property
    def real_share(self) -> float:
        return min(1, self.axis.out / self.positions)

    def real_taps(self, b: Builder, taps: Taps, lowest: Int, highest: Int) -> Taps:
        """The taps that meet src. They walk back through it, so inputs count from its end."""
        step = self.axis.dilation // math.gcd(self.axis.stride, self.axis.dilation)
        size, ends = self.axis.out, (lowest, highest)
        (first, _), (_, stop) = (
            steps_within(b, size - 1 - self.origin(end) - taps.offset, step, taps.number, size)
            for end in ends
        )
        return taps.within(first, stop)
