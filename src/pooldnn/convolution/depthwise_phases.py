"""Depthwise deconvolution: each phase is a small convolution, with vectors along the channels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from pooldnn.codegen.program import KernelBuilder
from pooldnn.codegen.values import I32, Type, Value
from pooldnn.convolution.geometry import Split, Sweep, Taps, each_tap
from pooldnn.convolution.plan import Plan
from pooldnn.convolution.staging import Channels, Patch, Sums, staging_cycles
from pooldnn.core.dtypes import Array
from pooldnn.core.lazy import cached_property
from pooldnn.core.window import round_up

_TILE = 8  # positions along a row
_ITEM_CHANNELS = 32
_ITEM_OUTPUTS = 192  # pixels


@dataclass(frozen=True)
class DepthwisePhases(Plan):
    """An item is some rows and columns of positions, for some channels. 8-bit sums are f32."""

    @cached_property
    def _splits(self) -> tuple[Split, Split, Split]:
        """Of the rows, the columns and the channels."""
        down, right = self.layer.sweep(1), self.layer.sweep(2)
        most = _ITEM_OUTPUTS // down.phases // right.phases
        columns = Split.evenly(right.positions, most // 2, _TILE)
        channels = Split.evenly(self.layer.groups, _ITEM_CHANNELS, self.layer.lanes)
        return Split.evenly(down.positions, most // columns.size), columns, channels

    @cached_property
    def _sweeps(self) -> tuple[Sweep, ...]:
        rows, columns, _ = self._splits
        return self.layer.sweeps(rows.size, round_up(columns.size, _TILE))

    @property
    def _pitch(self) -> int:
        return round_up(self._splits[2].size, self.layer.lanes)

    @cached_property
    def _patch(self) -> Patch:
        return Patch(tuple(sweep.band for sweep in self._sweeps), self._pitch, self.layer.real)

    @cached_property
    def _sums(self) -> Sums:
        rows, columns = (sweep.count * sweep.phases for sweep in self._sweeps[1:])
        return Sums(rows, columns, self._pitch, self._sum)

    @property
    def _sum(self) -> Type:
        return I32 if self.layer.is_integer else self.layer.real

    @property
    def cycles(self) -> float:
        """An estimate for one image, in the units of `Direct.cycles`."""
        layer = self.layer
        used_lanes = layer.groups / round_up(layer.groups, layer.lanes)
        return (layer.products / layer.lanes + staging_cycles(layer)) / used_lanes

    @property
    def grid(self) -> tuple[int, ...]:
        return self._sweeps[0].positions, *(split.count for split in self._splits)

    @property
    def scratch_bytes(self) -> int:
        return self._patch.nbytes + self._sums.nbytes

    def pack(self, filters: Array) -> Array:
        return filters.reshape(len(filters), -1).T.astype(self.layer.stage.real.numpy)

    def emit(self, b: KernelBuilder) -> None:
        layer, sweeps, (rows, columns, slices) = self.layer, self._sweeps, self._splits
        sums, (_, row, pixel) = b.scratch.at(self._patch.nbytes), self._patch.strides
        for image, (plane, band, strip, piece), _ in self.each_item(b):
            channels = Channels(piece * slices.size, slices.extent(b, piece), slices.last)
            corner = list(zip(sweeps, (plane, band * rows.size, strip * columns.size), strict=True))
            self._patch.gather(image, b.scratch, [s.origin(at) for s, at in corner], channels)
            top, left = (at * sweep.phases for sweep, at in corner[1:])
            for d, depth_taps in sweeps[0].each_output(b, plane):
                with b.loop(0, sweeps[1].phases) as down, b.loop(0, sweeps[2].phases) as right:
                    taps = depth_taps, sweeps[1].taps(b, down), sweeps[2].taps(b, right)
                    with (
                        b.loop(0, rows.extent(b, band)) as h,
                        b.loop(0, columns.extent(b, strip), _TILE) as w,
                        b.loop(0, channels.number, layer.lanes) as c,
                    ):
                        inputs = b.scratch.at(h * row + w * pixel + c, layer.real)
                        weights = image.filters.at(channels.first + c, layer.real)
                        output = h * sweeps[1].phases + down, w * sweeps[2].phases + right
                        self._tile(b, inputs, weights, taps, self._sums.at(sums, *output, c))
                self._sums.scatter(image, sums, (d, top, left), channels)

    def _tile(
        self, b: KernelBuilder, inputs: Value, weights: Value, taps: Sequence[Taps], to: Value
    ) -> None:
        layer, real, kind = self.layer, self.layer.real, self.layer.real.vector(self.layer.lanes)
        totals = [b.var(0, kind) for _ in range(_TILE)]
        tap_strides = [math.prod(layer.kernel[axis + 1 :]) * layer.groups for axis in range(3)]
        with each_tap(b, taps, self._patch.strides, tap_strides) as (element, tap):
            x, w = inputs.at(element, real), b.load(weights.at(tap, real), kind)
            for i, total in enumerate(totals):
                total.value = b.fma(b.load(x.at(i * self._pitch, real), kind), w, total.value)
        for i, total in enumerate(totals):
            b.store(self._sums.at(to, 0, i * self._sweeps[2].phases), total.value.to(self._sum))
