"""Importing a model at its typical sizes, to tell whether and how `load` takes it."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from onnx import ValueInfoProto

from pooldnn.core.symbols import Expression
from pooldnn.core.trace import Trace
from pooldnn.graph.options import Options
from pooldnn.graph.ports import TensorInfo
from pooldnn.graph.template import Template
from pooldnn.integrations.onnx.declarations import input_of
from pooldnn.integrations.onnx.evaluator import Evaluator
from pooldnn.integrations.onnx.model import Model
from pooldnn.integrations.onnx.open_network import Outline
from pooldnn.integrations.onnx.signatures import BySignature, Known
from pooldnn.integrations.onnx.stages import Part
from pooldnn.integrations.onnx.staging import part_of
from pooldnn.integrations.onnx.walk import walked
from pooldnn.integrations.onnx.whole import (
    distinct_outputs,
    grouped,
    refusal_of,
    require_no_refusal,
    tensor_inputs,
    whole_template,
)
from pooldnn.integrations.onnx.work import Work, unknown_nodes
from pooldnn.runtime.shelf import Shelf


def outline_of(model: Model, options: Options, shelf: Shelf | None = None) -> Outline:
    """Import a model. `Unimplemented` names every node that cannot go into a network."""
    inputs, work = tensor_inputs(model), Work.of(model, Evaluator(model, options))
    templates = BySignature(inputs, partial(_first_part, replace(work, shelf=shelf)))
    names = distinct_outputs([each.name for each in inputs], model.outputs)
    typical: Template | Part | None
    if all(each.form for each in inputs):
        typical, _ = templates.at([each.hollow for each in inputs])
    else:
        typical = templates.try_typical()
    if not typical and (unknown := unknown_nodes(work.nodes, set(work.constants))):
        raise refusal_of(unknown)
    several_calls = None
    if isinstance(typical, Part) and typical.following:
        typical.following.check()
        several_calls = f"these nodes make the model several networks:{grouped(typical.waiting)}"
    whole = typical if isinstance(typical, Template) else None
    outputs = list(map(partial(_output, model, whole), model.outputs, names))
    results = dict(zip(names, model.outputs, strict=True))
    return Outline(inputs, outputs, results, model.about, several_calls, templates)


def _first_part(work: Work, inputs: dict[str, Known], trace: Trace) -> Template | Part:
    require_no_refusal(walk := walked(work, inputs, trace, strict=True))
    return part_of(work, inputs, walk, trace) if walk.left else whole_template(work, inputs, walk)


def _output(model: Model, typical: Template | None, name: str, distinct: str) -> TensorInfo:
    """An output as importing found it, or as ONNX infers it if importing fixed a size."""
    inferred = input_of(ValueInfoProto(name=name, type=model.types.get(name)))
    if not typical:
        return TensorInfo(distinct, inferred.dtype, inferred.dims)
    value = typical.outputs[distinct]
    shape = tuple(size.text if isinstance(size, Expression) else size for size in value.shape)
    return TensorInfo(distinct, value.dtype.numpy, inferred.dims if typical.pins_a_size else shape)
