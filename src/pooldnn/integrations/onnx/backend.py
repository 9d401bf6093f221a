"""The list of operators, and the `onnx.backend` over it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, ValueInfoProto, defs, helper
from onnx.backend import base
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from pooldnn.core import checks
from pooldnn.core.errors import Error, InvalidArguments, Unimplemented, invalid
from pooldnn.functional.arrays import engine_or_default
from pooldnn.integrations.onnx import convolution, pooling
from pooldnn.integrations.onnx.protos import all_nodes, attributes_of, checked, checked_node, label
from pooldnn.integrations.onnx.resize import Resize
from pooldnn.integrations.onnx.upgrade import upgraded
from pooldnn.runtime.engine import Engine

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


def ops(engine: Engine | None = None) -> list[type[OpRun]]:
    """The operator classes, for `ReferenceEvaluator(model, new_ops=ops())`."""
    fields = {"engine": engine_or_default(engine)}
    return [type(op.__name__, (op,), fields | {"__module__": op.__module__}) for op in _OPERATORS]


def _evaluator(model: ModelProto, engine: Engine | None) -> ReferenceEvaluator:
    """For a model at the current opset. `Unimplemented` names the nodes that it cannot run."""
    operators: list[type[OpRun]] = [*ops(engine), Resize]
    sliding = {op.__name__ for op in operators} - {"MaxUnpool"}
    nodes = list(all_nodes(model.graph))
    for node in nodes:
        if node.op_type in sliding and len(attributes_of(node).get("kernel_shape", ())) > 3:
            raise Unimplemented(f"{label(node)} slides along more than three axes")
    try:
        return ReferenceEvaluator(model, new_ops=operators)
    except (RuntimeError, TypeError, AttributeError, ValueError) as error:
        opsets = {each.domain: each.version for each in model.opset_import}
        unknown = [label(node) for node in nodes if not _loads(node, opsets, operators)]
        reason = str(error).partition("\n")[0]
        raise Unimplemented(f"cannot run {', '.join(unknown) or 'the model'}: {reason}") from None


def _loads(node: NodeProto, opsets: dict[str, int], operators: list[type[OpRun]]) -> bool:
    try:
        ReferenceEvaluator(helper.make_graph([node], "", [], []), opsets, new_ops=operators)
    except (RuntimeError, TypeError, AttributeError, ValueError):
        return False
    return True


def _by_name(inputs: Any, required: list[str]) -> dict[str, Any]:
    if not isinstance(inputs, Mapping):
        listed: Sequence[Any] = [inputs] if isinstance(inputs, np.ndarray) else inputs
        if len(listed) != len(required):
            raise InvalidArguments(f"got {len(listed)} inputs for {required}")
        inputs = dict(zip(required, listed, strict=True))
    if missing := [name for name in required if name not in inputs]:
        raise InvalidArguments(f"the input {missing[0]!r} is missing")
    return dict(inputs)


def _declaration(name: str, value: Any) -> ValueInfoProto:
    """Sequences and optionals go without a type."""
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind not in "biuf":
        return ValueInfoProto(name=name)
    element_type = helper.np_dtype_to_tensor_dtype(value.dtype.newbyteorder("="))
    return helper.make_tensor_value_info(name, element_type, value.shape)


class _Prepared(base.BackendRep):
    def __init__(self, model: ModelProto, engine: Engine | None) -> None:
        self._evaluator = evaluator = _evaluator(upgraded(model), engine)
        self._required = [n for n in evaluator.input_names if n not in evaluator.rt_inits_]
        self._outputs = base.namedtupledict("Outputs", evaluator.output_names)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Take the inputs by name or in order, and return outputs that can be read both ways."""
        return self._outputs(*self._evaluator.run(None, _by_name(inputs, self._required)))


class Backend(base.Backend):
    """ONNX's reference evaluator with pooldnn's operators. Each call also takes `engine=`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Only the CPU."""
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether `prepare` takes the model."""
        try:
            cls.prepare(model, device, **kwargs)
        except Error:
            return False
        return True

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> base.BackendRep:
        """Check a model and make it ready to `run` many times."""
        cls._require(device)
        return _Prepared(checked(model), kwargs.get("engine"))

    @classmethod
    def run_node(
        cls,
        node: NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node, with its meaning at `opset_version=`, or else at the newest opset."""
        cls._require(device)
        newest = defs.onnx_opset_version()
        opset = checks.integer("opset_version", kwargs.get("opset_version", newest), 1, newest)
        feed = _by_name(inputs, list(filter(None, checked_node(node, opset).input)))
        declared = [_declaration(*each) for each in feed.items()]
        outputs = [ValueInfoProto(name=name) for name in node.output if name]
        graph = helper.make_graph([node], "node", declared, outputs)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
        return _Prepared(model, kwargs.get("engine")).run(feed)

    @classmethod
    def _require(cls, device: str) -> None:
        if not cls.supports_device(device):
            raise invalid("device", device, "must be CPU")
