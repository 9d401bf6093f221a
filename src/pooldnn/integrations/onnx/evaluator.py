"""Run single nodes on ONNX's evaluator, with pooling and convolution on pooldnn's kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from math import prod
from typing import Any

import numpy as np
from onnx import NodeProto, ValueInfoProto, defs, helper, numpy_helper
from onnx.checker import ValidationError
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from onnx.shape_inference import InferenceError, infer_node_outputs

from pooldnn.core.errors import Error, InvalidArguments, OutOfMemory, Unimplemented
from pooldnn.core.lazy import cached_property
from pooldnn.functional.arrays import engine_or_default
from pooldnn.graph.report import printable
from pooldnn.integrations.onnx import convolution, pooling
from pooldnn.integrations.onnx.inputs import Form, Input, form_of
from pooldnn.integrations.onnx.model import LARGEST_SHAPE_DATA, Model, Node
from pooldnn.integrations.onnx.plans import Options
from pooldnn.integrations.onnx.protos import (
    all_nodes,
    attributes_of,
    label,
    literal_of,
    message_of,
    subgraphs,
)
from pooldnn.integrations.onnx.resize import Resize
from pooldnn.integrations.onnx.scales import dequantized, require_computable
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
_SLIDING = {op.__name__ for op in _OPERATORS} - {"MaxUnpool"}
_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")
_NEVER_GROWING = {"Cast", "Flatten", "Reshape", "Slice", "Squeeze"}
# Exporters put these on weights. The evaluator's first node would import 200 modules.
_VIEWS: dict[str, Callable[..., Any]] = {
    "Identity": lambda x: x,
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(np.ravel(axes).tolist())),
}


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


def slides_too_widely(node: NodeProto) -> bool:
    return node.op_type in _SLIDING and len(attributes_of(node).get("kernel_shape", ())) > 3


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


class Evaluator:
    def __init__(self, model: Model, options: Options) -> None:
        self._types, self._opsets = model.types, model.opsets
        self.options = options
        self._folded_bytes: dict[Node, int] = {}
        self._loaded: dict[Node, ReferenceEvaluator] = {}

    @cached_property
    def _operators(self) -> list[type[OpRun]]:
        engine = self.options.engine  # for another CPU, constants are still folded on this one
        return [*_classes(engine if runs_on_host(engine) else None, self.options.alg), Resize]

    def require(self, nodes: Iterable[Node]) -> None:
        """`Unimplemented` names every one of the nodes that cannot run."""
        refusals = []
        for node in nodes:
            try:
                self._load(node)
            except Unimplemented as error:
                refusals.append(str(error))
        if refusals:
            raise Unimplemented("\n".join(refusals))

    def run(self, node: Node, values: Mapping[str, Any]) -> dict[str, Any]:
        """The node's outputs by name."""
        evaluator = self._load(node)
        with _blaming(node), np.errstate(all="ignore"):
            if "Linear" in node.operator or "Integer" in node.operator:
                require_computable(node.operator, _inputs(node, values), attributes_of(node.proto))
            results = evaluator.run(None, {name: values[name] for name in node.reads})
        return dict(zip(evaluator.output_names, results, strict=True))

    def fold(self, node: Node, constants: Mapping[str, Any]) -> dict[str, Any]:
        """`run`, once and for all. A few bytes of a model can ask for a constant of any size."""
        if (literal := literal_of(node.proto)) is not None:
            return {node.outputs[0]: numpy_helper.to_array(literal)}
        if view := _VIEWS.get(node.operator):
            with _blaming(node):
                return {node.outputs[0]: view(*(constants[name] for name in node.inputs))}
        if node.proto.op_type == "DequantizeLinear":
            self._spend(node, [Form(constants[node.inputs[0]].shape, np.dtype(np.float32))])
            with _blaming(node):
                reals = dequantized(_inputs(node, constants), attributes_of(node.proto))
            if reals is not None:
                return {node.outputs[0]: reals}
        if node.operator not in _NEVER_GROWING:
            forms = self.inferred(node, lambda name: form_of(constants[name]), constants)
            self._spend(node, forms.values())
        results = self.run(node, constants)
        return {k: np.asarray(v) if isinstance(v, np.generic) else v for k, v in results.items()}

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

    def _load(self, node: Node) -> ReferenceEvaluator:
        if node not in self._loaded:
            # The innermost come first, so that a refusal names the node inside a branch.
            for graph in subgraphs(node.proto):
                for inner in all_nodes(graph):
                    self._evaluator_of(inner)
            self._loaded[node] = self._evaluator_of(node.proto)
        return self._loaded[node]

    def _evaluator_of(self, node: NodeProto) -> ReferenceEvaluator:
        if slides_too_widely(node):
            raise Unimplemented(f"{label(node)} slides along more than three axes")
        typed = [
            name for name in node.input if name in self._types and self._types[name].ByteSize()
        ]
        inputs = [helper.make_value_info(name, self._types[name]) for name in typed]
        outputs = [ValueInfoProto(name=name) for name in node.output if name]
        graph = helper.make_graph([node], "node", inputs, outputs)
        try:
            return ReferenceEvaluator(graph, self._opsets, new_ops=self._operators)
        except (RuntimeError, TypeError, AttributeError, ValueError, KeyError) as error:
            reason = printable(str(error).partition("\n")[0])
            raise Unimplemented(f"cannot run {label(node)}: {reason}") from None
