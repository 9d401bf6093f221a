"""What a graph is made of. Values and nodes never change, so graphs may share them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pooldnn.core.attributes import PostOp, with_operands
from pooldnn.core.descriptor import Descriptor
from pooldnn.core.dtypes import Array, DType, parse_dtype
from pooldnn.core.errors import InvalidArguments
from pooldnn.core.lazy import cached_property
from pooldnn.core.memory_desc import MemoryDesc, format_tag, tagged

Shape = tuple[int, ...]
PRIMITIVE_RANKS = range(2, 6)


def resized(shape: Shape, axis: int, extent: int) -> Shape:
    return *shape[:axis], extent, *shape[axis + 1 :]


def inverse(axes: Sequence[int]) -> tuple[int, ...]:
    """The transposition that undoes this one."""
    return tuple(map(list(axes).index, range(len(axes))))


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

    @property
    def desc(self) -> Any:
        """A primitive's descriptor, whose fields depend on its kind."""
        return self.op

    @property
    def links(self) -> list[Link]:
        """A primitive's post-ops, each with its operand."""
        operands = iter(self.inputs[1:])
        return [Link(op, next(operands) if op.operand else None) for op in self.desc.attr.post_ops]

    def with_links(self, links: Sequence[Link]) -> Node:
        attr = self.desc.attr.model_copy(update={"post_ops": [link.op for link in links]})
        operands = (link.operand for link in links if link.operand)
        desc = self.desc.model_copy(update={"attr": attr})
        return replace(self, op=desc, inputs=(self.src, *operands))

    def described(self, dst: MemoryDesc, inputs: Sequence[MemoryDesc], **fields: Any) -> Descriptor:
        """A primitive's descriptor in these layouts, and with any other fields changed."""
        attr = with_operands(self.desc.attr, inputs[1:]) if inputs[1:] else self.desc.attr
        assert isinstance(self.op, Descriptor)
        return self.op.model_copy(update={"src": inputs[0], "dst": dst, "attr": attr} | fields)


class Link(NamedTuple):
    op: PostOp
    operand: Value | None = None


class Draft(NamedTuple):
    """A graph's contents, as passes take and give them. Nodes are in an order that can run."""

    inputs: dict[str, Value]
    nodes: list[Node]
    outputs: dict[str, Value]

    def uses(self) -> Counter[Value]:
        """How often each value is read, by a node or as an output."""
        read = (value for node in self.nodes for value in node.inputs)
        return Counter([*read, *self.outputs.values()])
