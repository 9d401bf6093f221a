"""Run a model as several networks, with errands and ONNX's evaluator between them.

A stage runs every node that must stay out of a network and is ready. Then it puts all that can
follow into one network, and leaves the rest to the next stage. So a size that depends on data ends
a stage, and is an open size of the next:

    stage 1                      stage 2                             stage 3
    network: durations  ──▶  errand: NonZero ──▶ network: total ──▶  network: Range(total), ...

A *strict* stage, as `load` makes, takes nothing that needs the evaluator.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from textwrap import indent
from typing import Any

import numpy as np
from onnx import TensorProto, TypeProto

from pooldnn.core.errors import InvalidArguments, Unimplemented
from pooldnn.core.trace import Trace
from pooldnn.graph.network import BySizes, Network, StepTiming, network_of
from pooldnn.graph.template import Template
from pooldnn.integrations.onnx.control_flow import Runner, Values
from pooldnn.integrations.onnx.corrections.refusals import slides_too_widely
from pooldnn.integrations.onnx.errands import Computed, Surroundings
from pooldnn.integrations.onnx.evaluator import Evaluator, plain
from pooldnn.integrations.onnx.functions import is_importable
from pooldnn.integrations.onnx.importer import integers, quantized
from pooldnn.integrations.onnx.inputs import Input, declared, name_of_size
from pooldnn.integrations.onnx.model import Body, Model, Node
from pooldnn.integrations.onnx.protos import attributes_of, name_of
from pooldnn.integrations.onnx.signatures import BySignature, Known, key_of
from pooldnn.integrations.onnx.walk import Walk, walked
from pooldnn.integrations.onnx.whole import require_no_refusal
from pooldnn.integrations.onnx.work import MEASURING, UNKNOWN, Work

_CHECKED = quantized.IMPORTERS | integers.IMPORTERS
_CONTENTS_KEPT = 4  # of the inputs that a stage takes as constants
Timings = list[StepTiming] | None  # to add to


def first_stage(model: Model, evaluator: Evaluator, fed: Collection[str]) -> Stage:
    """A model's first stage, for `prepare`. `fed` names inputs whose defaults are overridden."""
    work = Work.of(model, evaluator, fed)
    reasons = {node: reason for node in work.nodes if (reason := _reason(node, model))}
    evaluator.require(reasons)
    return Stage(replace(work, reasons=reasons), model.inputs, strict=False)


def _reason(node: Node, model: Model) -> str | None:
    """Why it needs the evaluator, if that shows without any shape."""
    if node.operator in MEASURING:
        return None
    if not is_importable(node.operator) or slides_too_widely(
        node.operator, attributes_of(node.proto)
    ):
        return UNKNOWN
    for inner in (each for body in node.bodies.values() for each in body.nodes):
        if inner.operator != "Constant" and (reason := _reason(inner, model)):
            return f"in its graph, {inner}: {reason}"
    result = model.types.get(node.outputs[0], TypeProto()).tensor_type.elem_type
    if node.operator == "Softmax" and result == TensorProto.FLOAT16:
        return "ONNX's conformance tests round each of its steps to f16, as networks do not"
    return None


@dataclass(frozen=True)
class Part:
    """The nodes of a stage that went into a network, and what is left after them."""

    template: Template | None
    taken: Sequence[Node]
    following: Stage | None
    constants: Mapping[str, Any]  # those among the model's outputs
    needed: frozenset[str]  # by later stages, or as outputs
    waiting: Mapping[Node, str]  # why nodes wait for the next stage, other than for their inputs

    @classmethod
    def of(cls, work: Work, inputs: Collection[str], walk: Walk, trace: Trace) -> Part:
        reasons = {**work.reasons, **{node: str(error) for node, error in walk.refused.items()}}
        rest = replace(
            work, nodes=walk.left, constants=walk.constants, reasons=reasons, errands=walk.errands
        )
        walk.graph.outputs |= {n: walk.values[n] for n in rest.variables if n not in inputs}
        program, options = walk.graph.program, work.evaluator.options
        template = Template(program, trace, options, wide=True) if program.outputs else None
        known = {name: walk.declared(name) for name in rest.variables}
        following = Stage(rest, known, trace, strict=walk.is_strict) if rest.nodes else None
        constants = {n: plain(walk.constants[n]) for n in work.outputs if n in walk.constants}
        return cls(
            template, walk.taken, following, constants, frozenset(rest.variables), walk.waiting
        )

    def network_at(self, sizes: Sequence[int]) -> Network | None:
        return network_of(self.template.at(sizes)) if self.template else None

    def run(self, network: Network | None, values: dict[str, Any], timings: Timings) -> None:
        """Leave in `values` what the next stage needs."""
        if network and self.template:
            arrays = [_native(values[name]) for name in self.template.inputs]
            if timings is not None:
                timings += network.profile(*arrays)
            results = network(*arrays)
            outputs = results if len(self.template.outputs) > 1 else [results]
            values.update(zip(self.template.outputs, outputs, strict=True))
        for name in values.keys() - self.needed:  # so that the next stage reuses their memory
            del values[name]
        for name, constant in self.constants.items():
            values[name] = (
                np.array(constant) if type(constant) is np.ndarray else deepcopy(constant)
            )

    def explain(self, network: Network | None) -> Iterator[str]:
        if network:
            yield f"network of {len(self.taken)} nodes:\n{indent(network.explain(), '  ')}"
        if self.following:
            yield from self.following.explain()


