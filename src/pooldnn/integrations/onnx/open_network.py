"""What `load` gives for a model whose sizes are open."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from onnx import ValueInfoProto

from pooldnn.core.errors import InvalidArguments, quoted
from pooldnn.core.memory import as_array
from pooldnn.core.symbols import Expression
from pooldnn.graph.network import BySizes, Network, OfThisProcess, network_of
from pooldnn.graph.ports import TensorInfo, in_order
from pooldnn.graph.template import Options, Template
from pooldnn.integrations.onnx.evaluator import Evaluator
from pooldnn.integrations.onnx.inputs import Input, form_of
from pooldnn.integrations.onnx.model import Model
from pooldnn.integrations.onnx.signatures import BySignature
from pooldnn.integrations.onnx.walk import Work
from pooldnn.integrations.onnx.whole import (
    distinct_outputs,
    refusal_of,
    tensor_inputs,
    unknown_nodes,
    whole_template,
)


class OpenNetwork(OfThisProcess):
    """A model with open sizes. It has the members of a `Network`, and takes inputs of any size."""

    def __init__(self, model: Model, options: Options) -> None:
        self._inputs, self._metadata = tensor_inputs(model), model.metadata
        work = Work.of(model, Evaluator(model, options))
        self._templates = BySignature(self._inputs, partial(whole_template, work))
        self._networks: BySizes[Network] = BySizes()
        self._latest: Network | None = None
        typical = self._templates.try_typical()
        if not typical and (unknown := unknown_nodes(work.nodes, set(work.constants))):
            raise refusal_of(unknown)
        names = distinct_outputs(self.input_names, model.outputs)
        self._outputs = list(map(partial(_output, model, typical), model.outputs, names))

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
        return [each.name for each in self._outputs]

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

    def _network(self, arrays: Sequence[Any]) -> Network:
        shapes = tuple([x.shape for x in arrays])
        if not (network := self._networks.get(shapes)):
            network = self._new(arrays)
            self._networks.keep(shapes, network, network)
        self._latest = network
        return network

    def _new(self, arrays: Sequence[Any]) -> Network:
        for declared, array in zip(self._inputs, arrays, strict=True):
            declared.check(form_of(array))
        try:
            template, sizes = self._templates.at(arrays)
            return network_of(template.at(sizes))
        except InvalidArguments as error:
            pairs = zip(self._inputs, arrays, strict=True)
            given = " and ".join(f"{quoted(x.name)} {y.shape}" for x, y in pairs if not x.form)
            raise InvalidArguments(f"the model does not take {given}: {error}") from None


def _output(model: Model, typical: Template | None, name: str, distinct: str) -> TensorInfo:
    """As importing found it. If that had to fix a size, as ONNX's shape inference did."""
    inferred = Input.of(ValueInfoProto(name=name, type=model.types.get(name)))
    if not typical:
        return TensorInfo(distinct, inferred.dtype, inferred.dims)
    value = typical.outputs[distinct]
    shape = tuple(size.text if isinstance(size, Expression) else size for size in value.shape)
    return TensorInfo(distinct, value.dtype.numpy, inferred.dims if typical.pins_a_size else shape)
