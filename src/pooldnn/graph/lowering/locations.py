"""Where a tensor lies: a buffer, an offset and strides. Views of it cost nothing."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from pooldnn.core.dtypes import Array, DType
from pooldnn.core.layouts import dense_strides, format_tag
from pooldnn.core.lazy import cached_property
from pooldnn.core.memory import ALIGNMENT
from pooldnn.core.memory_desc import MemoryDesc, tagged
from pooldnn.core.symbols import exact_quotient, is_open, same, typical
from pooldnn.graph.ir.values import Recipe, Shape, Value, identity_of, resized, without_repeats

Order = tuple[int, ...]  # of axes in memory, from the outermost in

_CONFLICTING_BYTES = 1024


def pixel_bytes(needed: int) -> int:
    """How far apart to put pixels. At a multiple of 1024 bytes they would share few cache sets."""
    conflicts = not is_open(needed) and needed % _CONFLICTING_BYTES == 0
    return needed + ALIGNMENT if conflicts else needed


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
    recipe: Recipe | None = None  # or how that is made for each size

    @cached_property
    def identity(self) -> Hashable:
        """A key that is equal for buffers that hold one constant."""
        return id(self) if self.constant is None else identity_of(self.constant)

    @property
    def is_in_arena(self) -> bool:
        return self.port is None and self.constant is None and self.recipe is None


@dataclass(frozen=True)
class Location:
    """A tensor in a buffer. Strides and offset count elements; an axis of 1 has the stride 0."""

    buffer: Buffer
    dtype: DType
    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0
    blocked: MemoryDesc | None = None  # a caller's layout that strides cannot say

    def __post_init__(self) -> None:
        strides = tuple(0 if same(n, 1) else step for n, step in self.axes)
        object.__setattr__(self, "strides", strides)

    @classmethod
    def new(cls, value: Value, order: Order, *, dense: bool = False) -> Location:
        """A value's place in a buffer of its own. A constant's repeats take no memory."""
        if isinstance(value.contents, Recipe):
            buffer = Buffer(value.nbytes, recipe=value.contents)
            return cls(buffer, value.dtype, value.shape, dense_strides(value.shape))
        stored = without_repeats(value.constant) if value.is_constant else value
        extents, size = [stored.shape[axis] for axis in order], value.dtype.size
        has_pixels = not same(math.prod(value.shape[2:]), 1) and order == channels_last(len(order))
        if has_pixels and not dense and not value.is_constant:
            extents[-1] = pixel_bytes(extents[-1] * size) // size
        steps = dict(zip(order, dense_strides(extents), strict=True))
        constant = None if isinstance(stored, Value) else stored.transpose(order)
        buffer = Buffer(math.prod(extents) * size, constant=constant)
        whole = cls(buffer, value.dtype, stored.shape, tuple(steps[axis] for axis in sorted(order)))
        return whole.broadcast(value.shape)

    @classmethod
    def of_port(cls, port: int, value: Value) -> Location:
        layout = value.layout
        strides = layout.strides if layout else dense_strides(value.shape)
        blocked = layout if layout and layout.block else None
        return cls(Buffer(port=port), value.dtype, value.shape, strides, 0, blocked)

    @property
    def axes(self) -> list[tuple[int, int]]:
        return list(zip(self.shape, self.strides, strict=True))

    @cached_property
    def order(self) -> Order:
        """Its axes from the outermost in. Given a choice, channels-last, and else planar."""
        rank = len(self.shape)
        by_stride = tuple(sorted(range(rank), key=lambda axis: -abs(typical(self.strides[axis]))))
        orders = channels_last(rank), planar(rank), by_stride
        return next(order for order in orders if self._moving(order) == self._moving(by_stride))

    @property
    def innermost(self) -> int | None:
        """The axis along which elements are adjacent."""
        return next((axis for axis, step in enumerate(self.strides) if same(step, 1)), None)

    @property
    def has_repeats(self) -> bool:
        return any(same(step, 0) and not same(extent, 1) for extent, step in self.axes)

    def _moving(self, order: Order) -> list[int]:
        return [axis for axis in order if not same(self.strides[axis], 0)]

    def transposed(self, axes: Sequence[int]) -> Location:
        shape, strides = (tuple(old[axis] for axis in axes) for old in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def sliced(self, axis: int, start: int, count: int, step: int = 1) -> Location:
        stride = self.strides[axis]
        shape = resized(self.shape, axis, count)
        strides = resized(self.strides, axis, stride * step)
        return Location(self.buffer, self.dtype, shape, strides, self.offset + start * stride)

    def broadcast(self, shape: Shape) -> Location:
        """The view that repeats its axes of one element. Each other extent equals the new one."""
        return self if shape == self.shape else replace(self, shape=shape)

    def reshaped(self, shape: Shape) -> Location | None:
        """The view of that shape, or None if no strides describe it for all sizes."""
        dense = replace(self, strides=dense_strides(self.shape))
        if dense == self or any(same(extent, 0) for extent in shape):
            return replace(self, shape=shape, strides=dense_strides(shape))
        old = [(extent, stride) for extent, stride in self.axes if not same(extent, 1)]
        strides, left, step = [], 1, 0  # `left` evenly spaced elements are still to be shared out
        for extent in reversed(shape):
            while (rest := exact_quotient(left, extent)) is None:
                if not old or (left != 1 and old[-1][1] != left * step):
                    return None
                outer_extent, outer_step = old.pop()
                left, step = left * outer_extent, outer_step if left == 1 else step
            strides.append(step)
            left, step = rest, step * extent
        return replace(self, shape=shape, strides=tuple(reversed(strides)))

    def desc(self, preferred: Order) -> MemoryDesc:
        """Its descriptor, with a tag if it is dense. `preferred` wins if several orders fit."""
        rank, order = len(self.shape), self.order
        order = preferred if self._moving(preferred) == self._moving(order) else order
        strides, span, is_dense = list(self.strides), 1, True
        for axis in reversed(order):
            if same(self.shape[axis], 1):
                strides[axis] = span
            is_dense &= strides[axis] == span
            span = abs(strides[axis]) * self.shape[axis] or span
        if is_dense and order in (planar(rank), channels_last(rank)):
            tag = format_tag(rank - 2, channels_last=order != planar(rank))
            return self.blocked or tagged(self.shape, self.dtype, tag)
        return self.blocked or MemoryDesc(self.shape, self.dtype, strides=strides)


# The arena's first words, in which a step says that it met an index out of range, and which.
FAULT = Location(Buffer(ALIGNMENT), DType.s64, (1, 2), (0, 1))
