"""Ops, the nodes that apply them, and a whole program. None ever changes, so passes share them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pooldnn.core.dtypes import Array
from pooldnn.core.symbols import is_open
from pooldnn.graph.ir.values import Recipe, Shape, TensorType, Value

Names = tuple[str, ...]


class Op(ABC):
    """What a node does: a frozen dataclass, with its shape rule and its NumPy model."""

    @abstractmethod
    def types(self, *inputs: Value) -> Sequence[TensorType]:
        """The types of its results. It raises unless the inputs fit, and so guards that."""

    @abstractmethod
    def compute(self, *inputs: Array) -> Sequence[Array]:
        """Its results, worked out in NumPy."""


def has_open_size(op: Op, result: Shape) -> bool:
    """Whether what the op does to inputs of fixed sizes still depends on an open one."""
    return any(map(is_open, (*result, *vars(op).values())))


@dataclass(frozen=True, eq=False)
class Node:
    """One use of an op."""

    op: Any
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    names: Names = ()  # of the model's nodes that it stands for

    @property
    def src(self) -> Value:
        """Its first input."""
        return self.inputs[0]

    @property
    def output(self) -> Value:
        """Its first result."""
        return self.outputs[0]


class Program(NamedTuple):
    """A model as nodes, which passes take and give. The nodes are in an order that can run."""

    inputs: dict[str, Value]
    nodes: list[Node]
    outputs: dict[str, Value]

    def readers(self) -> Counter[Value]:
        """How many nodes and outputs read each value."""
        read = (value for node in self.nodes for value in set(node.inputs))
        return Counter([*read, *self.outputs.values()])


def computed(nodes: Sequence[Node], results: Sequence[Value]) -> list[Array]:
    """The results' arrays, by the NumPy models of nodes with only constants and no open size."""
    made: dict[Value, Array] = {}

    def array(x: Value) -> Array:
        if isinstance(x.contents, Recipe):
            return np.asarray(x.contents.make(*x.contents.sizes), x.dtype.numpy).reshape(x.shape)
        return x.constant if x.is_constant else made[x]

    for node in nodes:
        made |= zip(node.outputs, node.op.compute(*map(array, node.inputs)), strict=True)
    return list(map(array, results))
