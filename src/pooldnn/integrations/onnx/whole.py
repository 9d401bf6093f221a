"""Importing a whole model as one program, or saying which nodes keep it from being one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from pooldnn.core.errors import Unimplemented, printable, quoted
from pooldnn.graph.template import Template
from pooldnn.integrations.onnx.inputs import Input
from pooldnn.integrations.onnx.model import Model, Node
from pooldnn.integrations.onnx.protos import name_of
from pooldnn.integrations.onnx.walk import Walk
from pooldnn.integrations.onnx.work import Work, unknown_nodes


def tensor_inputs(model: Model) -> list[Input]:
    """The inputs that have no default. It refuses one that a network cannot take."""
    for name in model.required:
        if model.inputs[name].dtype is None:
            raise Unimplemented(f"the input {quoted(name)} is not a tensor of a known type")
    return [model.inputs[name] for name in model.required]


def require_no_refusal(walk: Walk) -> None:
    reasons = {node: str(error) for node, error in walk.refused.items()}
    if reasons := reasons | unknown_nodes(walk.left, set(walk.constants)):
        raise refusal_of(reasons)


def whole_template(work: Work, inputs: Collection[str], walk: Walk) -> Template:
    """The template of a walk that took every node."""
    names = distinct_outputs(list(inputs), work.outputs)
    walk.graph.outputs.update(zip(names, map(walk.value, work.outputs), strict=True))
    return walk.template()


def distinct_outputs(inputs: Sequence[str], outputs: Sequence[str]) -> list[str]:
    """The outputs' names in a network. A model may give one value twice, or an input."""
    taken = dict.fromkeys(inputs)
    for name in outputs:
        while name in taken:
            name += "'"
        taken[name] = None
    return list(taken)[len(inputs) :]


def refusal_of(reasons: Mapping[Node, str]) -> Unimplemented:
    complaint = "a network cannot take these nodes, which `prepare` may run"
    return Unimplemented(f"{complaint}:{grouped(reasons)}")


def grouped(reasons: Mapping[Node, str]) -> str:
    """A line for each operator and reason."""
    groups = defaultdict[tuple[str, str], list[str]](list)
    for node, reason in reasons.items():
        groups[printable(node.operator), reason].append(quoted(name_of(node.proto)))
    return "".join(
        f"\n  {operator} node{'s' * (len(names) > 1)} {', '.join(names)}: {reason}"
        for (operator, reason), names in groups.items()
    )
