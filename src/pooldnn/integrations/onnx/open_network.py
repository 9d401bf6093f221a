"""What `load` gives for a model whose sizes are open, or that runs in stages."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
from onnx import ValueInfoProto

from pooldnn.core.errors import InvalidArguments, quoted
from pooldnn.core.memory import as_array
from pooldnn.core.symbols import Expression
from pooldnn.core.trace import Trace
from pooldnn.graph.network import BySizes, Network, OfThisProcess, network_of
from pooldnn.graph.ports import TensorInfo, in_order
from pooldnn.graph.template import Options, Template
from pooldnn.integrations.onnx.evaluator import Evaluator
from pooldnn.integrations.onnx.in_stages import InStages
from pooldnn.integrations.onnx.inputs import Input, form_of
from pooldnn.integrations.onnx.model import Model
from pooldnn.integrations.onnx.signatures import BySignature, Known
from pooldnn.integrations.onnx.stages import Part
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


class OpenNetwork(OfThisProcess):
    """A model with open sizes. It has the members of a `Network`, and takes inputs of any size."""

    def __init__(self, model: Model, options: Options) -> None:
        self._inputs, self._metadata = tensor_inputs(model), model.metadata
        work = Work.of(model, Evaluator(model, options))
        self._templates = BySignature(self._inputs, partial(_first_part, work))
        self._networks: BySizes[Network | InStages] = BySizes()
        self._latest: Network | InStages | None = None
        names = distinct_outputs(self.input_names, model.outputs)
        self._results = dict(zip(names, model.outputs, strict=True))
        typical: Template | Part | None
        if all(each.form for each in self._inputs):
            self._network(hollow := [each.hollow for each in self._inputs])
            typical, _ = self._templates.at(hollow)
        else:
            typical = self._templates.try_typical()
        if not typical and (unknown := unknown_nodes(work.nodes, set(work.constants))):
            raise refusal_of(unknown)
        if isinstance(typical, Part) and typical.following:
            typical.following.check()
            self._several_calls = (
                f"these nodes make the model several networks:{grouped(typical.waiting)}"
            )
        whole = typical if isinstance(typical, Template) else None
        self._outputs = list(map(partial(_output, model, whole), model.outputs, names))

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Run on inputs given in order or by name."""
        arrays = self._arrays(inputs, named)
        return self._network(arrays)(*arrays)

    def bind(self, /, **tensors: Any) -> Any:
        """`Network.bind`, for the shapes of these inputs."""
        inputs = {name: tensors[name] for name in tensors.keys() - self.output_names}
        return self._network(self._arrays((), inputs)).bind(**tensors)

    def profile(self, /, *inputs: Any, **named: Any) -> Any:
        """`Network.profile`, for the shapes of these inputs."""
        arrays = self._arrays(inputs, named)
        return self._network(arrays).profile(*arrays)

    def explain(self) -> str:
        """The steps for the latest shapes."""
        if self._latest:
            return self._latest.explain()
        shapes = ", ".join(f"{quoted(each.name)} {each.dims}" for each in self._inputs)
        return f"to be planned when the sizes are known: {shapes}"

    @property
    def inputs(self) -> list[TensorInfo]:
        """Each one's `name`, `dtype` and `shape`, in which an open size is text."""
        return [TensorInfo(each.name, each.dtype, each.dims) for each in self._inputs]

    @property
    def outputs(self) -> list[TensorInfo]:
        """The same of the results, in the order that a call returns them."""
        return list(self._outputs)

    @property
    def metadata(self) -> dict[str, str]:
        """What the model's file says of itself, by key."""
        return dict(self._metadata)

    @property
    def input_names(self) -> list[str]:
        """In the order that a call takes them."""
        return [each.name for each in self._inputs]

    @property
    def output_names(self) -> list[str]:
        """In the order that a call returns them."""
        return list(self._results)

    @property
    def memory_bytes(self) -> int:
        """Activations and scratch for the latest shapes, and 0 before the first."""
        return self._latest.memory_bytes if self._latest else 0

    def __repr__(self) -> str:
        return f"OpenNetwork({ {each.name: each.dims for each in self._inputs if not each.form} })"

    def _arrays(self, inputs: tuple[Any, ...], named: dict[str, Any]) -> Sequence[Any]:
        if named or len(inputs) != len(self._inputs):
            inputs = in_order(self.input_names, inputs, named)
        for each in inputs:
            if type(each) is not np.ndarray:
                return list(map(as_array, map(quoted, self.input_names), inputs))
        return inputs

    def _network(self, arrays: Sequence[Any]) -> Network | InStages:
        shapes = tuple([x.shape for x in arrays])
        self._latest = network = self._networks.get(shapes) or self._new(shapes, arrays)
        return network

    def _new(self, shapes: Hashable, arrays: Sequence[Any]) -> Network | InStages:
        for declared, array in zip(self._inputs, arrays, strict=True):
            declared.check(form_of(array))
        try:
            built, sizes = self._templates.at(arrays)
            if isinstance(built, Template):
                network = network_of(built.at(sizes), self._metadata)
                return self._networks.keep(shapes, network, network)
            first = built.network_at(sizes)
        except InvalidArguments as error:
            pairs = zip(self._inputs, arrays, strict=True)
            if not (given := [f"{quoted(x.name)} {y.shape}" for x, y in pairs if not x.form]):
                raise
            raise InvalidArguments(
                f"the model does not take {' and '.join(given)}: {error}"
            ) from None
        stages = InStages(self._inputs, self._results, built, first)
        return self._networks.keep(shapes, stages, *filter(None, [first]))


def simplest(model: OpenNetwork) -> Network | OpenNetwork:
    """Its one network, if it has no open size and no second stage. It must not have run."""
    latest = model._latest  # noqa: SLF001
    return latest if isinstance(latest, Network) else model


def _first_part(work: Work, inputs: dict[str, Known], trace: Trace) -> Template | Part:
    require_no_refusal(walk := walked(work, inputs, trace, strict=True))
    return (Part.of if walk.left else whole_template)(work, inputs, walk, trace)


def _output(model: Model, typical: Template | None, name: str, distinct: str) -> TensorInfo:
    """As importing found it. If that had to fix a size, as ONNX's shape inference did."""
    inferred = Input.of(ValueInfoProto(name=name, type=model.types.get(name)))
    if not typical:
        return TensorInfo(distinct, inferred.dtype, inferred.dims)
    value = typical.outputs[distinct]
    shape = tuple(size.text if isinstance(size, Expression) else size for size in value.shape)
    return TensorInfo(distinct, value.dtype.numpy, inferred.dims if typical.pins_a_size else shape)
