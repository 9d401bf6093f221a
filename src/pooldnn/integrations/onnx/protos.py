"""Reading, walking and checking ONNX's messages."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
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
from pooldnn.core.errors import InvalidArguments, message_of, printable, quoted

AnyGraph = GraphProto | FunctionProto

STANDARD_DOMAINS = ("", "ai.onnx")
# The checker rejects these operators at these opsets, though released exporters write them.
_UNOFFICIAL = {"GroupNormalization": range(18, 21), "LayerNormalization": range(17)}
_WITH_SUBGRAPHS = {"If", "Loop", "Scan", "SequenceMap"}
UNCHECKED = "pooldnn.unchecked"  # the checker passes any node of a domain that it does not know


def attributes_of(node: NodeProto) -> dict[str, Any]:
    """The attributes that the node spells out, with text decoded."""
    values = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    return {
        name: value.decode(errors="replace") if isinstance(value, bytes) else value
        for name, value in values.items()
    }


def operator_of(node: NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def opsets_of(owner: ModelProto | FunctionProto) -> dict[str, int]:
    """The versions that it imports by domain, with the standard one under its short name."""
    return {"" if i.domain in STANDARD_DOMAINS else i.domain: i.version for i in owner.opset_import}


def set_opsets(owner: ModelProto | FunctionProto, opsets: Mapping[str, int]) -> None:
    """Make it import these versions, by domain, and no others."""
    del owner.opset_import[:]
    owner.opset_import.extend(helper.make_opsetid(*each) for each in opsets.items())


def literal_of(node: NodeProto) -> TensorProto | None:
    """The tensor that a Constant node holds."""
    is_constant = operator_of(node) == "Constant" and len(node.output) == len(node.attribute) == 1
    return node.attribute[0].t if is_constant and node.attribute[0].name == "value" else None


def name_of(node: NodeProto) -> str:
    """A node's name. Many have none, so their first output stands in."""
    return node.name or next(filter(None, node.output), "")


def label(node: NodeProto) -> str:
    """What an error calls a node."""
    return f"{printable(operator_of(node))} node {quoted(name_of(node))}"


def subgraphs(node: NodeProto) -> list[GraphProto]:
    if not node.domain and node.op_type not in _WITH_SUBGRAPHS:  # reading attributes is slow
        return []
    return [each.g for each in node.attribute if each.HasField("g")]


def names_read(node: NodeProto) -> list[str]:
    """A node's inputs, and the values of the graph around it that its branches and bodies read."""
    names: list[str] = node.input[:]
    for graph in subgraphs(node):
        names += names_captured(graph)
    return names


def names_made(graph: GraphProto) -> set[str]:
    """The names of a graph's inputs, its initializers and its own nodes' outputs."""
    given = {value.name for value in (*graph.input, *graph.initializer)}
    return given | {name for node in graph.node for name in node.output}


def names_captured(graph: GraphProto) -> list[str]:
    """The values that a branch or a loop's body reads from the graphs around it."""
    own, read = names_made(graph), [name for node in graph.node for name in names_read(node)]
    return [name for name in (*read, *(value.name for value in graph.output)) if name not in own]


def all_nodes(graph: AnyGraph) -> Iterator[NodeProto]:
    """A graph's nodes, with those of branches and loop bodies before the node that holds them."""
    for node in graph.node:
        for subgraph in subgraphs(node):
            yield from all_nodes(subgraph)
        yield node


def all_graphs(model: ModelProto) -> list[AnyGraph]:
    """The main graph, the functions, and their branches and loop bodies at any depth."""
    graphs: list[AnyGraph] = [model.graph, *model.functions]
    for graph in graphs:
        graphs += [inner for node in graph.node for inner in subgraphs(node)]
    return graphs


def nodes_of(graphs: Iterable[AnyGraph]) -> list[NodeProto]:
    return [node for graph in graphs for node in graph.node]


def all_tensors(graphs: list[AnyGraph]) -> list[TensorProto]:
    """The tensors of initializers and attributes. A sparse one gives its parts and its shape."""
    attributes = [each for node in nodes_of(graphs) for each in node.attribute]
    tensors = [each.t for each in attributes if each.HasField("t")]
    sparse = [each.sparse_tensor for each in attributes if each.HasField("sparse_tensor")]
    for graph in graphs:
        if isinstance(graph, GraphProto):
            tensors += graph.initializer
            sparse += graph.sparse_initializer
    for each in sparse:
        dense = TensorProto(name=each.values.name, data_type=each.values.data_type, dims=each.dims)
        tensors += each.values, each.indices, dense
    return tensors


def require_valid(model: ModelProto, nodes: list[NodeProto]) -> None:
    """Run ONNX's checker on a model with these nodes. Its inputs and outputs need no shapes."""
    ports = [*model.graph.input, *model.graph.output]
    declared = [deepcopy(port.type) for port in ports]
    scalar = helper.make_tensor_type_proto(TensorProto.FLOAT, ())
    for port in ports:
        port.type.CopyFrom(scalar)
    with _validating("model", nodes, opsets_of(model)[""]):
        checker.check_model(model)
    for port, own in zip(ports, declared, strict=True):
        port.type.CopyFrom(own)


def checked_node(node: NodeProto, opset: int) -> NodeProto:
    """The node, if it is valid at that opset."""
    checks.instance("node", node, NodeProto)
    context = checker.C.CheckerContext()
    context.ir_version, context.opset_imports = IR_VERSION, {"": opset, UNCHECKED: 1}
    with _validating("node", [subject := deepcopy(node)], opset):
        checker.check_node(subject, context)
    return node


@contextmanager
def _validating(what: str, nodes: list[NodeProto], opset: int) -> Iterator[None]:
    """Hide the unofficial operators from the checker, and make its errors ours."""
    unofficial = {name for name, opsets in _UNOFFICIAL.items() if opset in opsets}
    hidden = [node for node in nodes if node.op_type in unofficial and not node.domain]
    for node in hidden:
        node.domain = UNCHECKED
    try:
        yield
    except (checker.ValidationError, ValueError) as error:
        raise InvalidArguments(f"the {what} is invalid: {message_of(error)}") from None
    for node in hidden:
        node.domain = ""
