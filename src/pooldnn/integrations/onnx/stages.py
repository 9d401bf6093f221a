"""Run any model, by turns on ONNX's evaluator and in networks.

A stage gives the evaluator every node that must go there and is ready. Then it puts all that can
follow into one network, and leaves the rest to the next stage. Only a run shows what shapes the
evaluator gives, so a stage plans when it first sees them.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from textwrap import indent
from typing import Any

import numpy as np
from onnx import TensorProto, TypeProto

from pooldnn.core.errors import Unimplemented
from pooldnn.graph.network import Network
from pooldnn.integrations.onnx.corrections.refusals import slides_too_widely
from pooldnn.integrations.onnx.evaluator import Evaluator
from pooldnn.integrations.onnx.importer import quantized
from pooldnn.integrations.onnx.importer.walk import IMPORTERS, MEASURING, UNKNOWN, Walk, folded
from pooldnn.integrations.onnx.inputs import Form, Input
from pooldnn.integrations.onnx.model import Model, Node
from pooldnn.integrations.onnx.plans import planner
from pooldnn.integrations.onnx.protos import attributes_of

# Networks also move bytes about. Other integers are mostly sizes and indices.
_HOPEFUL = {*map(TensorProto.DataType.Value, ["UNDEFINED", "FLOAT16", "FLOAT", "DOUBLE", "UINT8"])}
_HOPEFUL.add(TensorProto.INT8)


@dataclass(frozen=True)
class Work:
    """What is still to be done."""

    nodes: Sequence[Node]
    constants: Mapping[str, Any]
    outputs: Sequence[str]
    reasons: Mapping[Node, str]  # for the nodes that are known to need the evaluator
    evaluator: Evaluator

    @classmethod
    def of(cls, model: Model, fed: frozenset[str], evaluator: Evaluator) -> Work:
        """`fed` names the inputs whose defaults are overridden."""
        constants = {name: x for name, x in model.constants.items() if name not in fed}
        nodes, constants = folded(model.nodes, constants, model.outputs, evaluator)
        reasons = {node: reason for node in nodes if (reason := _reason(node, model))}
        return cls(nodes, constants, model.outputs, reasons, evaluator)

    @property
    def variables(self) -> list[str]:
        """What the nodes and the outputs need from outside."""
        made = {name for node in self.nodes for name in node.outputs}
        read = dict.fromkeys([*(name for node in self.nodes for name in node.reads), *self.outputs])
        return [name for name in read if name not in made and name not in self.constants]


def _reason(node: Node, model: Model) -> str | None:
    """Why it needs the evaluator, if that shows without any shape."""
    if node.operator in MEASURING:
        return None
    if node.operator not in IMPORTERS or slides_too_widely(
        node.operator, attributes_of(node.proto)
    ):
        return UNKNOWN
    result = model.types.get(node.outputs[0], TypeProto()).tensor_type.elem_type
    if node.operator == "Softmax" and result == TensorProto.FLOAT16:
        return "ONNX's conformance tests round each of its steps to f16, as networks do not"
    if result not in _HOPEFUL and not node.operator.endswith("Integer"):
        return "its result is not of a float type that networks compute in"
    return None


@dataclass(frozen=True)
class _Plan:
    network: Network | None
    taken: Sequence[Node]
    inputs: Sequence[str]
    outputs: Sequence[str]
    following: Stage | None
    constants: Mapping[str, Any]  # those among the model's outputs


class Stage:
    def __init__(self, work: Work) -> None:
        ready, rest = {*work.variables, *work.constants}, []
        self._first: list[Node] = []
        for node in work.nodes:
            if node in work.reasons and ready.issuperset(node.reads):
                ready.update(node.outputs)
                self._first.append(node)
            else:
                rest.append(node)
        self._work = replace(work, nodes=rest)
        self._variables = self._work.variables
        self._plan_for = planner(self._planned)
        self._latest: _Plan | None = None

    def run(self, values: dict[str, Any]) -> Stage | None:
        """Add this stage's results to `values`, and give the next stage."""
        for node in self._first:
            fixed = self._work.constants
            reads = {n: values[n] if n in values else fixed[n] for n in node.reads}
            for name, value in self._work.evaluator.run(node, reads).items():
                # A result may be a view of a constant or of an input, and callers write to theirs.
                values[name] = deepcopy(value) if name in self._work.outputs else value
        self._latest = plan = self._plan_for([values[name] for name in self._variables])
        if plan.network:
            results = plan.network(*[_native(values[name]) for name in plan.inputs])
            listed = results if len(plan.outputs) > 1 else [results]
            values.update(zip(plan.outputs, listed, strict=True))
        for name, constant in plan.constants.items():
            values[name] = deepcopy(constant)
        return plan.following

    def explain(self, declared: Mapping[str, Input]) -> Iterator[str]:
        """For the latest shapes, or else for those that the model declares."""
        yield from (f"evaluator: {node}: {self._work.reasons[node]}" for node in self._first)
        inputs = [declared.get(name) for name in self._variables]
        forms = [each and each.form for each in inputs]
        plan = self._latest or (self._plan_for(forms) if all(forms) else None)
        if plan is None:
            for node in self._work.nodes:
                reason = self._work.reasons.get(node)
                yield f"planned when first run: {node}" + (f": {reason}" if reason else "")
            return
        if plan.network:
            yield f"network of {len(plan.taken)} nodes:\n{indent(plan.network.explain(), '  ')}"
        if plan.following:
            yield from plan.following.explain(declared)

    def _planned(self, forms: Sequence[Form | None]) -> _Plan:
        work = self._work
        walk = Walk(work.constants, dict(zip(self._variables, forms, strict=True)), work.evaluator)
        walk.visit(work.nodes, work.outputs, avoiding=work.reasons)
        for node, refusal in walk.refused.items():
            # The evaluator has no operators of other domains, and takes nonsense for a scale.
            is_wrong = node.operator in quantized.IMPORTERS and not isinstance(
                refusal, Unimplemented
            )
            if node.proto.domain or is_wrong:
                raise type(refusal)(f"{node}: {refusal}")
        reasons = {**work.reasons, **{node: str(error) for node, error in walk.refused.items()}}
        rest = Work(walk.left, walk.constants, work.outputs, reasons, work.evaluator)
        outputs = [name for name in rest.variables if name not in self._variables]
        network = None
        try:
            for name in outputs:
                walk.graph.output(name, walk.values[name])
            if outputs:
                network = work.evaluator.options.network(walk.graph)
        except Unimplemented as error:
            reasons |= dict.fromkeys(walk.taken, str(error))
            left = {*walk.taken, *walk.left}
            rest = replace(rest, nodes=[node for node in work.nodes if node in left])
        following = Stage(rest) if rest.nodes else None
        constants = {name: walk.constants[name] for name in work.outputs if name in walk.constants}
        return _Plan(network, walk.taken, walk.inputs, outputs, following, constants)


def _native(x: Any) -> Any:
    return np.asarray(x, None if x.dtype.isnative else x.dtype.newbyteorder("="))
