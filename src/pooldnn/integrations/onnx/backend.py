"""The `onnx.backend`."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from onnx import NodeProto, ValueInfoProto, defs, helper
from onnx.backend import base

from pooldnn.core import checks
from pooldnn.core.cache import memoized
from pooldnn.core.errors import Error, Unimplemented, invalid
from pooldnn.graph.network import OwnCopy
from pooldnn.graph.options import Options
from pooldnn.integrations.onnx.evaluator import Evaluator
from pooldnn.integrations.onnx.inputs import by_name, form_of
from pooldnn.integrations.onnx.model import Model, model_of, read
from pooldnn.integrations.onnx.options import options_of, refuse_options
from pooldnn.integrations.onnx.protos import checked_node
from pooldnn.integrations.onnx.staging import first_stage

if TYPE_CHECKING:
    from pooldnn.integrations.onnx.files import Source

_OVERRIDES_KEPT = 4


def _declaration(name: str, value: Any) -> ValueInfoProto:
    """The graph input for a value. Sequences and optionals go without a type."""
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind not in "biuf":
        return ValueInfoProto(name=name)
    element_type = helper.np_dtype_to_tensor_dtype(value.dtype.newbyteorder("="))
    return helper.make_tensor_value_info(name, element_type, value.shape)


def _options(given: dict[str, Any], own: str) -> Options:
    """The options among a call's keywords, other than its `own` and the tests' tolerances."""
    return options_of(**{k: v for k, v in given.items() if k not in (own, "rtol", "atol")})


class Prepared(OwnCopy, base.BackendRep):
    """A model that is ready to `run`."""

    def __init__(self, model: Model, options: Options) -> None:
        self._model, self._required = model, model.required
        evaluator = Evaluator(model, options)
        self._outputs = base.namedtupledict("Outputs", model.outputs)
        self._overridden = memoized(_OVERRIDES_KEPT)(partial(first_stage, model, evaluator))
        self._first = first_stage(model, evaluator, ())

    def __reduce__(self) -> NoReturn:
        raise Unimplemented("a prepared model cannot be pickled, as one from `load` can")

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Take the inputs by name or in order, and return outputs that can be read both ways."""
        refuse_options(kwargs)
        values = by_name(inputs, self._required, self._model.inputs)
        for name, given in values.items():
            values[name] = self._model.inputs[name].converted(given)
            self._model.inputs[name].check(form_of(values[name]))
        stage = self._first
        if len(values) > len(self._required):
            stage = self._overridden(frozenset(values).difference(self._required))
        stage.finish(values)
        return self._outputs(*[values[name] for name in self._model.outputs])

    def explain(self) -> str:
        """Which nodes run in networks, as which steps, and which on the evaluator, and why."""
        return "\n".join(self._first.explain())


class Backend(base.Backend):
    """Networks, with ONNX's evaluator between them. Each call takes `load`'s options too."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether the device is the CPU."""
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: Source, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether `prepare` takes the model. A wrong option is still an error."""
        _options(kwargs, "shapes")
        try:
            cls.prepare(model, device, **kwargs)
        except Error:
            return False
        return True

    @classmethod
    def prepare(cls, model: Source, device: str = "CPU", **kwargs: Any) -> Prepared:
        """Check a model and make it ready to `run` many times."""
        cls._require(device)
        options = _options(kwargs, "shapes")
        source = read(model, options.memory_limit)
        return Prepared(source.with_shapes(kwargs.get("shapes")), options)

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
        names = list(filter(None, checked_node(node, opset).input))
        feed = by_name(inputs, names, names)
        declared = [_declaration(*each) for each in feed.items()]
        outputs = [ValueInfoProto(name=name) for name in node.output if name]
        graph = helper.make_graph([node], "node", declared, outputs)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
        options = _options(kwargs, "opset_version")
        return Prepared(model_of(model, {}, len(feed)), options).run(feed)

    @classmethod
    def _require(cls, device: str) -> None:
        if not cls.supports_device(device):
            raise invalid("device", device, "must be CPU")


is_compatible, supports_device = Backend.is_compatible, Backend.supports_device
prepare, run_model, run_node = Backend.prepare, Backend.run_model, Backend.run_node
