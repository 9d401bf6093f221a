"""Blocked layouts, as channels-last tensors whose channels jump at the end of each block."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from pooldnn.codegen.loops import pieces
from pooldnn.codegen.strips import Strip
from pooldnn.codegen.values import I64, Int, Value
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.view import CHANNELS, Tensor, View

_FEWEST_LANES = 4  # of a part that is worth a vector access


@dataclass(frozen=True, kw_only=True)
class BlockedView(View):
    """The view of a blocked tensor. Its strides are those within a block."""

    block: int
    block_stride: int
    channels: int

    @property
    def is_channels_last(self) -> bool:
        return True


def with_blocks(view: View, md: MemoryDesc) -> View:
    """The view with md's blocks. An input of one block is plain, but dst has a tail to zero."""
    if not md.block or md.block == 1:
        return view
    channels, strides = md.dims[1], (1, *view.strides[1:])
    if channels <= md.block and view.name != "dst":
        return replace(view, strides=strides) if channels > 1 else view
    return BlockedView(
        view.name,
        view.dtype,
        strides,
        view.plane_strides,
        block=md.block,
        block_stride=RunTime(view.strides[CHANNELS]),
        channels=channels,
    )


@dataclass(frozen=True)
class BlockedTensor(Tensor):
    """A blocked tensor. Shifts along its channels do not add up, so it keeps them apart."""

    view: BlockedView
    channel: Int = 0

    @staticmethod
    def if_blocked(tensor: Tensor) -> Tensor:
        view = tensor.view
        return BlockedTensor(view, tensor.address) if isinstance(view, BlockedView) else tensor

    def at(self, *place: Int) -> Value:
        c, block = self.channel + place[CHANNELS], self.view.block
        return super().at(c // block * self.view.block_stride + c % block, *place[1:])

    def shifted(self, *place: Int) -> BlockedTensor:
        address = super().at(0, *place[1:])
        return replace(self, address=address, channel=self.channel + place[CHANNELS])

    def load_channels(self, strip: Strip) -> Value:
        """The channels from here on."""
        b, element = strip.b, self.view.element
        x = b.var(0, element.like(strip.shape))
        for parts in self._parts(strip):
            loaded = [part.load(self.at(c, 0, 0, 0), element) for c, part in parts]
            lanes = [(vector, lane) for vector in loaded for lane in range(vector.type.lanes)]
            x.value = b.pick([*lanes, *[None] * (strip.shape.lanes - len(lanes))])
        for lane in self._lanes(strip):
            one = b.load(self.at(lane, 0, 0, 0), element)
            x.value = b.pure(x.value.type, f"insertelement {x.value}, {one}, {b.value(lane, I64)}")
        return x.value

    def store(self, strip: Strip, x: Value) -> None:
        """Store the channels from here on. After the last one, zero the rest of its block."""
        b, view = strip.b, self.view
        for parts in self._parts(strip):
            for c, part in parts:
                part.store(self.at(c, 0, 0, 0), b.shuffle(x, None, range(c, c + part.shape.lanes)))
        for lane in self._lanes(strip):
            one = b.pure(x.type.element, f"extractelement {x}, {b.value(lane, I64)}")
            b.store(self.at(lane, 0, 0, 0), one)
        if tail := -view.channels % view.block:
            with b.when(self.channel + strip.length >= view.channels):
                after = self.at(strip.length, 0, 0, 0)
                for at, width in pieces(b, 0, tail, strip.shape.lanes):
                    zeros = b.constant(x.type, 0)
                    Strip(b, strip.shape, width).store(after.at(at, view.element), zeros)

    def _part_lanes(self, strip: Strip) -> int:
        return math.gcd(self.view.block, strip.shape.lanes)

    def _is_aligned(self, strip: Strip) -> Value:
        """Whether each part lies within one block."""
        lanes = self._part_lanes(strip)
        is_short = lanes < min(_FEWEST_LANES, strip.shape.lanes)
        return strip.b.compare("eq", 1 if is_short else self.channel % lanes, 0)

    def _parts(self, strip: Strip) -> Iterator[list[tuple[int, Strip]]]:
        """Emit the body for an aligned strip, with the first lane of each part."""
        b, lanes, length = strip.b, self._part_lanes(strip), strip.length
        assert isinstance(length, int)
        with b.when(self._is_aligned(strip)):
            shape = strip.shape.vector(lanes)
            yield [(c, Strip(b, shape, min(lanes, length - c))) for c in range(0, length, lanes)]

    def _lanes(self, strip: Strip) -> Iterator[Int]:
        """Emit the body for each lane of any other strip."""
        with strip.b.when(~self._is_aligned(strip)), strip.b.loop(0, strip.length) as lane:
            yield lane
