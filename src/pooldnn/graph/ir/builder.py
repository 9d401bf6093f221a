"""Building a program, one node at a time."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from pooldnn.core.errors import Unimplemented
from pooldnn.core.layouts import DESCRIBED_RANKS
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.core.symbols import is_open
from pooldnn.graph.ir.moves import Transpose, View
from pooldnn.graph.ir.program import Node, Op, Program, has_open_size
from pooldnn.graph.ir.sizes import worked_out
from pooldnn.graph.ir.values import Blocked, Quantized, Value


class NeedsFixedSizes(Unimplemented):
    """A refusal that would not be if the open sizes were numbers."""


class RunsApart(Unimplemented):
    """A node that no program can hold, though it can run between two. Its text says why."""


class Builder:
    """A program that grows. Each node is checked, and its types found, as it is added."""

    def __init__(self) -> None:
        self.inputs: dict[str, Value] = {}
        self.outputs: dict[str, Value] = {}
        self._nodes: list[Node] = []
        self._producers: dict[Value, Node] = {}
        self._name: str | None = None

    def add(self, op: Op, *inputs: Value, layout: MemoryDesc | None = None) -> Value:
        """The op's first result. A view of a constant needs no node, nor does shape arithmetic."""
        types = op.types(*inputs)
        if all(x.contents is not None for x in inputs) and not has_open_size(op, types[0].shape):
            if isinstance(op, View) and inputs[0].is_constant:
                return viewed(op, inputs[0])
            if result := worked_out(op, inputs, types[0]):
                return result
        if sum(map(is_open, types[0].shape)) > DESCRIBED_RANKS[-1]:
            raise NeedsFixedSizes(f"it has over {DESCRIBED_RANKS[-1]} axes of open sizes")
        outputs = tuple(Value(*each, layout) for each in types)
        name = self._name or f"{type(op).__name__.lower()}{len(self._nodes)}"
        self._nodes.append(Node(op, inputs, outputs, (name,)))
        self._producers |= dict.fromkeys(outputs, self._nodes[-1])
        return outputs[0]

    def inner(self) -> Builder:
        """A builder for a body of the node that is being added. It may read this one's values."""
        inner = Builder()
        inner._name = self._name
        return inner

    def producer(self, value: Value) -> Node | None:
        """The node that makes a value, or None for an input or a constant."""
        return self._producers.get(value)

    @contextmanager
    def naming(self, name: str) -> Iterator[None]:
        """Give this name to the nodes that are added meanwhile."""
        outer, self._name = self._name, name
        try:
            yield
        finally:
            self._name = outer

    def __len__(self) -> int:
        return len(self._nodes)

    @property
    def program(self) -> Program:
        """The program as it stands now."""
        return Program(dict(self.inputs), list(self._nodes), dict(self.outputs))


def viewed(op: Op, constant: Value) -> Value:
    """A view of a constant, over the same memory. Quantized numbers stay quantized."""
    if isinstance(contents := constant.contents, Quantized):
        return Value.of(contents.moved(lambda array: op.compute(array)[0]))
    if isinstance(contents, Blocked) and isinstance(op, Transpose):
        return Value.of(contents.transposed(op.axes))
    return Value.of(op.compute(constant.constant)[0])
