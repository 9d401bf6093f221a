"""Where a tensor lies: a buffer, an offset and strides. Views of it cost nothing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pooldnn.core.dtypes import Array, DType
from pooldnn.core.lazy import cached_property
from pooldnn.core.memory import ALIGNMENT
from pooldnn.core.memory_desc import MemoryDesc, dense_strides, format_tag, tagged
from pooldnn.graph.nodes import Shape, Value, resized

Order = tuple[int, ...]  # of axes in memory, from the outermost in

_CONFLICTING_BYTES = 1024


def pixel_bytes(needed: int) -> int:
    """How far apart to put pixels. At a multiple of 1024 bytes they would share few cache sets."""
    return needed + ALIGNMENT if needed % _CONFLICTING_BYTES == 0 else needed


def planar(rank: int) -> Order:
    return tuple(range(rank))


def channels_last(rank: int) -> Order:
    return (0, *range(2, rank), 1) if rank > 2 else planar(rank)


@dataclass(frozen=True, eq=False)
class Buffer:
    """Memory that has no address yet."""

    nbytes: int = 0
    port: int | None = None  # the caller's: its number among the inputs and then the outputs
    constant: Array | None = None  # what it holds, in C order


@dataclass(frozen=True)
class Location:
    """Strides and the offset count elements. An axis of one element has the stride 0."""

    buffer: Buffer
    dtype: DType
    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0

    def __post_init__(self) -> None:
        strides = tuple(step if n > 1 else 0 for n, step in self.axes)
        object.__setattr__(self, "strides", strides)

    @classmethod
    def new(cls, value: Value, order: Order, *, dense: bool = False) -> Location:
        """In a buffer of its own."""
        extents, size = [value.shape[axis] for axis in order], value.dtype.size
        has_pixels = math.prod(value.shape[2:]) > 1 and order == channels_last(len(order))
        if has_pixels and not dense and value.constant is None:
            extents[-1] = pixel_bytes(extents[-1] * size) // size
        steps = dict(zip(order, dense_strides(extents), strict=False))
        constant = None if value.constant is None else value.constant.transpose(order)
        buffer = Buffer(math.prod(extents) * size, constant=constant)
        return cls(buffer, value.dtype, value.shape, tuple(steps[axis] for axis in sorted(order)))

    @classmethod
    def of_port(cls, port: int, value: Value) -> Location:
        strides = value.layout.strides if value.layout else dense_strides(value.shape)
        return cls(Buffer(port=port), value.dtype, value.shape, strides[: len(value.shape)])

    @property
    def axes(self) -> list[tuple[int, int]]:
        return list(zip(self.shape, self.strides, strict=True))

    @cached_property
    def order(self) -> Order:
        """Where axes of one element leave a choice, channels-last is first and planar second."""
        rank = len(self.shape)
        by_stride = tuple(sorted(range(rank), key=lambda axis: -abs(self.strides[axis])))
        orders = channels_last(rank), planar(rank), by_stride
        return next(order for order in orders if self._moving(order) == self._moving(by_stride))

    @property
    def innermost(self) -> int | None:
        """The axis along which elements are adjacent."""
        return self.strides.index(1) if 1 in self.strides else None

    def _moving(self, order: Order) -> list[int]:
        return [axis for axis in order if self.shape[axis] > 1]

    def transposed(self, axes: Sequence[int]) -> Location:
        shape, strides = (tuple(old[axis] for axis in axes) for old in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def sliced(self, axis: int, indices: range) -> Location:
        stride = self.strides[axis]
        shape = resized(self.shape, axis, len(indices))
        strides = resized(self.strides, axis, stride * indices.step)
        return Location(
            self.buffer, self.dtype, shape, strides, self.offset + indices.start * stride
        )

    def reshaped(self, shape: Shape) -> Location | None:
        """None if no strides describe it."""
        if 0 in shape:
            return replace(self, shape=shape, strides=(0,) * len(shape))
        old = [(extent, stride) for extent, stride in self.axes if extent > 1]
        strides, left, step = [], 1, 0  # `left` evenly spaced elements are still to be shared out
        for extent in reversed(shape):
            while left % extent:
                outer_extent, outer_step = old.pop()
                if left > 1 and outer_step != left * step:
                    return None
                left, step = left * outer_extent, step if left > 1 else outer_step
            strides.append(step)
            left, step = left // extent, step * extent
        return replace(self, shape=shape, strides=tuple(reversed(strides)))

    def desc(self, preferred: Order) -> MemoryDesc:
        """With a tag if it is dense. Of the orders that describe it, `preferred` comes first."""
        rank, order = len(self.shape), self.order
        order = preferred if self._moving(preferred) == self._moving(order) else order
        strides, span, is_dense = list(self.strides), 1, True
        for axis in reversed(order):
            if self.shape[axis] <= 1:
                strides[axis] = span
            is_dense &= strides[axis] == span
            span = abs(strides[axis]) * max(self.shape[axis], 1)
        if is_dense and order in (planar(rank), channels_last(rank)):
            tag = format_tag(rank - 2, channels_last=order != planar(rank))
            return tagged(self.shape, self.dtype, tag)
        return MemoryDesc(self.shape, self.dtype, strides=strides)