class Stage:
    """Some nodes on their own, and then a network. `known` tells of what they read.

    The open sizes in that are named after expressions of the trace `before`.
    """

    def __init__(
        self, work: Work, known: Mapping[str, Input], before: Trace | None = None, *, strict: bool
    ) -> None:
        ready, rest, known = {*work.variables, *work.constants}, [], dict(known)
        self._first: dict[Node, Runner] = {}
        self._within: list[Stage] = []  # those of errands
        self._work, self._before, self._is_strict = work, before, strict
        self._usual = {name_of_size(each): each for each in before.expressions} if before else {}
        for node in work.nodes:
            errand = work.errands.get(node)
            if not ((errand or node in work.reasons) and ready.issuperset(node.reads)):
                rest.append(node)
                continue
            ready.update(node.outputs)
            fixed = (name for name in node.reads if name in work.constants)
            known |= {name: declared(name, work.constants[name]) for name in fixed}
            if errand:
                limit, compiled = work.evaluator.options.memory_limit, partial(self._inner, node)
                self._first[node] = errand.runner(
                    node, Surroundings(known, work.read, limit, compiled)
                )
            else:
                self._first[node] = partial(work.evaluator.run, node)
            if isinstance(errand, Computed):
                known |= errand.results(node)
            else:
                known |= work.evaluator.inferred(node, known, work.constants)
        self._rest = replace(work, nodes=rest)
        self._inputs = [known.get(name) or Input(name, None, None) for name in self._rest.variables]
        self._parts = BySignature(self._inputs, partial(_part, self._rest, strict), self._usual)
        has_constants = any(each.is_constant for each in self._inputs)
        self._sized: BySizes[tuple[Part, Network | None]] = (
            BySizes(_CONTENTS_KEPT) if has_constants else BySizes()
        )
        self._latest: tuple[Part, Network | None] | None = None

    def finish(self, values: dict[str, Any], timings: Timings = None) -> dict[str, Any]:
        """Run it and all that follow. `values` then holds the outputs."""
        stage: Stage | None = self
        while stage:
            stage = stage._run(values, timings)  # noqa: SLF001
        return values

    def check(self) -> None:
        """Import it and all that follow at typical sizes, so that a refusal shows now."""
        for stage in self._within:
            stage.check()
        with suppress(InvalidArguments):  # the sizes are guesses
            if (part := self._parts.try_typical()) and part.following:
                part.following.check()

    @property
    def memory_bytes(self) -> int:
        """The most that it or a later one took, for the latest shapes."""
        part, network = self._latest or (None, None)
        others = [*self._within, network, part and part.following]
        return max((each.memory_bytes for each in others if each), default=0)

    def explain(self) -> Iterator[str]:
        """Its lines of `explain()`, for the latest shapes, or else for the declared ones."""
        for node in self._first:
            errand = self._work.errands.get(node)
            where = "between networks" if errand else "evaluator"
            yield f"{where}: {node}: {errand.reason if errand else self._work.reasons[node]}"
        are_fixed = all(x.form and not (x.elements or x.is_constant) for x in self._inputs)
        if not (self._latest or are_fixed):
            for node in self._rest.nodes:
                reason = self._work.reasons.get(node)
                yield f"planned when first run: {node}" + (f": {reason}" if reason else "")
            return
        part, network = self._latest or self._for([each.hollow for each in self._inputs])
        yield from part.explain(network)

    def _run(self, values: dict[str, Any], timings: Timings) -> Stage | None:
        fixed, outputs = self._work.constants, self._work.outputs
        for node, run in self._first.items():
            started = time.perf_counter()
            results = run({n: values[n] if n in values else fixed[n] for n in node.reads})
            # A result may be a view of a constant or of an input, and callers write to theirs.
            values |= {name: deepcopy(y) if name in outputs else y for name, y in results.items()}
            if timings is not None:
                timings.append(StepTiming(name_of(node.proto), time.perf_counter() - started))
        self._latest = part, network = self._for([values[each.name] for each in self._inputs])
        part.run(network, values, timings)
        return part.following

    def _for(self, arrays: Sequence[Any]) -> tuple[Part, Network | None]:
        if found := self._sized.get(key := key_of(self._inputs, arrays)):
            return found
        part, sizes = self._parts.at(arrays)
        network = part.network_at(sizes)
        return self._sized.keep(key, (part, network), *filter(None, [network]))

    def _inner(self, node: Node, body: Body, known: Mapping[str, Input]) -> Runner:
        made = [name for name in body.outputs if all(name != each.name for each in body.inputs)]
        work = self._work.within(body._replace(outputs=made), node)
        self._within.append(stage := Stage(work, known, self._before, strict=self._is_strict))
        return partial(_finished, stage.finish, work.variables)


def _finished(finish: Callable[..., Any], names: Sequence[str], values: Values) -> dict[str, Any]:
    return dict(finish({name: values[name] for name in names}))


def _part(work: Work, strict: bool, inputs: dict[str, Known], trace: Trace) -> Part:
    walk = walked(work, inputs, trace, strict=strict)
    if strict:
        require_no_refusal(walk)
    for node, refusal in walk.refused.items():
        # The evaluator has no operators of other domains, and takes nonsense for a scale.
        is_wrong = node.operator in _CHECKED and not isinstance(refusal, Unimplemented)
        if node.proto.domain or is_wrong:
            raise type(refusal)(f"{node}: {refusal}")
    return Part.of(work, inputs, walk, trace)


def _native(x: Any) -> Any:
    return np.asarray(x, None if x.dtype.isnative else x.dtype.newbyteorder("="))
