"""Depthwise deconvolution: each phase is a small convolution, with vectors along the channels.

One channel, with the inputs 1 2 3, the taps 1 10 100 and a stride of 2. No zero is multiplied:

    output                      0    1    2    3    4    5    6
    phase 0, taps 1 and 100     1       102       203       300
    phase 1, tap 10                 10        20        30
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from pooldnn.codegen.values import I32, Type, Value
from pooldnn.convolution.image import Image
from pooldnn.convolution.plan import ConvolutionPlan
from pooldnn.convolution.problem import Problem
from pooldnn.convolution.staging import Channels, Patch, StagedSums, staging_cycles
from pooldnn.convolution.windows import Taps, Windows, each_tap
from pooldnn.core.dtypes import Array
from pooldnn.core.window import round_up
from pooldnn.kernel.plan import KernelBuilder, Refusal
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.split import Split

_TILE = 8  # positions along a row
_ITEM_CHANNELS = 32
_ITEM_OUTPUTS = 192  # pixels


@dataclass(frozen=True)
class Phases(ConvolutionPlan):
    """An item is some rows and columns of positions, for some channels. 8-bit sums are f32."""

    name = "phases"

    windows: tuple[Windows, ...]  # of one item
    channels: Split

    @classmethod
    def variants(cls, problem: Problem) -> list[Phases] | Refusal:
        if not problem.transposed or problem.outputs > 1:
            return "It takes only deconvolutions with one output a group."
        down, right = problem.windows(1), problem.windows(2)
        most = _ITEM_OUTPUTS // down.phases // right.phases
        columns = round_up(Split.evenly(right.positions, most // 2, _TILE).size, _TILE)
        rows = Split.evenly(down.positions, most // columns).size
        sized, (deep, down, right) = problem.at_any_size(), problem.plane_windows(rows, columns)
        deep, down = deep.at_any_size(sized.axes[0]), down.at_any_size(sized.axes[1])
        right = replace(right, axis=sized.axes[2], count=RunTime(columns))
        channels = Split.evenly(problem.groups, _ITEM_CHANNELS, problem.lanes)
        return [cls(sized, (deep, down, right), channels)]

    @property
    def _splits(self) -> tuple[Split, ...]:
        """How items share the rows, the columns and the channels."""
        return *(Split(along.positions, along.count) for along in self.windows[1:]), self.channels

    @property
    def _pitch(self) -> int:
        return round_up(self.channels.size, self.problem.lanes)

    @property
    def _patch(self) -> Patch:
        return Patch(tuple(along.band for along in self.windows), self._pitch, self.problem.real)

    @property
    def _sums(self) -> StagedSums:
        rows, columns = (along.count * along.phases for along in self.windows[1:])
        return StagedSums(rows, columns, self._pitch, self._sum)

    @property
    def _sum(self) -> Type:
        return I32 if self.problem.is_integer else self.problem.real

    @property
    def cycles(self) -> float:
        problem = self.problem
        used_lanes = problem.groups / round_up(problem.groups, problem.lanes)
        return (problem.products / problem.lanes + staging_cycles(problem)) / used_lanes

    @property
    def grid(self) -> tuple[int, ...]:
        return self.windows[0].positions, *(split.count for split in self._splits)

    @property
    def scratch_bytes(self) -> int:
        return self._patch.nbytes + self._sums.nbytes

    @property
    def packing(self) -> Hashable:
        return ()

    def pack(self, filters: Array) -> list[Array]:
        return [filters.reshape(len(filters), -1).T.astype(self.problem.sums.numpy)]

    def emit(self, b: KernelBuilder) -> None:
        problem, windows, (rows, columns, slices) = self.problem, self.windows, self._splits
        sums, (_, row, pixel) = b.scratch.at(self._patch.nbytes), self._patch.strides
        with self.work_items(b) as item:
            image, (plane, band, strip, piece) = Image(b, problem, item), item.coordinates
            channels = Channels(piece * slices.size, slices.length(b, piece), slices.last)
            firsts = plane, band * rows.size, strip * columns.size
            corner = list(zip(windows, firsts, strict=True))
            self._patch.gather(image, b.scratch, [s.origin(at) for s, at in corner], channels)
            top, left = (at * along.phases for along, at in corner[1:])
            for d, depth_taps in windows[0].each_output(b, plane):
                with b.loop(0, windows[1].phases) as down, b.loop(0, windows[2].phases) as right:
                    taps = depth_taps, windows[1].taps(b, down), windows[2].taps(b, right)
                    with (
                        b.loop(0, rows.length(b, band)) as h,
                        b.loop(0, columns.length(b, strip), _TILE) as w,
                        b.loop(0, channels.number, problem.lanes) as c,
                    ):
                        inputs = b.scratch.at(h * row + w * pixel + c, problem.real)
                        weights = image.filters.at(channels.first + c, problem.real)
                        output = h * windows[1].phases + down, w * windows[2].phases + right
                        self._tile(b, inputs, weights, taps, self._sums.at(sums, *output, c))
                self._sums.scatter(image, sums, (d, top, left), channels)

    def _tile(
        self, b: KernelBuilder, inputs: Value, weights: Value, taps: Sequence[Taps], to: Value
    ) -> None:
        problem, real = self.problem, self.problem.real
        kind = real.vector(problem.lanes)
        totals = [b.var(0, kind) for _ in range(_TILE)]
        tap_strides = [math.prod(problem.kernel[axis + 1 :]) * problem.groups for axis in range(3)]
        with each_tap(b, taps, self._patch.strides, tap_strides) as (element, tap):
            x, w = inputs.at(element, real), b.load(weights.at(tap, real), kind)
            for i, total in enumerate(totals):
                total.value = b.fma(b.load(x.at(i * self._pitch, real), kind), w, total.value)
        for i, total in enumerate(totals):
            b.store(self._sums.at(to, 0, i * self.windows[2].phases), total.value.to(self._sum))
