"""Applying a rule to every node, in one sweep.

A rule looks at a node and at those before it. It answers with nodes that end in the same outputs,
with a value that equals the only output, or with None to leave it. New nodes take the old one's
place in the order, and meet the rule in their turn. A node goes when its last reader does.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from itertools import count
from typing import NamedTuple

from pooldnn.core.dtypes import DType
from pooldnn.core.mapped import let_go
from pooldnn.graph.ir.moves import Reshape, Transpose
from pooldnn.graph.ir.program import Names, Node, Op, Program
from pooldnn.graph.ir.values import Shape, Value, arrays_of

Answer = list[Node] | Value | None


class Settings(NamedTuple):
    """What the passes may do for one network."""

    direct: bool = False  # no convolution may be Winograd's
    bands: bool = True  # light layers may run a few rows at a time
    chains: bool = False  # a formula stays one that post-ops can state, for users' implementations
    fast: bool = False  # products may be made in scaled integers
    wide: bool = False  # results need not be rounded to the 16-bit floats that they are declared as


Pass = Callable[[Program, Settings], Program]


class Rewriter:
    """What a rule may ask about the nodes before its own."""

    def __init__(self, program: Program, settings: Settings) -> None:
        self.settings = settings
        self._program, self._readers, self._clock = program, program.readers(), count()
        self._producers: dict[Value, Node] = {}
        self._positions: dict[Node, int] = {}
        self._equals: dict[Value, Value] = {}

    def producer(self, value: Value) -> Node | None:
        return self._producers.get(value)

    def private_producer(self, value: Value) -> Node | None:
        """Its producer, if nothing else reads the value, so that the two nodes may become one."""
        return self._producers.get(value) if self._readers[value] == 1 else None

    def readers(self, value: Value) -> int:
        """How many nodes and outputs read it."""
        return self._readers[value]

    def position(self, node: Node) -> int:
        return self._positions[node]

    def apply(self, rule: Callable[[Node, Rewriter], Answer]) -> Program:
        pending = self._program.nodes[::-1]
        while pending:
            node = self._with_current_inputs(pending.pop())
            if (answer := rule(node, self)) is None:
                self._positions[node] = next(self._clock)
                self._producers |= dict.fromkeys(node.outputs, node)
                continue
            if isinstance(answer, Value):
                self._equals[node.output] = answer
                self._readers[answer] += self._readers.pop(node.output, 0)
            else:
                self._readers.update(value for new in answer for value in set(new.inputs))
                pending += reversed(answer)
            self._release(node)
        outputs = {name: self._equals.get(y, y) for name, y in self._program.outputs.items()}
        return Program(self._program.inputs, list(self._positions), outputs)

    def _with_current_inputs(self, node: Node) -> Node:
        if self._equals.keys().isdisjoint(node.inputs):
            return node
        current = [self._equals.get(value, value) for value in dict.fromkeys(node.inputs)]
        self._readers.subtract(current)  # two of its inputs may have become one
        self._readers.update(set(current))
        return replace(node, inputs=tuple(self._equals.get(x, x) for x in node.inputs))

    def _release(self, node: Node) -> None:
        unread = list(set(node.inputs))
        while unread:
            self._readers[value := unread.pop()] -= 1
            if value.is_constant:  # the rule may have read a model's weights, to make others
                let_go(arrays_of([value]))
            maker = self._producers.get(value)
            if maker and not any(self._readers[each] for each in maker.outputs):
                del self._positions[maker]
                for each in maker.outputs:
                    del self._producers[each]
                unread += set(maker.inputs)


class NewNodes:
    """The nodes that a rule adds before its last. It knows their shapes, so none is checked."""

    def __init__(self, names: Names) -> None:
        self.nodes, self._names = list[Node](), names

    def add(self, op: Op, shape: Shape, *inputs: Value, dtype: DType | None = None) -> Value:
        """Add a node and give its result, which by default has the dtype of its first input."""
        self.nodes.append(Node(op, inputs, (Value(shape, dtype or inputs[0].dtype),), self._names))
        return self.nodes[-1].output

    def reshaped(self, x: Value, shape: Shape) -> Value:
        return self.add(Reshape(shape), shape, x)

    def transposed(self, x: Value, axes: tuple[int, ...]) -> Value:
        return self.add(Transpose(axes), tuple(x.shape[axis] for axis in axes), x)


def at_every_node(rule: Callable[[Node, Rewriter], Answer]) -> Pass:
    """Make a pass of a rule."""

    @wraps(rule)
    def run_pass(program: Program, settings: Settings) -> Program:
        return Rewriter(program, settings).apply(rule)

    return run_pass
