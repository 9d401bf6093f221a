"""The list of operators, and the `onnx.backend` over it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto
from onnx.backend import base
from onnx.inliner import inline_local_functions
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from pooldnn.core import checks
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.functional.arrays import engine_or_default
from pooldnn.integrations.onnx import convolution, pooling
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


class _Prepared(base.BackendRep):
    def __init__(self, proto: ModelProto | NodeProto, engine: Engine | None) -> None:
        self._evaluator = evaluator = ReferenceEvaluator(proto, new_ops=ops(engine))
        self._required = [n for n in evaluator.input_names if n and n not in evaluator.rt_inits_]
        self._output_names = list(filter(None, evaluator.output_names))
        self._outputs = base.namedtupledict("Outputs", self._output_names)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Take the inputs by name or in order, and return outputs that can be read both ways."""
        if not isinstance(inputs, Mapping):
            listed: Sequence[Any] = [inputs] if isinstance(inputs, np.ndarray) else inputs
            if len(listed) != len(self._required):
                raise InvalidArguments(f"got {len(listed)} inputs for {self._required}")
            inputs = dict(zip(self._required, listed, strict=True))
        if missing := [name for name in self._required if name not in inputs]:
            raise InvalidArguments(f"the input {missing[0]!r} is missing")
        return self._outputs(*self._evaluator.run(self._output_names, dict(inputs)))


class Backend(base.Backend):
    """ONNX's reference evaluator with pooldnn's operators. Each call also takes `engine=`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Only the CPU."""
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Any model on the CPU: the reference evaluator runs the other operators."""
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> base.BackendRep:
        """Check a model and make it ready to `run` many times."""
        cls._require(device)
        super().prepare(checks.instance("model", model, ModelProto), device)
        # The evaluator does not hand its operators down to a model's own functions.
        flat = inline_local_functions(model) if model.functions else model
        return _Prepared(flat, kwargs.get("engine"))

    @classmethod
    def run_node(
        cls, node: NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:  # fmt: skip
        """Run one node."""
        cls._require(device)
        super().run_node(
            checks.instance("node", node, NodeProto), inputs, device, outputs_info, **kwargs
        )
        return _Prepared(node, kwargs.get("engine")).run(inputs)

    @classmethod
    def _require(cls, device: str) -> None:
        if not cls.supports_device(device):
            raise invalid("device", device, "must be CPU")
