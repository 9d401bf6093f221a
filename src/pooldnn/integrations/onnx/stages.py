"""Run any model, by turns on ONNX's evaluator and in networks.

A stage gives the evaluator every node that must go there and is ready. Then it puts all that can
follow into one network, and leaves the rest to the next stage. Only a run shows what the evaluator
gives, so a stage imports its network when it first runs. The sizes that may vary stay open in it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from textwrap import indent
from typing import Any

import numpy as np
from onnx import TensorProto, TypeProto

from pooldnn.core.errors import Unimplemented
from pooldnn.core.trace import Trace
from pooldnn.graph.network import BySizes, Network, network_of
from pooldnn.graph.template import Template
from pooldnn.integrations.onnx.corrections.refusals import slides_too_widely
from pooldnn.integrations.onnx.evaluator import Evaluator, plain
from pooldnn.integrations.onnx.functions import is_importable
from pooldnn.integrations.onnx.importer import integers, quantized
from pooldnn.integrations.onnx.inputs import Input, declared
from pooldnn.integrations.onnx.model import Model, Node
from pooldnn.integrations.onnx.protos import attributes_of
from pooldnn.integrations.onnx.signatures import BySignature, Known, key_of
from pooldnn.integrations.onnx.walk import MEASURING, UNKNOWN, Work, walked

_CHECKED = quantized.IMPORTERS | integers.IMPORTERS


def first_stage(model: Model, evaluator: Evaluator, fed: Collection[str]) -> Stage:
    """`fed` names the inputs whose defaults are overridden."""
    work = Work.of(model, evaluator, fed)
    reasons = {node: reason for node in work.nodes if (reason := _reason(node, model))}
    evaluator.require(reasons)
    return Stage(replace(work, reasons=reasons), model.inputs)


def _reason(node: Node, model: Model) -> str | None:
    """Why it needs the evaluator, if that shows without any shape."""
    if node.operator in MEASURING:
        return None
    if not is_importable(node.operator) or slides_too_widely(
        node.operator, attributes_of(node.proto)
    ):
        return UNKNOWN
    result = model.types.get(node.outputs[0], TypeProto()).tensor_type.elem_type
    if node.operator == "Softmax" and result == TensorProto.FLOAT16:
        return "ONNX's conformance tests round each of its steps to f16, as networks do not"
    return None


@dataclass(frozen=True)
class _Part:
    """The nodes of a stage that went into a network, and what is left after them."""

    template: Template | None
    taken: Sequence[Node]
    following: Stage | None
    constants: Mapping[str, Any]  # those among the model's outputs
    needed: frozenset[str]  # by later stages, or as outputs


class Stage:
    """Some nodes on the evaluator, and then a network. `known` tells of what they read."""

    def __init__(self, work: Work, known: Mapping[str, Input]) -> None:
        ready, rest, known = {*work.variables, *work.constants}, [], dict(known)
        self._first: list[Node] = []
        for node in work.nodes:
            if node in work.reasons and ready.issuperset(node.reads):
                ready.update(node.outputs)
                self._first.append(node)
                fixed = (name for name in node.reads if name in work.constants)
                known |= {name: declared(name, work.constants[name]) for name in fixed}
                known |= work.evaluator.inferred(node, known, work.constants)
            else:
                rest.append(node)
        self._work = replace(work, nodes=rest)
        self._inputs = [known.get(name) or Input(name, None, None) for name in self._work.variables]
        self._parts = BySignature(self._inputs, partial(_part, self._work))
        self._sized: BySizes[tuple[_Part, Network | None]] = BySizes()
        self._latest: tuple[_Part, Network | None] | None = None

    def run(self, values: dict[str, Any]) -> Stage | None:
        """Leave in `values` what the next stage needs, and give that stage."""
        for node in self._first:
            fixed = self._work.constants
            reads = {n: values[n] if n in values else fixed[n] for n in node.reads}
            for name, value in self._work.evaluator.run(node, reads).items():
                # A result may be a view of a constant or of an input, and callers write to theirs.
                values[name] = deepcopy(value) if name in self._work.outputs else value
        self._latest = part, network = self._for([values[each.name] for each in self._inputs])
        if network and part.template:
            results = network(*[_native(values[name]) for name in part.template.inputs])
            listed = results if len(part.template.outputs) > 1 else [results]
            values.update(zip(part.template.outputs, listed, strict=True))
        for name in values.keys() - part.needed:  # so that the next stage reuses their memory
            del values[name]
        for name, constant in part.constants.items():
            values[name] = (
                np.array(constant) if type(constant) is np.ndarray else deepcopy(constant)
            )
        return part.following

    def explain(self) -> Iterator[str]:
        """For the latest shapes, or else for those that the model declares."""
        yield from (f"evaluator: {node}: {self._work.reasons[node]}" for node in self._first)
        forms = [each.form for each in self._inputs if each.form and not each.elements]
        if not self._latest and len(forms) < len(self._inputs):
            for node in self._work.nodes:
                reason = self._work.reasons.get(node)
                yield f"planned when first run: {node}" + (f": {reason}" if reason else "")
            return
        hollow = [np.broadcast_to(np.empty((), dtype), shape) for shape, dtype in forms]
        part, network = self._latest or self._for(hollow)
        if network:
            yield f"network of {len(part.taken)} nodes:\n{indent(network.explain(), '  ')}"
        if part.following:
            yield from part.following.explain()

    def _for(self, arrays: Sequence[Any]) -> tuple[_Part, Network | None]:
        if found := self._sized.get(key := key_of(self._inputs, arrays)):
            return found
        part, sizes = self._parts.at(arrays)
        network = network_of(part.template.at(sizes)) if part.template else None
        return self._sized.keep(key, (part, network), *filter(None, [network]))


def _part(work: Work, inputs: dict[str, Known], trace: Trace) -> _Part:
    walk = walked(work, inputs, trace, strict=False)
    for node, refusal in walk.refused.items():
        # The evaluator has no operators of other domains, and takes nonsense for a scale.
        is_wrong = node.operator in _CHECKED and not isinstance(refusal, Unimplemented)
        if node.proto.domain or is_wrong:
            raise type(refusal)(f"{node}: {refusal}")
    reasons = {**work.reasons, **{node: str(error) for node, error in walk.refused.items()}}
    rest = replace(work, nodes=walk.left, constants=walk.constants, reasons=reasons)
    walk.graph.outputs |= {name: walk.values[name] for name in rest.variables if name not in inputs}
    program, options = walk.graph.program, work.evaluator.options
    template = Template(program, trace, options, wide=True) if program.outputs else None
    following = Stage(rest, {n: walk.declared(n) for n in rest.variables}) if rest.nodes else None
    constants = {
        name: plain(walk.constants[name]) for name in work.outputs if name in walk.constants
    }
    return _Part(template, walk.taken, following, constants, frozenset(rest.variables))


def _native(x: Any) -> Any:
    return np.asarray(x, None if x.dtype.isnative else x.dtype.newbyteorder("="))
