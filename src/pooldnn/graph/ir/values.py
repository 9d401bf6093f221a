"""Values: a program's tensors. Their sizes may be open, as `core.symbols` describes."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pooldnn.core.blocks import Blocks
from pooldnn.core.dtypes import Array, DType, parse_dtype
from pooldnn.core.errors import InvalidArguments, own_memory_errors
from pooldnn.core.layouts import DESCRIBED_RANKS, format_tag
from pooldnn.core.lazy import cached_property
from pooldnn.core.pointers import address_of

if TYPE_CHECKING:
    from pooldnn.core.memory_desc import MemoryDesc

Shape = tuple[int, ...]  # any of which may be open
_MOST_COMPARED_BYTES = 1 << 16


def resized(shape: Shape, axis: int, extent: int) -> Shape:
    return *shape[:axis], extent, *shape[axis + 1 :]


def inverse(axes: Sequence[int]) -> tuple[int, ...]:
    """The transposition that undoes this one."""
    return tuple(map(list(axes).index, range(len(axes))))


def without_repeats(array: Array) -> Array:
    """The smallest array that broadcasts to this one, as far as its strides show."""
    return array[(..., *(slice(None if step else 1) for step in array.strides))]


def identity_of(array: Array) -> Hashable:
    """A key that two constants share only if they are equal, for as long as they live.

    Small ones are compared, and large ones must lie in the same place.
    """
    if array.nbytes <= _MOST_COMPARED_BYTES:
        return array.dtype, array.shape, array.tobytes()
    axes = tuple(axis for axis in zip(array.shape, array.strides, strict=True) if axis[0] != 1)
    return array.dtype, address_of(array), axes


class TensorType(NamedTuple):
    shape: Shape
    dtype: DType


class Quantized(NamedTuple):
    """Constants that are `scale * (integers - zero_point)`. The last two broadcast to the first."""

    integers: Array
    scale: Array
    zero_point: Array

    @np.errstate(over="ignore", under="ignore")
    def reals(self) -> Array:
        """The numbers that they stand for, in the scale's dtype."""
        real = np.float32 if self.integers.itemsize < 4 else np.float64
        reals: Array = self.integers.astype(real)
        if self.zero_point.any():
            reals -= self.zero_point
        reals *= self.scale
        return reals.astype(self.scale.dtype, copy=False)

    def moved(self, move: Callable[[Array], Array]) -> Quantized:
        """The constants after a function that only picks or rearranges elements."""
        integers, *rest = (move(np.broadcast_to(part, self.integers.shape)) for part in self)
        return Quantized(integers, *map(without_repeats, rest))

    def with_positive_scales(self) -> Quantized:
        """The same real numbers. Where a scale is zero or subnormal, they are 0 at the scale 1.

        Inverting the bits of a number and of its zero point negates their difference, with no
        overflow.
        """
        integers, scale, zero_point = self
        negative, vanishing = scale < 0, np.abs(scale) < np.finfo(np.float32).tiny
        if not (negative | vanishing).any():
            return self
        zero_point = np.where(negative, ~zero_point, zero_point)
        integers = np.where(vanishing, zero_point, np.where(negative, ~integers, integers))
        return Quantized(integers, np.where(vanishing, 1, np.abs(scale)), zero_point)


class Blocked(NamedTuple):
    """A constant matrix whose lines along `axis` are each in blocks of integers."""

    blocks: Blocks
    stored: Array  # (lines, blocks, a block's bytes)
    numbers: Array  # (lines, blocks, a block's numbers)
    length: int  # of a line
    dtype: DType
    axis: int

    @property
    def shape(self) -> Shape:
        return (len(self.stored), self.length)[:: 1 if self.axis else -1]

    @np.errstate(over="ignore")
    def reals(self) -> Array:
        lines = self.blocks.reals(self.stored, self.numbers).reshape(len(self.stored), -1)
        lines = lines[:, : self.length].astype(self.dtype.numpy, copy=False)
        return lines if self.axis else lines.T

    def transposed(self, axes: Sequence[int]) -> Blocked:
        return self._replace(axis=list(axes).index(self.axis))


class Recipe(NamedTuple):
    """Contents that follow from sizes alone, such as a range: `make(*sizes)` for each new size."""

    make: Callable[..., Any]
    sizes: tuple[Any, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """A tensor in a graph. Its layout counts only if it is an input or an output."""

    shape: Shape
    dtype: DType
    layout: MemoryDesc | None = None  # without one, it is dense in C order
    contents: Array | Quantized | Blocked | Recipe | None = None  # no input or result has any

    @classmethod
    def of(cls, contents: Array | Quantized | Blocked) -> Value:
        """A constant over arrays that nobody will write to."""
        if isinstance(contents, Blocked):
            return cls(contents.shape, contents.dtype, contents=contents)
        shaped, typed = contents[:2] if isinstance(contents, Quantized) else (contents, contents)
        return cls(shaped.shape, parse_dtype(typed.dtype), contents=contents)

    @property
    def is_constant(self) -> bool:
        """Whether its elements are known, and the same for all sizes."""
        return self.contents is not None and not isinstance(self.contents, Recipe)

    @cached_property
    def constant(self) -> Array:
        """A constant's elements."""
        if isinstance(self.contents, Quantized | Blocked):
            return self.contents.reals()
        assert isinstance(self.contents, np.ndarray), f"{self} is no constant"
        return self.contents

    @cached_property
    def identity(self) -> Hashable:
        """A key, as `identity_of` gives for a plain constant. Any other value is only itself."""
        return identity_of(self.contents) if isinstance(self.contents, np.ndarray) else id(self)

    @cached_property
    def desc(self) -> MemoryDesc:
        """Its dims, dtype and layout, to describe a primitive that reads it."""
        if len(self.shape) not in DESCRIBED_RANKS:
            raise InvalidArguments(f"{self} has no MemoryDesc; reshape it to 2 to 5 axes first")
        from pooldnn.core.memory_desc import tagged

        return self.layout or tagged(self.shape, self.dtype, format_tag(len(self.shape) - 2))

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """Its size when it is dense."""
        return self.size * self.dtype.size

    def __repr__(self) -> str:
        return f"Value({self.shape}, {self.dtype!r})"


def arrays_of(values: Iterable[Value]) -> list[Array]:
    """The arrays that hold the constants among these values."""
    parts = (x.contents if isinstance(x.contents, tuple) else [x.contents] for x in values)
    return [array for each in parts for array in each if isinstance(array, np.ndarray)]


@own_memory_errors()
def constant(array: Array) -> Value:
    """A read-only copy of an array, in which repeats stay repeats. A view of `bytes` needs none."""
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, bytes) and not array.flags.writeable:
        return Value.of(array)
    return Value.of(np.broadcast_to(without_repeats(array).copy(order="K"), array.shape))
