"""The operators that ONNX defines as functions of others. A network takes their bodies."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from onnx import IR_VERSION, ValueInfoProto, defs, helper
from onnx.checker import ValidationError
from onnx.inliner import inline_selected_functions
from onnx.shape_inference import InferenceError

from pooldnn.core.errors import Unimplemented, message_of
from pooldnn.integrations.onnx.declarations import type_of
from pooldnn.integrations.onnx.importer import IMPORTERS
from pooldnn.integrations.onnx.inputs import Input
from pooldnn.integrations.onnx.model import Model, Node, model_of
from pooldnn.integrations.onnx.upgrade import OPSET

_LEFT_OUT = {"SequenceMap"}  # networks hold no sequences


@cache
def is_function(operator: str) -> bool:
    if operator in _LEFT_OUT or not defs.has(operator):
        return False
    schema: Any = defs.get_schema(operator)
    return bool(schema.has_function or schema.has_context_dependent_function)


def is_importable(operator: str) -> bool:
    """Whether a network may take it, for some inputs."""
    return operator in IMPORTERS or is_function(operator)


def body_of(node: Node, inputs: Mapping[str, Input], constants: Mapping[str, Any]) -> Model:
    """A model that does what the node does, between the same names."""
    declared = [helper.make_value_info(name, type_of(each)) for name, each in inputs.items()]
    outputs = [ValueInfoProto(name=name) for name in node.outputs if name]
    graph = helper.make_graph([node.proto], "function", declared, outputs)
    opsets, selected = [helper.make_opsetid("", OPSET)], [("", node.operator)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
    try:
        model = inline_selected_functions(model, selected, inline_schema_functions=True)
    except (InferenceError, ValidationError, RuntimeError, ValueError) as error:
        raise Unimplemented(f"ONNX gives no body for it: {message_of(error)}") from None
    if any(inner.op_type == node.operator for inner in model.graph.node):
        raise Unimplemented("ONNX gives no body for it")
    body = model_of(model, {}, len(declared))
    return replace(body, constants=body.constants | dict(constants))
