"""Cutting a model into the stages that `stages.py` runs.

A *strict* stage, as `load` makes, takes nothing that needs the evaluator.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

from onnx import TensorProto, TypeProto

from pooldnn.core.errors import Unimplemented
from pooldnn.core.trace import Trace
from pooldnn.integrations.onnx.corrections.refusals import slides_too_widely
from pooldnn.integrations.onnx.errands import Computed, Surroundings
from pooldnn.integrations.onnx.evaluator import Evaluator
from pooldnn.integrations.onnx.functions import is_importable
from pooldnn.integrations.onnx.importer import integers, quantized
from pooldnn.integrations.onnx.inputs import Input, as_input, name_of_size
from pooldnn.integrations.onnx.model import Body, Model, Node
from pooldnn.integrations.onnx.protos import attributes_of, name_of
from pooldnn.integrations.onnx.runners import Runner, plain
from pooldnn.integrations.onnx.signatures import BySignature, Known
from pooldnn.integrations.onnx.stages import Apart, Part, Stage
from pooldnn.integrations.onnx.walk import Walk, walked
from pooldnn.integrations.onnx.whole import require_no_refusal
from pooldnn.integrations.onnx.work import MEASURING, UNKNOWN, Work

_CHECKED = quantized.IMPORTERS | integers.IMPORTERS


def first_stage(model: Model, evaluator: Evaluator, fed: Collection[str]) -> Stage:
    """A model's first stage, for `prepare`. `fed` names inputs whose defaults are overridden."""
    work = Work.of(model, evaluator, fed)
    reasons = {node: reason for node in work.nodes if (reason := _reason(node, model))}
    evaluator.require(reasons)
    return stage_of(replace(work, reasons=reasons), model.inputs, strict=False)


def _reason(node: Node, model: Model) -> str | None:
    """Why a node needs the evaluator, if that shows without any shape."""
    if (operator := node.operator) in MEASURING:
        return None
    if not is_importable(operator) or slides_too_widely(operator, attributes_of(node.proto)):
        return UNKNOWN
    for inner in (each for body in node.bodies.values() for each in body.nodes):
        if inner.operator != "Constant" and (reason := _reason(inner, model)):
            return f"in its graph, {inner}: {reason}"
    result = model.types.get(node.outputs[0], TypeProto()).tensor_type.elem_type
    if operator == "Softmax" and result == TensorProto.FLOAT16:
        return "ONNX's conformance tests round each of its steps to f16, as networks do not"
    return None


def part_of(work: Work, inputs: Collection[str], walk: Walk, trace: Trace) -> Part:
    """What a walk took, and the stage for what it left."""
    reasons = {**work.reasons, **{node: str(error) for node, error in walk.refused.items()}}
    rest = replace(
        work, nodes=walk.left, constants=walk.constants, reasons=reasons, errands=walk.errands
    )
    walk.graph.outputs |= {n: walk.values[n] for n in rest.variables if n not in inputs}
    template = walk.template() if walk.graph.outputs else None
    known = {name: walk.as_input(name) for name in rest.variables}
    following = stage_of(rest, known, trace, strict=walk.is_strict) if rest.nodes else None
    constants = {n: plain(walk.constants[n]) for n in work.outputs if n in walk.constants}
    return Part(template, walk.taken, following, constants, frozenset(rest.variables), walk.waiting)


def stage_of(
    work: Work, known: Mapping[str, Input], before: Trace | None = None, *, strict: bool
) -> Stage:
    """The first stage of some work. `known` describes what it reads, in the sizes of `before`."""
    ready, rest, known = {*work.variables, *work.constants}, [], dict(known)
    first, within = list[Apart](), list[Stage]()

    def compiled(node: Node, body: Body, known: Mapping[str, Input]) -> Runner:
        made = [name for name in body.outputs if all(name != each.name for each in body.inputs)]
        inner = work.within(body._replace(outputs=made), node)
        within.append(stage := stage_of(inner, known, before, strict=strict))
        return partial(stage.finish_from, inner.variables)

    for node in work.nodes:
        errand = work.errands.get(node)
        if not ((errand or node in work.reasons) and ready.issuperset(node.reads)):
            rest.append(node)
            continue
        ready.update(node.outputs)
        fixed = {name: work.constants[name] for name in node.reads if name in work.constants}
        known |= {name: as_input(name, x) for name, x in fixed.items()}
        reads = [name for name in node.reads if name not in fixed]
        if errand:
            limit = work.evaluator.options.memory_limit
            around = Surroundings(known, work.read, limit, partial(compiled, node))
            run = errand.runner(node, around)
            fixed = {name: fixed[name] for name in node.inputs if name in fixed}  # not its bodies'
            note = f"between networks: {node}: {errand.reason}"
        else:
            run = partial(work.evaluator.run, node)
            note = f"evaluator: {node}: {work.reasons[node]}"
        first.append(Apart(name_of(node.proto), note, reads, fixed, run))
        if isinstance(errand, Computed):
            known |= errand.results(node)
        else:
            known |= work.evaluator.inferred(node, known, work.constants)
    left = replace(work, nodes=rest)
    inputs = [known.get(name) or Input(name, None, None) for name in left.variables]
    if any(each.is_constant for each in inputs):  # its weights then come of a caller's data
        left = replace(left, shelf=None)
    usual = {name_of_size(each): each for each in before.expressions} if before else {}
    parts = BySignature(inputs, partial(_part, left, strict), usual)
    return Stage(first, within, left, inputs, parts)


def _part(work: Work, strict: bool, inputs: dict[str, Known], trace: Trace) -> Part:
    walk = walked(work, inputs, trace, strict=strict)
    if strict:
        require_no_refusal(walk)
    for node, refusal in walk.refused.items():
        # The evaluator has no operators of other domains, and takes nonsense for a scale.
        is_wrong = node.operator in _CHECKED and not isinstance(refusal, Unimplemented)
        if node.proto.domain or is_wrong:
            raise type(refusal)(f"{node}: {refusal}")
    return part_of(work, inputs, walk, trace)
