"""Reading, walking and checking ONNX's messages."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

from onnx import (
    IR_VERSION,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    checker,
    helper,
)

from pooldnn.core import checks
from pooldnn.core.errors import InvalidArguments, quoted

STANDARD_DOMAINS = ("", "ai.onnx")


def attributes_of(node: NodeProto) -> dict[str, Any]:
    """Those that the node spells out, with text decoded."""
    values = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    return {
        name: value.decode(errors="replace") if isinstance(value, bytes) else value
        for name, value in values.items()
    }


def operator_of(node: NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def literal_of(node: NodeProto) -> TensorProto | None:
    """The tensor that a Constant node holds."""
    is_constant = operator_of(node) == "Constant" and len(node.output) == len(node.attribute) == 1
    return node.attribute[0].t if is_constant and node.attribute[0].name == "value" else None


def label(node: NodeProto) -> str:
    """What an error calls a node. Many have no name, so their first output stands in."""
    return f"{operator_of(node)} node {quoted(node.name or next(iter(node.output), ''))}"


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [each.g for each in node.attribute if each.HasField("g")]


def all_nodes(graph: GraphProto | FunctionProto) -> Iterator[NodeProto]:
    """Those of branches and loop bodies too, each before the node that holds it."""
    for node in graph.node:
        for subgraph in subgraphs(node):
            yield from all_nodes(subgraph)
        yield node


def all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Initializers and attributes, at any depth."""
    graphs = [model.graph]
    for node in _nodes_and_functions(model):
        graphs += subgraphs(node)
        yield from (t for each in node.attribute for t in (each.t, *each.tensors))
    yield from (tensor for graph in graphs for tensor in graph.initializer)


def checked(model: ModelProto) -> ModelProto:
    """The model, if it is valid."""
    checks.instance("model", model, ModelProto)
    versions = (each.version for each in model.opset_import if each.domain in STANDARD_DOMAINS)
    opset, subject = max(versions, default=0), model
    if any(_is_withdrawn(node, opset) for node in _nodes_and_functions(model)):
        subject = deepcopy(model)
        for node in _nodes_and_functions(subject):
            if _is_withdrawn(node, opset):
                node.CopyFrom(_stand_in(node))
    with _validating("model"):
        checker.check_model(subject)
    return model


def checked_node(node: NodeProto, opset: int) -> NodeProto:
    """The node, if it is valid at that opset."""
    checks.instance("node", node, NodeProto)
    context = checker.C.CheckerContext()
    context.ir_version, context.opset_imports = IR_VERSION, {"": opset}
    with _validating("node"):
        checker.check_node(_stand_in(node) if _is_withdrawn(node, opset) else node, context)
    return node


@contextmanager
def _validating(what: str) -> Iterator[None]:
    try:
        yield
    except (checker.ValidationError, ValueError) as error:
        raise InvalidArguments(f"the {what} is invalid: {error}") from None


def _nodes_and_functions(model: ModelProto) -> list[NodeProto]:
    return [node for graph in (model.graph, *model.functions) for node in all_nodes(graph)]


def _is_withdrawn(node: NodeProto, opset: int) -> bool:
    """The checker rejects this version, though released exporters write it."""
    return node.op_type == "GroupNormalization" and 18 <= opset < 21


def _stand_in(node: NodeProto) -> NodeProto:
    """An operator with the same inputs and outputs."""
    return helper.make_node("InstanceNormalization", node.input, node.output, node.name)
