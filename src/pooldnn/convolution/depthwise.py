"""Depthwise convolution: a window slides past a few neighbouring outputs, which share its loads."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pooldnn.codegen.builder import Var
from pooldnn.codegen.caches import CACHE_LINE
from pooldnn.codegen.loops import pieces, unrolled
from pooldnn.codegen.program import KernelBuilder
from pooldnn.codegen.values import I32, Int, Value
from pooldnn.convolution.depthwise_phases import DepthwisePhases
from pooldnn.convolution.geometry import Band, Split, clip
from pooldnn.convolution.layer import CHANNELS, ROW, Layer
from pooldnn.convolution.output import Image
from pooldnn.convolution.plan import Plan
from pooldnn.convolution.staging import Channels, Patch
from pooldnn.core.dtypes import Array
from pooldnn.core.lazy import cached_property
from pooldnn.core.window import Axis, ceil_div, round_up

_MOST_TAPS_HELD = 7
_MOST_SUMS = 14
_PATCH_ELEMENTS = 4096
_MOST_COLUMNS = 512
_COLLIDING_BYTES = 512


def plan_for(layer: Layer) -> Depthwise | DepthwisePhases:
    if layer.transposed:
        return DepthwisePhases(layer)
    channels = layer.groups * layer.outputs
    # A plane of one output has no row to run along, so its channels are loaded lane by lane.
    if layer.src.is_channels_last or (layer.dst_sizes == (1, 1, 1) and layer.groups > 1):
        return AlongChannels(_paired(layer).narrowed(channels * layer.real.size))
    return AlongRows(layer.narrowed(layer.axes[2].out * layer.real.size))


def _paired(layer: Layer) -> Layer:
    """Pixels that share a few sets of the cache evict each other's lines half read. Two registers
    as one vector read more of a line at once."""
    isa, collides = layer.isa, layer.collides(ROW, _COLLIDING_BYTES)
    if not (collides and layer.is_readable(CHANNELS)) or isa.vector_bytes >= CACHE_LINE:
        return layer
    pairs = replace(isa, vector_bytes=2 * isa.vector_bytes, registers=isa.registers // 2)
    return replace(layer, isa=pairs)


@dataclass(frozen=True)
class Depthwise(Plan):
    """8-bit products are summed as f32 too, which is exact while the sums stay below 2**24."""

    @property
    @abstractmethod
    def _sliding_axis(self) -> Axis: ...

    @cached_property
    def _held(self) -> Split:
        """The taps whose weights are in registers together."""
        most = min(_MOST_TAPS_HELD, self.layer.isa.registers // 2 - 1)
        return Split.evenly(self._sliding_axis.kernel, most)

    @cached_property
    def _blocks(self) -> Split:
        """The outputs whose sums are in registers together."""
        isa = self.layer.isa
        free = isa.registers - self._held.size - 1 - self.layer.is_integer - (not isa.has_fma)
        return Split.evenly(self._sliding_axis.out, min(free, _MOST_SUMS))

    @property
    def unrolled_products(self) -> int:
        """A measure of the kernel's length."""
        return self._blocks.size * self._sliding_axis.kernel

    def _slide(
        self, b: KernelBuilder, sums: list[Var],
        load: Callable[[int], Value | None], weight: Callable[[int], Value],
    ) -> None:  # fmt: skip
        """`load(i)` is the i-th input from the first window's start, or None for padding."""
        axis = self._sliding_axis
        for first in range(0, axis.kernel, self._held.size):
            uses: dict[int, list[tuple[Var, Value]]] = {}
            for tap in range(first, min(axis.kernel, first + self._held.size)):
                w = weight(tap)
                for o, total in enumerate(sums):
                    uses.setdefault(o * axis.stride + tap * axis.dilation, []).append((total, w))
            for index in sorted(uses):
                if (x := load(index)) is not None:
                    for total, w in uses[index]:
                        total.value = b.fma(x, w, total.value)

    def _zeros(self, b: KernelBuilder, count: int) -> list[Var]:
        return [b.var(0, self.layer.real.vector(self.layer.lanes)) for _ in range(count)]

    def _totals(self, b: KernelBuilder, sums: list[Var]) -> list[Value]:
        totals = [b.pinned(total.value) for total in sums]
        return [x.to(I32) for x in totals] if self.layer.is_integer else totals


