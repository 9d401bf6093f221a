"""Run single nodes on ONNX's evaluator, with its faults corrected or refused.

Pooling and convolution use pooldnn's kernels.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from math import prod
from typing import Any

import numpy as np
from onnx import defs, helper, numpy_helper
from onnx.checker import ValidationError
from onnx.shape_inference import InferenceError, infer_node_outputs

from pooldnn.core.errors import OutOfMemory, Unimplemented, printable
from pooldnn.core.lazy import cached_property, compiling
from pooldnn.graph.ir.builder import Builder
from pooldnn.graph.ir.values import Blocked, Quantized, Value
from pooldnn.graph.operators import views
from pooldnn.graph.options import Options
from pooldnn.integrations.onnx.control_flow import CONTROL_FLOW, Subgraph
from pooldnn.integrations.onnx.corrections import CORRECTIONS
from pooldnn.integrations.onnx.corrections.operation import Operation, Outputs
from pooldnn.integrations.onnx.corrections.refusals import refusal
from pooldnn.integrations.onnx.declarations import input_of, type_of
from pooldnn.integrations.onnx.inputs import Form, Input, as_input
from pooldnn.integrations.onnx.model import LARGEST_SHAPE_DATA, RANDOM, Model, Node
from pooldnn.integrations.onnx.protos import all_nodes, attributes_of, literal_of, subgraphs
from pooldnn.integrations.onnx.runners import (
    Runner,
    Values,
    blaming_node,
    inputs_among,
    plain,
    runner_of,
)
from pooldnn.integrations.onnx.scales import dequantized
from pooldnn.runtime.engine import engine_or_default, runs_on_host

_VIEWS = {"Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}
_NEVER_GROWING = {*_VIEWS, "Cast", "Slice"}


def can_fold(node: Node) -> bool:
    """Whether the evaluator soon makes a constant result of constant inputs.

    A loop may never end, and only networks know ONNX Runtime's operators.
    """
    inner = [each for graph in subgraphs(node.proto) for each in all_nodes(graph)]
    return not any(
        each.op_type.startswith((*RANDOM, "Loop"))
        or (each.domain == "com.microsoft" and each.op_type != "DequantizeLinear")
        for each in (node.proto, *inner)
    )


def _in_turn(runners: Sequence[Runner], constants: Values, given: Values) -> dict[str, Any]:
    values = {**given, **constants}
    for run in runners:
        values |= run(values)
    return values


class Evaluator:
    """One model's nodes, each made ready when it first runs."""

    def __init__(self, model: Model, options: Options) -> None:
        self._opsets, self._types, self.options = model.opsets, model.types, options
        self._folded_bytes: dict[Node, int] = {}
        self._runners: dict[Node, Runner] = {}

    @cached_property
    def _operators(self) -> list[Any]:
        with compiling:
            from pooldnn.integrations.onnx.reference_operators import classes_with
            from pooldnn.integrations.onnx.resize_operator import Resize

        options = self.options
        if not runs_on_host(options.engine):  # constants are still folded on this CPU
            options = replace(options, engine=engine_or_default(None))
        return [*classes_with(options), Resize]

    def require(self, nodes: Iterable[Node]) -> None:
        """Make the nodes ready. `Unimplemented` names every one that cannot run."""
        refusals = []
        for node in nodes:
            try:
                self._runner(node)
            except Unimplemented as error:
                refusals.append(str(error))
        if refusals:
            raise Unimplemented("\n".join(refusals))

    def run(self, node: Node, values: Mapping[str, Any]) -> dict[str, Any]:
        """The node's outputs by name."""
        return self._runner(node)({name: plain(values[name]) for name in node.reads})

    def fold(self, node: Node, constants: Mapping[str, Any]) -> dict[str, Any]:
        """The outputs of a node that reads only constants, if they fit in the memory limit."""
        if (literal := literal_of(node.proto)) is not None:
            return {node.outputs[0]: numpy_helper.to_array(literal)}
        if node.proto.op_type == "DequantizeLinear":
            self._spend(node, [Form(constants[node.inputs[0]].shape, np.dtype(np.float32))])
            with blaming_node(node):
                reals = dequantized(inputs_among(node.inputs, constants), attributes_of(node.proto))
            if reals is not None:
                return {node.outputs[0]: reals}
        if node.operator in _VIEWS and isinstance(first := constants[node.inputs[0]], Value):
            return self._viewed(node, first, constants)
        if node.operator not in _NEVER_GROWING:
            known = {name: as_input(name, constants[name]) for name in node.reads}
            forms = (each.form for each in self.inferred(node, known, constants).values())
            self._spend(node, filter(None, forms))
        return self.run(node, constants)

    def _viewed(self, node: Node, x: Value, constants: Mapping[str, Any]) -> dict[str, Any]:
        """Fold a node that only moves elements, so that quantized weights stay quantized."""
        if isinstance(x.contents, Blocked) and node.operator == "Transpose":
            with blaming_node(node):
                axes = attributes_of(node.proto).get("perm", (1, 0))
                return {node.outputs[0]: views.transpose(Builder(), x, axes)}
        if not isinstance(x.contents, Quantized):
            return self.run(node, constants)
        (name,), others = node.outputs, {each: constants[each] for each in node.reads}
        moved = x.contents.moved(lambda part: self.run(node, others | {node.inputs[0]: part})[name])
        return {name: Value.of(moved)}

    def _spend(self, node: Node, forms: Iterable[Form]) -> None:
        """Count a folded node's results. A few bytes of a model can ask for any size."""
        self._folded_bytes[node] = sum(prod(f.shape) * f.dtype.itemsize for f in forms)
        if (total := sum(self._folded_bytes.values())) > self.options.memory_limit:
            del self._folded_bytes[node]
            limit = f"memory_limit={self.options.memory_limit}"
            raise OutOfMemory(f"{node} brings the constants to {total} bytes, above {limit}")

    def inferred(
        self, node: Node, known: Mapping[str, Input], constants: Mapping[str, Any]
    ) -> dict[str, Input]:
        """What ONNX's shape inference can tell of the outputs. Names of open sizes carry over."""
        reads = [known[name] for name in node.reads if name in known]
        types = {each.name: type_of(each) for each in reads if each.dtype is not None}
        if node.bodies:  # which read values that only the whole model's inference has seen
            found = (name for name in node.outputs if name in self._types)
            return {n: input_of(helper.make_value_info(n, self._types[n])) for n in found}
        if node.proto.domain or len(types) < len(node.reads):
            return {}
        small = (x.name for x in reads if x.form and prod(x.form.shape) <= LARGEST_SHAPE_DATA)
        data = {n: numpy_helper.from_array(plain(constants[n])) for n in small if n in constants}
        schema = defs.get_schema(node.operator, self._opsets[""])
        try:
            outputs = infer_node_outputs(schema, node.proto, types, data)
        except (InferenceError, ValidationError, ValueError):
            return {}  # running the node gives the better message
        return {each[0]: input_of(helper.make_value_info(*each)) for each in outputs.items()}

    def _runner(self, node: Node) -> Runner:
        if node not in self._runners:
            self._runners[node] = self._new_runner(node)
        return self._runners[node]

    def _new_runner(self, node: Node) -> Runner:
        attributes = attributes_of(node.proto)
        if reason := refusal(node.operator, attributes):
            raise Unimplemented(f"{node} cannot run: {reason}")
        if flow := CONTROL_FLOW.get(node.operator):
            for name, body in node.bodies.items():
                run = partial(_in_turn, list(map(self._new_runner, body.nodes)), body.constants)
                attributes[name] = Subgraph(body, run, self.options.memory_limit)
            return runner_of(node, partial(flow, attributes))
        if correction := CORRECTIONS.get(node.operator):
            # Many never ask for ONNX's own code, which is slow to import and may refuse the node.
            own = cache(partial(self._uncorrected, node))
            op = Operation(node.operator, attributes, node.outputs, lambda *inputs: own()(*inputs))
            return runner_of(node, lambda _, *inputs: correction(op, *inputs))
        uncorrected = self._uncorrected(node)
        return runner_of(node, lambda _, *inputs: uncorrected(*inputs))

    def _uncorrected(self, node: Node) -> Callable[..., Outputs]:
        with compiling:
            from onnx.reference import ReferenceEvaluator

        graph = helper.make_graph([node.proto], "node", [], [])
        try:
            evaluator = ReferenceEvaluator(graph, self._opsets, new_ops=self._operators)
        except (RuntimeError, TypeError, AttributeError, ValueError, KeyError) as error:
            reason = printable(str(error).partition("\n")[0])
            raise Unimplemented(f"{node} cannot run: {reason}") from None
        run: Callable[..., Outputs] = evaluator.rt_nodes_[0].run
        return run
