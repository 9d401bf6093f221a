"""Bring a model to one opset, so that nothing after it needs to know the older ones.

ONNX's version converter does the work. The nodes that it gets wrong are rewritten first, by the
rules of `old_operators`.
"""

from __future__ import annotations

from collections import ChainMap

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, checker, helper
from onnx.inliner import inline_local_functions, inline_selected_functions
from onnx.shape_inference import InferenceError, infer_shapes
from onnx.version_converter import ConvertError, convert_version

from pooldnn.core.errors import InvalidArguments, Unimplemented, message_of
from pooldnn.integrations.onnx.old_operators import SETTLED_SINCE, rewritten
from pooldnn.integrations.onnx.protos import (
    STANDARD_DOMAINS,
    all_nodes,
    label,
    literal_of,
    names_captured,
    names_made,
    opsets_of,
    set_opsets,
    subgraphs,
)
from pooldnn.integrations.onnx.rewriting import UPGRADED, Names, Scope

OPSET = 29
_IR_VERSION = 14
_FAILURES = ConvertError, InferenceError, checker.ValidationError, RuntimeError


def upgraded(model: ModelProto) -> ModelProto:
    """An equivalent of a valid model at `OPSET`, with its own functions inlined.

    The argument is never changed, and is itself the result if there is nothing to do. A model of a
    later opset keeps it. `Unimplemented` names a node that cannot be converted.
    """
    opsets = opsets_of(model)
    if opsets[""] >= OPSET and not model.functions:
        return model
    result = _copy(model, opsets)
    if result.functions:
        try:
            result = _inlined(result)
        except _FAILURES as error:
            raise InvalidArguments(f"the model is invalid: {_reason(error)}") from None
    if opsets[""] < OPSET:
        result = _converted(result, opsets[""])
    result.graph.ClearField("input")  # inference names the open sizes
    result.graph.input.extend(model.graph.input)
    return result


def _copy(model: ModelProto, opsets: dict[str, int]) -> ModelProto:
    graph = model.graph
    # Stated shapes are often stale, and inference stops where it disagrees with one.
    outputs = [ValueInfoProto(name=value.name) for value in graph.output]
    light = helper.make_graph(graph.node, graph.name, graph.input, outputs, graph.initializer)
    copy = helper.make_model(light, ir_version=max(model.ir_version, _IR_VERSION))
    copy.functions.extend(model.functions)
    # In a valid model, the functions' operators mean the same at its own opset.
    for owner in copy, *copy.functions:
        set_opsets(owner, opsets)
    return copy


def _declaration(tensor: TensorProto) -> ValueInfoProto:
    return helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)


def _inlined(model: ModelProto) -> ModelProto:
    """The model without functions. Calls get their default attributes, which the inliner drops."""
    while any(function.attribute_proto for function in model.functions):
        functions = {(each.domain, each.name, each.overload): each for each in model.functions}
        for node in all_nodes(model.graph):
            if function := functions.get((node.domain, node.op_type, node.overload)):
                given = {each.name for each in node.attribute}
                node.attribute.extend(a for a in function.attribute_proto if a.name not in given)
        inner = {(n.domain, n.op_type) for each in model.functions for n in all_nodes(each)}
        outermost = sorted({key[:2] for key in functions} - inner)
        model = inline_selected_functions(model, outermost)
        if len(model.functions) == len(functions):
            raise Unimplemented("the model's functions call each other in a cycle")
    return inline_local_functions(model)


def _converted(model: ModelProto, opset: int) -> ModelProto:
    model.opset_import.append(helper.make_opsetid(UPGRADED, 1))
    try:
        model = infer_shapes(model)
        scope = Scope(opset, Names(model.graph), ChainMap(), ChainMap())
        _rewrite(model.graph, scope, opsets_of(model))
        if all(is_settled(node, opset) for node in all_nodes(model.graph)):
            next(each for each in model.opset_import if not each.domain).version = OPSET
        else:
            model = convert_version(model, OPSET)
    except Unimplemented:
        raise
    except _FAILURES as error:
        complaint = f"cannot be converted from opset {opset}: {_reason(error)}"
        raise Unimplemented(f"{_culprit(model)} {complaint}") from None
    for node in all_nodes(model.graph):
        if node.domain in (UPGRADED, *STANDARD_DOMAINS):
            node.domain = ""
    model.opset_import.remove(helper.make_opsetid(UPGRADED, 1))
    return model


def _reason(error: Exception) -> str:
    return message_of(error).rpartition("failed: ")[2]


def is_settled(node: NodeProto, opset: int) -> bool:
    """Whether the converter, which is slow even on one node, would leave it as it is."""
    return node.domain not in STANDARD_DOMAINS or SETTLED_SINCE.get(node.op_type, OPSET) <= opset


def _rewrite(graph: GraphProto, outer: Scope, opsets: dict[str, int]) -> None:
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {n.output[0]: t for n in graph.node if (t := literal_of(n)) is not None}
    for value in graph.input:  # an initializer that is also an input is only a default
        constants.pop(value.name, None)
    values = *map(_declaration, graph.initializer), *graph.input, *graph.value_info, *graph.output
    scope = Scope(
        outer.opset,
        outer.names,
        outer.types.new_child({value.name: value.type for value in values}),
        outer.constants.new_child(constants),
    )
    nodes: list[NodeProto] = []
    for node in graph.node:
        for subgraph in subgraphs(node):
            _rewrite(subgraph, scope, opsets)
            if not all(is_settled(inner, scope.opset) for inner in subgraph.node):
                _convert_apart(subgraph, scope, opsets)
        nodes += rewritten(node, scope)
    graph.ClearField("node")
    graph.node.extend(nodes)


def _convert_apart(graph: GraphProto, outer: Scope, opsets: dict[str, int]) -> None:
    """Convert a branch or a loop's body as a model of its own, and hide it from the converter.

    That numbers the values which it adds graph by graph, so two could get one name.
    """
    captured = dict.fromkeys(filter(None, names_captured(graph)))
    alone = helper.make_model(graph, ir_version=_IR_VERSION)
    alone.graph.input.extend(ValueInfoProto(name=x, type=outer.types.get(x)) for x in captured)
    set_opsets(alone, opsets)
    result = convert_version(alone, OPSET).graph
    added = sorted(names_made(result) - names_made(alone.graph))
    fresh = {name: outer.names.new("converted") for name in added}
    for node in result.node:
        node.domain = UPGRADED if node.domain in STANDARD_DOMAINS else node.domain
        for names in node.input, node.output:
            names[:] = [fresh.get(name, name) for name in names]
    for tensor in result.initializer:
        tensor.name = fresh.get(tensor.name, tensor.name)
    del graph.node[:], graph.initializer[:]
    graph.node.extend(result.node)
    graph.initializer.extend(result.initializer)


def _culprit(model: ModelProto) -> str:
    """The node that stops the converter, which seldom names it. It is found by bisection."""
    nodes, trial = list(model.graph.node), ModelProto()
    passes, fails = 0, len(nodes)
    while fails - passes > 1:
        middle = (passes + fails) // 2
        trial.CopyFrom(model)
        del trial.graph.node[middle:], trial.graph.output[:]
        try:
            convert_version(trial, OPSET)
            passes = middle
        except _FAILURES:
            fails = middle
    return label(nodes[passes]) if nodes else "the model"
