"""What a graph is made of. Values and nodes never change, so graphs may share them."""

from __future__ import annotations

import math
from dataclasses import dataclass

from pooldnn.core.descriptor import Descriptor
from pooldnn.core.dtypes import Array, DType, parse_dtype
from pooldnn.core.errors import InvalidArguments
from pooldnn.core.lazy import cached_property
from pooldnn.core.memory_desc import MemoryDesc, format_tag

Shape = tuple[int, ...]
PRIMITIVE_RANKS = range(2, 6)


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """A tensor in a graph. Its layout counts only if it is an input or an output."""

    shape: Shape
    dtype: DType
    layout: MemoryDesc | None = None  # without one, it is dense in C order
    constant: Array | None = None  # read-only

    @classmethod
    def of(cls, array: Array) -> Value:
        """A constant over an array that nobody will write to."""
        return cls(array.shape, parse_dtype(array.dtype), constant=array)

    @cached_property
    def desc(self) -> MemoryDesc:
        """Its dims, dtype and layout, to describe a primitive that reads it."""
        if len(self.shape) not in PRIMITIVE_RANKS:
            raise InvalidArguments(f"{self} has no MemoryDesc; reshape it to 2 to 5 axes first")
        rank = len(self.shape) - 2
        return self.layout or MemoryDesc(self.shape, self.dtype, format_tag(rank) if rank else "nc")

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"Value({self.shape}, {self.dtype!r})"


@dataclass(frozen=True)
class Concat:
    axis: int


@dataclass(frozen=True)
class Reshape:
    """To the shape of the node's output, in C order."""


@dataclass(frozen=True)
class Transpose:
    axes: tuple[int, ...]


@dataclass(frozen=True)
class Slice:
    axis: int
    indices: range


@dataclass(frozen=True, eq=False)
class Node:
    """One operation. The layouts in a descriptor mean nothing until the graph is lowered."""

    op: Descriptor | Concat | Reshape | Transpose | Slice
    inputs: tuple[Value, ...]  # of a primitive: src, then its post-ops' operands
    output: Value
    names: tuple[str, ...] = ()  # of the nodes that were fused into it
    weights: Array | None = None
    bias: Array | None = None

    @property
    def src(self) -> Value:
        return self.inputs[0]
