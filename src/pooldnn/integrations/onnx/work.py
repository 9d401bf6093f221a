"""The nodes of a model, or of one of its bodies, that are still to run."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pooldnn.core.lazy import cached_property
from pooldnn.integrations.onnx.errands import Errand
from pooldnn.integrations.onnx.evaluator import Evaluator, can_fold
from pooldnn.integrations.onnx.functions import is_importable
from pooldnn.integrations.onnx.model import Body, Model, Node, needed
from pooldnn.runtime.shelf import Shelf

MEASURING = ("Shape", "Size")
UNKNOWN = "networks have no such operator"


@dataclass(frozen=True)
class Work:
    """Nodes that are still to run, none of which reads only constants."""

    nodes: Sequence[Node]
    constants: Mapping[str, Any]
    outputs: Sequence[str]
    evaluator: Evaluator
    reasons: Mapping[Node, str] = field(default_factory=dict)  # of nodes that need the evaluator
    errands: Mapping[Node, Errand] = field(default_factory=dict)
    shelf: Shelf | None = None  # for its networks' weights

    @classmethod
    def of(cls, model: Model, evaluator: Evaluator, fed: Collection[str] = ()) -> Work:
        """The work of a whole model. `fed` names the inputs whose defaults are overridden."""
        known = {name: x for name, x in model.constants.items() if name not in fed}
        return cls._folded(needed(model.nodes, model.outputs), known, model.outputs, evaluator)

    def within(self, body: Body, node: Node) -> Work:
        """The work of one of a node's bodies."""
        own = {each.name for each in body.inputs}.union(*(each.outputs for each in body.nodes))
        outer = {n: self.constants[n] for n in node.reads if n in self.constants and n not in own}
        passed = {body.inputs[index].name: node.inputs[index] for index in node.invariants}
        outer |= {own: self.constants[n] for own, n in passed.items() if n in self.constants}
        inner = self._folded(body.nodes, outer | body.constants, body.outputs, self.evaluator)
        return replace(inner, shelf=self.shelf)

    @classmethod
    def _folded(
        cls,
        given: Iterable[Node],
        known: dict[str, Any],
        outputs: Sequence[str],
        evaluator: Evaluator,
    ) -> Work:
        nodes = []
        for node in given:
            if all(name in known for name in node.reads) and can_fold(node):
                known |= evaluator.fold(node, known)
            else:
                nodes.append(node)
        read = _read(nodes, outputs)
        return cls(nodes, {n: x for n, x in known.items() if n in read}, outputs, evaluator)

    @cached_property
    def read(self) -> dict[str, None]:
        """The names that the nodes and the outputs read."""
        return _read(self.nodes, self.outputs)

    @cached_property
    def variables(self) -> list[str]:
        """The names that the nodes and the outputs need from outside, other than constants."""
        made = {name for node in self.nodes for name in node.outputs}
        return [name for name in self.read if name not in made and name not in self.constants]


def _read(nodes: Iterable[Node], outputs: Iterable[str]) -> dict[str, None]:
    return dict.fromkeys([*(name for node in nodes for name in node.reads), *outputs])


def unknown_nodes(nodes: Sequence[Node], foldable: set[str]) -> dict[Node, str]:
    """The nodes that no sizes could put into a network, in bodies too."""
    unknown = {}
    for node in nodes:
        if node.operator in MEASURING or (foldable.issuperset(node.reads) and can_fold(node)):
            foldable.update(node.outputs)
        elif not is_importable(node.operator):
            unknown[node] = UNKNOWN
        else:
            for body in node.bodies.values():
                unknown |= unknown_nodes(body.nodes, foldable | body.constants.keys())
    return unknown