@dataclass(frozen=True)
class AlongChannels(Depthwise):
    """Channels-last: an item is a block of one row, read in place. Each border block has its own
    code with the padding left out, and the interior needs no check."""

    @property
    def _sliding_axis(self) -> Axis:
        return self.layer.axes[2]

    @property
    def _channels(self) -> Split:
        """The outputs of one vector, which are whole groups."""
        layer = self.layer
        total = layer.groups * layer.outputs
        return Split(total, min(total, layer.lanes // layer.outputs * layer.outputs))

    @property
    def _interior(self) -> range:
        """The whole blocks that read no padding."""
        outputs, size = self._sliding_axis.interior, self._blocks.size
        first = ceil_div(outputs.start, size)
        return range(first, max(first, outputs.stop // size))

    @property
    def unrolled_products(self) -> int:
        return super().unrolled_products * (1 + self._blocks.count - len(self._interior))

    @property
    def grid(self) -> tuple[int, ...]:
        return *self.layer.dst_sizes[:2], self._blocks.count

    @property
    def scratch_bytes(self) -> int:
        return 0

    def pack(self, filters: Array) -> Array:
        """(vectors, taps, lanes). The last vector overlaps the one before, as in `pieces`."""
        by_channel, width = filters.reshape(self._channels.total, -1), self._channels.size
        starts = np.minimum(np.arange(0, len(by_channel), width), len(by_channel) - width)
        lanes = np.minimum(np.arange(self.layer.lanes), width - 1)
        packed = by_channel[starts[:, None] + lanes].swapaxes(1, 2)
        return np.asarray(packed, self.layer.stage.real.numpy)

    def emit(self, b: KernelBuilder) -> None:
        interior, blocks = self._interior, self._blocks
        for image, (d, h, block), _ in self.each_item(b):
            for border in *range(interior.start), *range(interior.stop, blocks.count):
                with b.when(b.compare("eq", block, border)):
                    self._block(image, d, h, border * blocks.size)
            if interior:
                with b.when((block >= interior.start) & (block < interior.stop)):
                    self._block(image, d, h, block * blocks.size)

    def _block(self, image: Image, d: Int, h: Int, w: Int) -> None:
        b, layer, src, real = image.b, self.layer, self.layer.src, self.layer.real
        depth, height, axis = layer.axes
        channels, repeats, lanes, start = self._channels, layer.outputs, layer.lanes, axis.start(w)
        count = min(self._blocks.size, axis.out - w) if isinstance(w, int) else self._blocks.size
        planes, rows = (
            clip(b, a.start(o), a.dilation, a.kernel, a.size) for a, o in ((depth, d), (height, h))
        )

        def add_row(sums: list[Var], row: Value, weights: Value, width: int) -> None:
            step = src.strides[CHANNELS]
            offsets = [i // repeats * step if i < width else None for i in range(lanes)]

            def load(index: int) -> Value | None:
                if isinstance(start, int) and not 0 <= start + index < axis.size:
                    return None
                return image.load(src.at(row, (0, 0, 0, index)), offsets, real)

            kind = real.vector(lanes)
            self._slide(b, sums, load, lambda tap: b.load(weights.at(tap * lanes, real), kind))

        for c, width in pieces(b, 0, channels.total, channels.size):
            vector = (c + (channels.size - 1)) // channels.size
            sums = self._zeros(b, count)
            with b.loop(*planes) as kd, b.loop(*rows) as kh:
                plane = depth.start(d) + kd * depth.dilation
                line = height.start(h) + kh * height.dilation
                first_tap = ((vector * depth.kernel + kd) * height.kernel + kh) * axis.kernel
                row = src.at(image.src, (c // repeats, plane, line, start))
                add_row(sums, row, image.filters.at(first_tap * lanes, real), width)
            totals, shifts = self._totals(b, sums), [(0, 0, 0, i) for i in range(count)]
            image.store_each(totals, (c, d, h, w), shifts, CHANNELS, width)


@dataclass(frozen=True)
class AlongRows(Depthwise):
    """Planar: an item is part of one plane, copied with its padding."""

    @property
    def _sliding_axis(self) -> Axis:
        return self.layer.axes[1]

    @cached_property
    def _columns(self) -> Split:
        return Split.evenly(self.layer.axes[2].out, _MOST_COLUMNS, self.layer.lanes)

    @cached_property
    def _rows(self) -> Split:
        _, height, width = self.layer.axes
        most = _PATCH_ELEMENTS // (self._columns.size * width.stride * height.stride)
        return Split.evenly(height.out, most, self._blocks.size)

    @cached_property
    def _patch(self) -> Patch:
        layer, height = self.layer, self._sliding_axis
        rows = round_up(self._rows.size, self._blocks.size)
        lines = Band((rows - 1) * height.stride + height.extent)
        bands = layer.sweep(0).band, lines, layer.dealt_row(self._columns.size)
        return Patch(bands, 1, layer.real)

    @property
    def grid(self) -> tuple[int, ...]:
        layer = self.layer
        return layer.groups, layer.axes[0].out, self._rows.count, self._columns.count, layer.outputs

    @property
    def scratch_bytes(self) -> int:
        return self._patch.nbytes

    def pack(self, filters: Array) -> Array:
        return filters.astype(self.layer.stage.real.numpy)

    def emit(self, b: KernelBuilder) -> None:
        layer, size = self.layer, self._blocks.size
        shifts = [(0, 0, i, 0) for i in range(size)]
        for image, (group, d, rows, columns, repeat), moved in self.each_item(b):
            c, top, left = (
                group * layer.outputs + repeat,
                rows * self._rows.size,
                columns * self._columns.size,
            )
            with b.when(moved):
                origin = [axis.start(o) for axis, o in zip(layer.axes, (d, top, left), strict=True)]
                self._patch.gather(image, b.scratch, origin, Channels(group, 1, 1))
            height = self._rows.extent(b, rows)
            with b.loop(0, height, size) as h:
                for w, width in pieces(
                    b, 0, self._columns.extent(b, columns), self.layer.lanes, self._columns.last
                ):
                    sums = self._totals(b, self._block(image, c, h, w))
                    real = None if self._blocks.last == size else height - h
                    image.store_each(sums, (c, d, top + h, left + w), shifts, ROW, width, real)

    def _block(self, image: Image, c: Int, h: Int, w: Int) -> list[Var]:
        b, real, (depth, height, width) = image.b, self.layer.real, self.layer.axes
        kind, (plane, row, _) = real.vector(self.layer.lanes), self._patch.strides
        sums, spacing = self._zeros(b, self._blocks.size), self.layer.sweep(0).taps(b, 0).spacing

        def add_column(inputs: Value, weights: Value) -> None:
            self._slide(
                b, sums, lambda index: b.load(inputs.at(index * row, real), kind),
                lambda tap: b.value(b.load(weights.at(tap * width.kernel, real), real), kind),
            )  # fmt: skip

        with b.loop(0, depth.kernel) as kd:
            corner = b.scratch.at(kd * (spacing * plane) + h * (height.stride * row) + w, real)
            weights = image.filters.at(
                (c * depth.kernel + kd) * (height.kernel * width.kernel), real
            )
            for kw in unrolled(b, width.kernel, 3):
                offset = self._patch.dealt(kw * width.dilation)
                add_column(corner.at(offset, real), weights.at(kw, real))
        return sums
