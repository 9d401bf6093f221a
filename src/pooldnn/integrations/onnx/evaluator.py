"""Run single nodes on ONNX's evaluator, with its faults corrected or refused.

Pooling and convolution use pooldnn's kernels.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from math import prod
from typing import Any

import numpy as np
from onnx import GraphProto, defs, helper, numpy_helper
from onnx.checker import ValidationError
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from onnx.shape_inference import InferenceError, infer_node_outputs

from pooldnn.core.errors import Error, InvalidArguments, OutOfMemory, Unimplemented
from pooldnn.core.lazy import cached_property
from pooldnn.functional.arrays import engine_or_default
from pooldnn.graph.report import printable
from pooldnn.integrations.onnx import convolution, pooling
from pooldnn.integrations.onnx.control_flow import CONTROL_FLOW, Runner, Subgraph, Values
from pooldnn.integrations.onnx.corrections import CORRECTIONS
from pooldnn.integrations.onnx.corrections.operation import Operation, Outputs
from pooldnn.integrations.onnx.corrections.refusals import refusal
from pooldnn.integrations.onnx.inputs import Form, Input, as_tensor, form_of
from pooldnn.integrations.onnx.model import LARGEST_SHAPE_DATA, Model, Node
from pooldnn.integrations.onnx.plans import Options
from pooldnn.integrations.onnx.protos import (
    all_nodes,
    attributes_of,
    literal_of,
    message_of,
    subgraphs,
)
from pooldnn.integrations.onnx.resize import Resize
from pooldnn.integrations.onnx.scales import dequantized
from pooldnn.runtime.engine import Engine, runs_on_host

_OPERATORS = (
    pooling.MaxPool,
    pooling.AveragePool,
    pooling.LpPool,
    pooling.GlobalMaxPool,
    pooling.GlobalAveragePool,
    pooling.GlobalLpPool,
    pooling.MaxUnpool,
    convolution.Conv,
    convolution.ConvTranspose,
    convolution.ConvInteger,
    convolution.QLinearConv,
)
_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")
_NEVER_GROWING = {"Cast", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze"}


def ops(engine: Engine | None = None) -> list[type[OpRun]]:
    """The operator classes, for `ReferenceEvaluator(model, new_ops=ops())`."""
    return _classes(engine, "auto")


def _classes(engine: Engine | None, alg: str) -> list[type[OpRun]]:
    fields = {"engine": engine_or_default(engine), "alg": alg}
    return [type(op.__name__, (op,), fields | {"__module__": op.__module__}) for op in _OPERATORS]


def can_fold(node: Node) -> bool:
    """Whether constant inputs give a constant result, and soon: a loop may never end."""
    inner = [each for graph in subgraphs(node.proto) for each in all_nodes(graph)]
    return not any(n.op_type.startswith((*_RANDOM, "Loop")) for n in (node.proto, *inner))


def _inputs(node: Node, values: Mapping[str, Any]) -> list[Any]:
    return [values[name] if name else None for name in node.inputs]


@contextmanager
def _blaming(node: Node) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise type(error)(f"{node}: {error}") from None
    except MemoryError as error:
        raise OutOfMemory(f"{node}: {error}") from None
    except Exception as error:  # the evaluator raises anything, and hides the cause
        kind = Unimplemented if isinstance(error, NotImplementedError) else InvalidArguments
        raise kind(f"{node}: {message_of(error.__cause__ or error)}") from error


def _run(node: Node, compute: Callable[..., Sequence[Any]], values: Values) -> dict[str, Any]:
    """A node's outputs by name. `compute` takes all the values, and then the node's inputs."""
    with _blaming(node), np.errstate(all="ignore"):
        results = compute(values, *_inputs(node, values))
        if any(node.outputs[len(results) :]):
            raise InvalidArguments(
                f"it names {len(node.outputs)} outputs, and gives {len(results)}"
            )
    return {name: as_tensor(y) for name, y in zip(node.outputs, results, strict=False) if name}


class Evaluator:
    def __init__(self, model: Model, options: Options) -> None:
        self._opsets, self.options = model.opsets, options
        self._folded_bytes: dict[Node, int] = {}
        self._runners: dict[Node, Runner] = {}

    @cached_property
    def _operators(self) -> list[type[OpRun]]:
        engine = self.options.engine  # for another CPU, constants are still folded on this one
        return [*_classes(engine if runs_on_host(engine) else None, self.options.alg), Resize]

    def require(self, nodes: Iterable[Node]) -> None:
        """`Unimplemented` names every one of the nodes that cannot run."""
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
        return self._runner(node)(values)

    def fold(self, node: Node, constants: Mapping[str, Any]) -> dict[str, Any]:
        """`run`, once and for all. A few bytes of a model can ask for a constant of any size."""
        if (literal := literal_of(node.proto)) is not None:
            return {node.outputs[0]: numpy_helper.to_array(literal)}
        if node.proto.op_type == "DequantizeLinear":
            self._spend(node, [Form(constants[node.inputs[0]].shape, np.dtype(np.float32))])
            with _blaming(node):
                reals = dequantized(_inputs(node, constants), attributes_of(node.proto))
            if reals is not None:
                return {node.outputs[0]: reals}
        if node.operator not in _NEVER_GROWING:
            forms = self.inferred(node, lambda name: form_of(constants[name]), constants)
            self._spend(node, forms.values())
        return self.run(node, constants)

    def _spend(self, node: Node, forms: Iterable[Form]) -> None:
        self._folded_bytes[node] = sum(prod(f.shape) * f.dtype.itemsize for f in forms)
        if (total := sum(self._folded_bytes.values())) > self.options.memory_limit:
            del self._folded_bytes[node]
            limit = f"memory_limit={self.options.memory_limit}"
            raise OutOfMemory(f"{node} brings the constants to {total} bytes, above {limit}")

    def inferred(
        self, node: Node, forms: Callable[[str], Form | None], constants: Mapping[str, Any]
    ) -> dict[str, Form]:
        """The forms of those outputs that ONNX's shape inference can tell."""
        known = {name: form for name in node.reads if (form := forms(name))}
        if node.proto.domain or len(known) < len(node.reads):
            return {}
        types = {
            name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), shape)
            for name, (shape, dtype) in known.items()
        }
        small = (name for name, form in known.items() if prod(form.shape) <= LARGEST_SHAPE_DATA)
        data = {n: numpy_helper.from_array(constants[n]) for n in small if n in constants}
        schema = defs.get_schema(node.operator, self._opsets[""])
        try:
            outputs = infer_node_outputs(schema, node.proto, types, data)
        except (InferenceError, ValidationError, ValueError):
            return {}  # running the node gives the better message
        declared = (Input.of(helper.make_value_info(*output)) for output in outputs.items())
        return {each.name: each.form for each in declared if each.form}

    def _runner(self, node: Node) -> Runner:
        if node not in self._runners:
            self._runners[node] = self._new_runner(node)
        return self._runners[node]

    def _new_runner(self, node: Node) -> Runner:
        attributes = attributes_of(node.proto)
        if reason := refusal(node.operator, attributes):
            raise Unimplemented(f"{node} cannot run: {reason}")
        if flow := CONTROL_FLOW.get(node.operator):
            for name, graph in attributes.items():
                if isinstance(graph, GraphProto):
                    attributes[name] = Subgraph(graph, self._new_runner)
            return partial(_run, node, partial(flow, attributes))
        if correction := CORRECTIONS.get(node.operator):
            # Many never ask for ONNX's own code, which is slow to import and may refuse the node.
            own = cache(partial(self._uncorrected, node))
            op = Operation(node.operator, attributes, node.outputs, lambda *inputs: own()(*inputs))
            return partial(_run, node, lambda _, *inputs: correction(op, *inputs))
        uncorrected = self._uncorrected(node)
        return partial(_run, node, lambda _, *inputs: uncorrected(*inputs))

    def _uncorrected(self, node: Node) -> Callable[..., Outputs]:
        graph = helper.make_graph([node.proto], "node", [], [])
        try:
            evaluator = ReferenceEvaluator(graph, self._opsets, new_ops=self._operators)
        except (RuntimeError, TypeError, AttributeError, ValueError, KeyError) as error:
            reason = printable(str(error).partition("\n")[0])
            raise Unimplemented(f"{node} cannot run: {reason}") from None
        operator: OpRun = evaluator.rt_nodes_[0]
        return operator.run
