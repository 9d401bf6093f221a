"""The ops that compute nothing: views of one tensor, padding, and concatenation."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from pooldnn.core.dtypes import Array
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.core.symbols import is_open, same
from pooldnn.core.window import PaddingMode
from pooldnn.graph.ir.program import Op
from pooldnn.graph.ir.values import Shape, TensorType, Value, resized


class View(Op):
    """An op whose result can lie in its input's memory, where the strides allow it."""


@dataclass(frozen=True)
class Reshape(View):
    """The same elements in another shape, in C order."""

    shape: Shape

    def types(self, *inputs: Value) -> list[TensorType]:
        (x,) = inputs
        if any(extent < 0 for extent in self.shape) or math.prod(self.shape) != x.size:
            raise invalid("dims", self.shape, f"do not hold the {x.size} elements of {x}")
        return [TensorType(self.shape, x.dtype)]

    def compute(self, *inputs: Array) -> list[Array]:
        return [inputs[0].reshape(self.shape)]


@dataclass(frozen=True)
class Transpose(View):
    """A transposition: axis i of the result is axis `axes[i]` of the input."""

    axes: tuple[int, ...]

    def types(self, *inputs: Value) -> list[TensorType]:
        (x,) = inputs
        if sorted(self.axes) != list(range(len(x.shape))):
            raise invalid("axes", self.axes, f"must name each axis of {x} once")
        return [TensorType(tuple(x.shape[axis] for axis in self.axes), x.dtype)]

    def compute(self, *inputs: Array) -> list[Array]:
        return [inputs[0].transpose(self.axes)]


def last_two_swapped(rank: int) -> tuple[int, ...]:
    """The axes of the transposition of each matrix in a batch."""
    return *range(rank - 2), rank - 1, rank - 2


@dataclass(frozen=True)
class Slice(View):
    """`count` elements along an axis, from `start` on and `step` apart. All lie within it."""

    axis: int
    start: int
    count: int
    step: int = 1

    def types(self, *inputs: Value) -> list[TensorType]:
        (x,) = inputs
        return [TensorType(resized(x.shape, self.axis, self.count), x.dtype)]

    def compute(self, *inputs: Array) -> list[Array]:
        picked = np.moveaxis(inputs[0], self.axis, 0)[self.start :: self.step][: self.count]
        return [np.moveaxis(picked, 0, self.axis)]


@dataclass(frozen=True)
class Unfold(View):
    """An axis becomes two: `count` windows `step` apart, of `size` taps. All lie within it."""

    axis: int
    count: int
    size: int
    step: int
    dilation: int = 1

    def types(self, *inputs: Value) -> list[TensorType]:
        (x,) = inputs
        return [TensorType(self.in_place_of(x.shape, self.count, self.size), x.dtype)]

    def compute(self, *inputs: Array) -> list[Array]:
        starts = np.arange(self.count)[:, None] * self.step
        return [inputs[0].take(starts + np.arange(self.size) * self.dilation, self.axis)]

    def in_place_of(self, numbers: Shape, *pair: int) -> Shape:
        """Its input's extents or strides, with two for the axis."""
        return *numbers[: self.axis], *pair, *numbers[self.axis + 1 :]


@dataclass(frozen=True)
class Broadcast(View):
    """The input, repeated along its axes of one element."""

    shape: Shape

    def types(self, *inputs: Value) -> list[TensorType]:
        (x,) = inputs
        pairs = zip(x.shape, self.shape, strict=True)
        if any(not same(ours, 1) and ours != wanted for ours, wanted in pairs):
            raise InvalidArguments(f"the shape {x.shape} does not broadcast to {self.shape}")
        return [TensorType(self.shape, x.dtype)]

    def compute(self, *inputs: Array) -> list[Array]:
        return [np.broadcast_to(inputs[0], self.shape)]


@dataclass(frozen=True)
class Pad(Op):
    """`np.pad` on one axis. A border that repeats the input's elements repeats each only once."""

    axis: int
    before: int
    after: int
    mode: PaddingMode = PaddingMode.constant
    fill: float = 0

    def types(self, *inputs: Value) -> list[TensorType]:
        (x,) = inputs
        extent = self.before + x.shape[self.axis] + self.after
        return [TensorType(resized(x.shape, self.axis, extent), x.dtype)]

    def compute(self, *inputs: Array) -> list[Array]:
        (x,), ends = inputs, (self.before, self.after)
        widths = [ends if axis == self.axis else (0, 0) for axis in range(x.ndim)]
        if self.mode == "constant":
            return [np.pad(x, widths, constant_values=self.fill)]
        return [np.pad(x, widths, self.mode.value)]


@dataclass(frozen=True)
class Concat(Op):
    """The inputs, joined along an axis."""

    axis: int

    def types(self, *inputs: Value) -> list[TensorType]:
        first, axis = inputs[0], self.axis
        for index, part in enumerate(inputs):
            fits = len(part.shape) == len(first.shape) and part.dtype == first.dtype
            if not fits or resized(part.shape, axis, 0) != resized(first.shape, axis, 0):
                raise invalid(f"values[{index}]", part, f"does not join {first} on axis {axis}")
        spellings = zip(*(x.shape for x in inputs), strict=True)
        shape = tuple(min(each, key=is_open) for each in spellings)  # a number where there is one
        return [TensorType(resized(shape, axis, sum(x.shape[axis] for x in inputs)), first.dtype)]

    def compute(self, *inputs: Array) -> list[Array]:
        return [np.concatenate(inputs, self.axis)]


Move = View | Pad | Concat
