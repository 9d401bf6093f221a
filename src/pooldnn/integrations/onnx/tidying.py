"""Mend what ONNX's tools refuse or trust in a model, and ONNX Runtime lets pass."""

from __future__ import annotations

from graphlib import CycleError, TopologicalSorter

import numpy as np
from onnx import (
    IR_VERSION,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    defs,
    helper,
    numpy_helper,
)

from pooldnn.core.errors import InvalidArguments, message_of, quoted
from pooldnn.integrations.onnx.protos import (
    UNCHECKED,
    AnyGraph,
    all_nodes,
    label,
    names_read,
    opsets_of,
    set_opsets,
)
from pooldnn.integrations.onnx.upgrade import OPSET, is_settled


def tidy(model: ModelProto, graphs: list[AnyGraph]) -> None:
    """Change a model with these graphs in place, and keep its meaning."""
    domains = {UNCHECKED}
    for graph in reversed(graphs):  # sorting copies nodes, so what they hold must be done first
        domains |= _tidy(graph)
    # Before IR 3 there was only one opset. Later, ONNX Runtime takes none to mean the newest.
    opsets = dict.fromkeys(domains, 1) | {"": 1 if model.ir_version < 3 else OPSET}
    model.ir_version = max(model.ir_version, IR_VERSION)  # later ones only allow more
    for owner in *model.functions, model:
        opsets |= opsets_of(owner)
    set_opsets(model, opsets)
    for function in model.functions:
        own = opsets | opsets_of(function)
        if all(_means_the_same(node, own[""], opsets[""]) for node in all_nodes(function)):
            own[""] = opsets[""]
        set_opsets(function, own)


def _means_the_same(node: NodeProto, *opsets: int) -> bool:
    """Whether a node means the same at these opsets. The checker allows it only one version."""
    name = node.op_type
    versions = {defs.get_schema(name, n).since_version for n in opsets if defs.has(name, n)}
    return len(versions) < 2 or is_settled(node, min(opsets))


def _tidy(graph: AnyGraph) -> set[str]:
    """Mend one graph, and give the domains of its nodes."""
    if not graph.name:
        graph.name = "graph"
    del graph.value_info[:]  # they are often stale
    if isinstance(graph, GraphProto):
        graph.initializer.extend(map(_dense, graph.sparse_initializer))
        del graph.sparse_initializer[:]
    nodes = list(graph.node)
    for node in nodes:
        if node.domain == "ai.onnx":
            node.domain = ""
        if node.op_type == "SimplifiedLayerNormalization":  # ONNX Runtime's, in ONNX's own domain
            node.domain = node.domain or "com.microsoft"
        for each in node.attribute if node.op_type == "Constant" else ():
            if each.HasField("sparse_tensor"):
                each.CopyFrom(helper.make_attribute("value", _dense(each.sparse_tensor)))
    _sort(graph, nodes)
    return {node.domain for node in nodes}


def _dense(sparse: SparseTensorProto) -> TensorProto:
    """The whole tensor. A sparse one's indices count through the elements, or are coordinates."""
    name = sparse.values.name
    try:
        values, at = map(numpy_helper.to_array, (sparse.values, sparse.indices))
        dense = np.zeros(sparse.dims, values.dtype)
        dense.flat[np.ravel_multi_index(at.T, dense.shape) if at.ndim > 1 else at] = values
        return numpy_helper.from_array(dense, name)
    except (ValueError, TypeError, LookupError) as error:
        reason = message_of(error)
        raise InvalidArguments(f"cannot read the tensor {quoted(name)}: {reason}") from None


def _sort(graph: AnyGraph, nodes: list[NodeProto]) -> None:
    """Put each node after those that it reads. An order that will do is kept."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.output[:] if name}
    needs = [[makers[name] for name in names_read(node) if name in makers] for node in nodes]
    if all(maker < index for index, each in enumerate(needs) for maker in each):
        return
    try:
        ordered = [nodes[i] for i in TopologicalSorter(dict(enumerate(needs))).static_order()]
    except CycleError as error:
        culprit = label(nodes[min(error.args[1])])
        raise InvalidArguments(f"the model has a cycle: {culprit} needs its own result") from None
    graph.ClearField("node")
    graph.node.extend(ordered)
