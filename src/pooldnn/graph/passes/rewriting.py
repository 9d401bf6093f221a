"""Applying a rule to every node, in one sweep.

A rule looks at a node and at those before it. It answers with nodes that end in the same output,
with a value that equals the output, or with None to leave it. New nodes take the old one's place
in the order, and meet the rule in their turn. A node goes when its last reader does.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import wraps

from pooldnn.graph.nodes import Draft, Node, Value

Answer = list[Node] | Value | None


class Sweep:
    """What a rule may ask about the nodes before its own."""

    def __init__(self, draft: Draft) -> None:
        self._draft, self._uses, self._clock = draft, draft.uses(), itertools.count()
        self._producers: dict[Value, Node] = {}
        self._positions: dict[Value, int] = {}
        self._equals: dict[Value, Value] = {}

    def producer(self, value: Value) -> Node | None:
        return self._producers.get(value)

    def private_producer(self, value: Value) -> Node | None:
        """Its producer, if nothing else reads the value, so that the two nodes may become one."""
        return self._producers.get(value) if self._uses[value] == 1 else None

    def position(self, node: Node) -> int:
        return self._positions[node.output]

    def apply(self, rule: Callable[[Node, Sweep], Answer]) -> Draft:
        pending = self._draft.nodes[::-1]
        while pending:
            node = pending.pop()
            if any(value in self._equals for value in node.inputs):
                node = replace(node, inputs=tuple(map(self._current, node.inputs)))
            if (answer := rule(node, self)) is None:
                self._producers[node.output], self._positions[node.output] = node, next(self._clock)
                continue
            if isinstance(answer, Value):
                self._equals[node.output] = answer
                self._uses[answer] += self._uses.pop(node.output, 0)
            else:
                self._uses.update(value for new in answer for value in new.inputs)
                pending += reversed(answer)
            self._release(node)
        outputs = {name: self._current(value) for name, value in self._draft.outputs.items()}
        return Draft(self._draft.inputs, list(self._producers.values()), outputs)

    def _current(self, value: Value) -> Value:
        return self._equals.get(value, value)

    def _release(self, node: Node) -> None:
        unread = list(node.inputs)
        while unread:
            value = unread.pop()
            self._uses[value] -= 1
            if not self._uses[value] and value in self._producers:
                unread += self._producers.pop(value).inputs


def at_every_node(rule: Callable[[Node, Sweep], Answer]) -> Callable[[Draft], Draft]:
    """Make a pass of a rule."""

    @wraps(rule)
    def run_pass(draft: Draft) -> Draft:
        return Sweep(draft).apply(rule)

    return run_pass
