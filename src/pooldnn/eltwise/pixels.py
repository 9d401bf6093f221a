"""A vector's worth of whole pixels at a time, for few interleaved channels such as RGB.

The channels are the rectangle's rows. Constant shuffles bring every input into dst's order.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

from pooldnn.codegen.strips import Strip
from pooldnn.codegen.values import I32, Int, Value
from pooldnn.core.symbols import typical
from pooldnn.eltwise.problem import DST, Box, Problem
from pooldnn.eltwise.walk import Rectangle, Walk, access_cycles, at_any_size, vector_cycles
from pooldnn.kernel.plan import Refusal
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.split import Split
from pooldnn.kernel.view import Dim

Cell = tuple[int, int]  # a channel and a pixel

_MOST_CHANNELS = 7
_MOST_LANES = 32  # wider byte shuffles take long to compile
_ITEM_PIXELS = 2048


def _is_interleaved(channels: Dim, pixels: Dim, tensor: int) -> bool:
    """Whether it is read, or written, as one run of memory. dst's gaps must stay untouched."""
    steps = channels.strides[tensor], pixels.strides[tensor]
    if not all(not isinstance(step, Value) and abs(step) <= _MOST_CHANNELS for step in steps):
        return False
    return tensor != DST or steps == (1, channels.extent)


@dataclass(frozen=True)
class PixelWalk(Walk):
    @classmethod
    def of(cls, problem: Problem, box: Box) -> Self | Refusal:
        if problem.isa.scalable:
            return "It has no kernel for scalable vectors."
        lanes = min(problem.isa.vector_bytes // problem.lane_bytes, _MOST_LANES)
        walks = [
            cls._over(problem, box, (i, j), lanes)
            for i, channels in enumerate(box.dims)
            for j, pixels in enumerate(box.dims)
            if i != j
            and any(
                _is_interleaved(channels, pixels, tensor) and pixels.strides[tensor] > 1
                for tensor in range(len(problem.views))
            )
            # Last, since each comparison of an open extent narrows its class of sizes.
            and 1 < channels.extent <= _MOST_CHANNELS
            and pixels.extent >= lanes
        ]
        refusal = f"No tensor interleaves 2 to {_MOST_CHANNELS} channels over {lanes} pixels."
        return min(walks, key=lambda walk: walk.cycles) if walks else refusal

    @classmethod
    def _over(cls, problem: Problem, box: Box, axes: tuple[int, int], lanes: int) -> Self:
        channels, pixels = (box.dims[axis] for axis in axes)
        channels = at_any_size(channels, fixed_extent=_MOST_CHANNELS, fixed_stride=_MOST_CHANNELS)
        pixels = at_any_size(pixels, fixed_stride=_MOST_CHANNELS)
        vector = vector_cycles(problem) + sum(
            1
            if _is_interleaved(channels, pixels, tensor)
            else access_cycles(stride, lanes, is_store=tensor == DST)
            for tensor, stride in enumerate(pixels.strides)
        )
        return cls(
            box=cls.arranged(box, axes, channels, pixels),
            rows=Split(channels.extent, channels.extent),
            columns=Split(pixels.extent, _ITEM_PIXELS, long_last=True),
            lanes=lanes,
            cycles=RunTime(typical(box.elements) / lanes * vector),
        )

    def emit_rectangle(self, area: Rectangle) -> None:
        area.cover_columns(self.lanes, partial(self._pixels, area))

    def _pixels(self, area: Rectangle, first: Int) -> Callable[[], None]:
        b, lanes, channels = area.b, self.lanes, area.across.extent
        strip = Strip(b, I32.vector(lanes), lanes)
        cells = [(channel, pixel) for channel in range(channels) for pixel in range(lanes)]
        if is_interleaved := _is_interleaved(area.across, area.along, DST):
            cells.sort(key=lambda cell: cell[1])
        inputs = (tensor for tensor in range(len(area.corners)) if tensor != DST)
        vectors = {tensor: self._read(area, strip, tensor, first, cells) for tensor in inputs}
        results = [
            area.problem.compute(b, {tensor: x[i] for tensor, x in vectors.items()}.__getitem__)
            for i in range(channels)
        ]

        def write() -> None:
            for i, x in enumerate(results):
                if is_interleaved:
                    strip.store(area.address(DST, 0, first).at(i * lanes, x.type.element), x)
                else:
                    area.store(x, strip, i, first)

        return write

    def _read(
        self, area: Rectangle, strip: Strip, tensor: int, first: Int, cells: Sequence[Cell]
    ) -> list[Value]:
        """The tensor's elements at `cells`, in vectors."""
        b, lanes, element = area.b, self.lanes, area.problem.views[tensor].element
        starts = range(0, len(cells), lanes)
        if not _is_interleaved(area.across, area.along, tensor):
            rows = [area.load(tensor, strip, row, first) for row in range(area.across.extent)]
            sources = [(rows[channel], pixel) for channel, pixel in cells]
            return [b.pick(sources[start : start + lanes]) for start in starts]
        channel_step, pixel_step = area.across.strides[tensor], area.along.strides[tensor]
        offsets = [channel * channel_step + pixel * pixel_step for channel, pixel in cells]
        address, low, stop = area.address(tensor, 0, first), min(offsets), max(offsets) + 1
        if stop - low < lanes:
            return [b.load_lanes(address, element, offsets[at : at + lanes]) for at in starts]
        pieces = [min(at, stop - lanes) for at in range(low, stop, lanes)]
        loaded = {at: strip.load(address.at(at, element), element) for at in pieces}
        homes = [pieces[(offset - low) // lanes] for offset in offsets]
        sources = [(loaded[at], offset - at) for at, offset in zip(homes, offsets, strict=True)]
        return [b.pick(sources[start : start + lanes]) for start in starts]
