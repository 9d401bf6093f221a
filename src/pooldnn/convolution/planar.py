"""Direct convolution with vectors along the row and broadcast weights, which transposes nothing.

Planar layers with few inputs or few outputs have too little arithmetic to repay a transposition.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pooldnn.codegen.builder import Var
from pooldnn.codegen.program import KernelBuilder
from pooldnn.codegen.values import Int, Value
from pooldnn.convolution.geometry import Split
from pooldnn.convolution.lanes import blocks, spaced, unrolled
from pooldnn.convolution.layer import CHANNELS, ROW, Layer, Place
from pooldnn.convolution.output import Image
from pooldnn.convolution.plan import Plan
from pooldnn.convolution.product import most_scalars, step_cycles
from pooldnn.convolution.staging import Channels, Patch
from pooldnn.core.dtypes import Array
from pooldnn.core.lazy import cached_property
from pooldnn.core.window import ceil_div

_PATCH_BYTES = 24 << 10  # every panel reads it again, from the first-level cache
_LARGEST_PATCH_BYTES = 256 << 10
_FEWEST_COLUMNS = 64  # shorter runs of src are slow to fetch
_MOST_COLUMNS = 512
_MOST_VECTORS = 8
_UNROLL = 4
_MOST_TAPS_UNROLLED = 11


@dataclass(frozen=True)
class Planar(Plan):
    """An item is `rows` by `columns` outputs of one plane, for all the channels of a group.

    A tile is `vectors` along a row, for a panel of `channels` outputs.
    """

    vectors: int
    channels: int

    @classmethod
    def choices(cls, layer: Layer) -> Iterator[Planar]:
        is_planar = not (layer.src.is_channels_last or layer.dst.is_channels_last)
        if is_planar and layer.finishes_in_registers and not layer.transposed:
            for vectors in range(1, _MOST_VECTORS + 1):
                if most := most_scalars(layer, vectors):
                    plan = cls(layer, vectors, Split.evenly(layer.outputs, most).size)
                    if plan.scratch_bytes <= _LARGEST_PATCH_BYTES:
                        yield plan

    @property
    def _width(self) -> int:
        return self.vectors * self.layer.lanes

    @property
    def _panels(self) -> Split:
        return Split(self.layer.outputs, self.channels)

    def _input_bytes(self, rows: int) -> int:
        """For one column of so many rows of outputs."""
        layer, (_, height, width) = self.layer, self.layer.axes
        lines = layer.sweep(0).band.total * ((rows - 1) * height.stride + height.extent)
        return lines * min(width.stride, width.extent) * layer.inputs * layer.real.size

    @cached_property
    def _columns(self) -> Split:
        most = min(max(_PATCH_BYTES // self._input_bytes(1), _FEWEST_COLUMNS), _MOST_COLUMNS)
        return Split.evenly(self.layer.axes[2].out, most, self._width)

    @cached_property
    def _rows(self) -> Split:
        """Enough that the rows which two items both read are at most half of the patch."""
        height, columns = self.layer.axes[1], self._columns.size
        fitting = _PATCH_BYTES // (self._input_bytes(2) - self._input_bytes(1)) // columns
        overlap = ceil_div(height.extent, height.stride) - 1
        return Split.evenly(height.out, max(fitting - overlap, 2 * overlap, 1))

    @cached_property
    def _patch(self) -> Patch:
        return Patch.of_planes(self.layer, self._rows.size, self._columns.size, self.layer.inputs)

    @cached_property
    def _reads_in_place(self) -> bool:
        layer = self.layer
        is_pointwise = all(layer.sweep(axis).is_pointwise for axis in range(3))
        return is_pointwise and layer.axes[2].stride == 1 and layer.is_readable(ROW, CHANNELS)

    @property
    def cycles(self) -> float:
        """An estimate for one image, in the units of `Direct.cycles`."""
        layer, (depth, height, width) = self.layer, self.layer.axes
        step = sum(
            tiles * step_cycles(self.channels, ceil_div(columns, layer.lanes))
            for columns, tiles in Split(width.out, self._width).extents
        )
        if self._patch.nbytes > 2 * _PATCH_BYTES:  # each panel waits for the second-level cache
            step += ceil_div(width.out, layer.lanes) * layer.isa.vector_bytes / 110 / width.kernel
        steps = (math.prod(layer.kernel) * layer.inputs + 2) * self._panels.count
        copies = self.items * self.scratch_bytes / layer.isa.vector_bytes * (1 + width.stride)
        return 1.03 * step * steps * depth.out * height.out * layer.groups + copies

    @property
    def grid(self) -> tuple[int, ...]:
        return self.layer.groups, self.layer.axes[0].out, self._rows.count, self._columns.count

    @property
    def scratch_bytes(self) -> int:
        return 0 if self._reads_in_place else self._patch.nbytes

    def pack(self, filters: Array) -> Array:
        """(groups, panels, inputs and taps, channels)."""
        groups, outputs = filters.shape[:2]
        missing = (0, 0), (0, self.channels - self._panels.last), (0, 0)
        padded = np.pad(filters.reshape(groups, outputs, -1), missing)
        return padded.reshape(groups, self._panels.count, self.channels, -1).swapaxes(2, 3)

    def emit(self, b: KernelBuilder) -> None:
        layer, real, panels, columns = self.layer, self.layer.real, self._panels, self._columns
        panel_size = self.channels * layer.inputs * math.prod(layer.kernel)
        depth, height, across = layer.axes
        row = height.stride * (
            layer.src.strides[2] if self._reads_in_place else self._patch.strides[1]
        )
        for image, (group, d, band, strip), _ in self.each_item(b):
            top, left = band * self._rows.size, strip * columns.size
            origin = depth.start(d), height.start(top), across.start(left)
            if self._reads_in_place:
                inputs = layer.src.at(image.src, (group * layer.inputs, *origin))
            else:
                inputs = b.scratch
                self._patch.gather(image, inputs, origin, Channels(group * layer.inputs, 1, 1))
            with b.loop(0, panels.count) as panel, b.loop(0, self._rows.extent(b, band)) as h:
                weights = image.filters.at((group * panels.count + panel) * panel_size, real)
                c, widths = (
                    group * layer.outputs + panel * panels.size,
                    (columns.size, columns.last),
                )
                for w, width in blocks(b, columns.extent(b, strip), self._width, widths):
                    totals = self._multiply(b, inputs.at(h * row + w, real), weights, width)
                    place = c, d, top + h, left + w
                    self._finish(image, totals, place, panels.extent(b, panel), width)

    def _multiply(
        self, b: KernelBuilder, inputs: Value, weights: Value, width: int
    ) -> list[list[Var]]:
        layer, patch, real = self.layer, self._patch, self.layer.real
        depth, height, across = layer.axes
        kind, starts = real.vector(layer.lanes), range(0, width, layer.lanes)
        totals = [[b.var(0, kind) for _ in starts] for _ in range(self.channels)]
        taps, spacing = math.prod(layer.kernel), layer.sweep(0).taps(b, 0).spacing

        def step(x: Value, w: Value) -> None:
            readable = width if self._reads_in_place else len(starts) * layer.lanes
            vectors = [
                b.load_lanes(x.at(start, real), real, spaced(readable - start, layer.lanes))
                for start in starts
            ]
            for channel, sums in enumerate(totals):
                weight = b.value(b.load(w.at(channel, real), real), kind)
                for total, vector in zip(sums, vectors, strict=True):
                    total.value = b.fma(vector, weight, total.value)

        plane = layer.src.strides[0] * real.size if self._reads_in_place else patch.plane_bytes
        together = max(1, _UNROLL // across.kernel)
        for c, count in blocks(b, layer.inputs, together, [layer.inputs]):
            with b.loop(0, depth.kernel) as kd, b.loop(0, height.kernel) as kh:
                line = kd * (spacing * patch.strides[0]) + kh * (height.dilation * patch.strides[1])
                x = inputs.at(c * plane).at(line, real)
                first = c * taps + (kd * height.kernel + kh) * across.kernel
                w = weights.at(first * self.channels, real)
                for i in range(count):
                    for kw in unrolled(b, across.kernel, _MOST_TAPS_UNROLLED):
                        tap = x.at(i * plane).at(patch.dealt(kw * across.dilation), real)
                        step(tap, w.at((i * taps + kw) * self.channels, real))
        return totals

    def _finish(
        self, image: Image, totals: list[list[Var]], place: Place, channels: Int, width: int
    ) -> None:
        lanes = self.layer.lanes
        whole, rest = divmod(width, lanes)
        for channel, sums in enumerate(totals):
            with image.b.when(channel < self._panels.last or channels > channel):
                for vectors, length in (range(whole), lanes), (range(whole, len(sums)), rest):
                    if vectors:
                        shifts = [(channel, 0, 0, i * lanes) for i in vectors]
                        values = [sums[i].value for i in vectors]
                        image.store_each(values, place, shifts, ROW, length)
