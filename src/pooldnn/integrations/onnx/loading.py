"""A whole model as one network."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from onnx import ValueInfoProto

from pooldnn.core.cache import Cache
from pooldnn.core.errors import InvalidArguments, Unimplemented, quoted
from pooldnn.core.memory import as_array
from pooldnn.core.symbols import Expression, Trace
from pooldnn.graph.network import Network, OfThisProcess, network_of
from pooldnn.graph.ports import TensorInfo, in_order
from pooldnn.graph.report import printable
from pooldnn.graph.template import MEMORY_LIMIT, Options, Template
from pooldnn.graph.variants import SIZES_KEPT
from pooldnn.integrations.onnx.evaluator import Evaluator, can_fold
from pooldnn.integrations.onnx.files import Source
from pooldnn.integrations.onnx.importer import IMPORTERS
from pooldnn.integrations.onnx.inputs import Input, form_of
from pooldnn.integrations.onnx.model import Model, Node, read
from pooldnn.integrations.onnx.options import options_of
from pooldnn.integrations.onnx.protos import name_of
from pooldnn.integrations.onnx.signatures import BySignature, Known
from pooldnn.integrations.onnx.walk import MEASURING, UNKNOWN, Work, walked
from pooldnn.runtime.engine import Engine


def load(
    path_or_model: Source,
    engine: Engine | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    *,
    alg: str = "auto",
    memory_limit: int = MEMORY_LIMIT,
) -> Network | OpenNetwork:
    """Make a model into a `Network`. `Unimplemented` names every node that cannot go into one.

    `shapes` gives inputs' shapes by name. The sizes that stay open may differ from call to call.
    `alg` and `memory_limit` are as for `Network`.
    """
    options = options_of(engine=engine, alg=alg, memory_limit=memory_limit)
    model = read(path_or_model, options.memory_limit).with_shapes(shapes)
    is_fixed = all(each.form for each in tensor_inputs(model))
    return fixed_network(model, options) if is_fixed else OpenNetwork(model, options)


def tensor_inputs(model: Model) -> list[Input]:
    """The inputs that have no default. It refuses one that a network cannot take."""
    for name in model.required:
        if model.inputs[name].dtype is None:
            raise Unimplemented(f"the input {quoted(name)} is not a tensor of a known type")
    return [model.inputs[name] for name in model.required]


def fixed_network(model: Model, options: Options) -> Network:
    """The network of a model that leaves no size open."""
    forms: dict[str, Known] = {each.name: each.form for each in tensor_inputs(model)}
    template = _template(Work.of(model, Evaluator(model, options)), forms, Trace())
    return network_of(template.at(), model.metadata)


def _template(work: Work, inputs: dict[str, Known], trace: Trace) -> Template:
    walk = walked(work, inputs, trace, strict=True)
    if walk.refused:
        reasons = {node: str(error) for node, error in walk.refused.items()}
        raise _refusal(reasons | _unknown(walk.left, set(walk.constants)))
    for name, distinct in zip(work.outputs, _distinct(list(inputs), work.outputs), strict=True):
        walk.graph.outputs[distinct] = walk.value(name)
    return Template(walk.graph.program, trace, work.evaluator.options)


def _distinct(inputs: Sequence[str], outputs: Sequence[str]) -> list[str]:
    """The outputs' names in a network. A model may give one value twice, or an input."""
    taken = dict.fromkeys(inputs)
    for name in outputs:
        while name in taken:
            name += "'"
        taken[name] = None
    return list(taken)[len(inputs) :]


def _unknown(nodes: Sequence[Node], foldable: set[str]) -> dict[Node, str]:
    """The nodes that no sizes could put into a network."""
    unknown = {}
    for node in nodes:
        if node.operator in MEASURING or (foldable.issuperset(node.reads) and can_fold(node)):
            foldable.update(node.outputs)
        elif node.operator not in IMPORTERS:
            unknown[node] = UNKNOWN
    return unknown


def _refusal(reasons: Mapping[Node, str]) -> Unimplemented:
    groups = defaultdict[tuple[str, str], list[str]](list)
    for node, reason in reasons.items():
        groups[printable(node.operator), reason].append(quoted(name_of(node.proto)))
    lines = "".join(
        f"\n  {operator} node{'s' * (len(names) > 1)} {', '.join(names)}: {reason}"
        for (operator, reason), names in groups.items()
    )
    return Unimplemented(f"a network cannot take these nodes, which `prepare` may run:{lines}")


class OpenNetwork(OfThisProcess):
    """A model with open sizes. It has the members of a `Network`, and takes inputs of any size."""

    def __init__(self, model: Model, options: Options) -> None:
        self._inputs, self._metadata = tensor_inputs(model), model.metadata
        work = Work.of(model, Evaluator(model, options))
        self._templates = BySignature(self._inputs, partial(_template, work))
        self._networks: Cache[Network] = Cache(SIZES_KEPT)
        self._latest: Network | None = None
        typical = self._templates.try_typical()
        if not typical and (unknown := _unknown(work.nodes, set(work.constants))):
            raise _refusal(unknown)
        names = _distinct(self.input_names, model.outputs)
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
        network = self._networks.get(shapes) or self._networks.put(shapes, self._new(arrays))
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
    """As importing found it. Where that had to fix the sizes, as ONNX's shape inference did."""
    if typical and not typical.is_for_one_size:
        value = typical.outputs[distinct]
        shape = tuple(size.text if isinstance(size, Expression) else size for size in value.shape)
        return TensorInfo(distinct, value.dtype.numpy, shape)
    inferred = Input.of(ValueInfoProto(name=name, type=model.types.get(name)))
    return TensorInfo(distinct, inferred.dtype, inferred.dims)
