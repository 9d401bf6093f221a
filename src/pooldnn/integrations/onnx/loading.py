"""A whole model as one network."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pooldnn.core.errors import Error, Unimplemented, quoted
from pooldnn.core.garbage import collection_paused
from pooldnn.core.memory import as_array
from pooldnn.graph.network import MEMORY_LIMIT, Network, OfThisProcess
from pooldnn.graph.ports import in_order
from pooldnn.integrations.onnx.evaluator import Evaluator, can_fold
from pooldnn.integrations.onnx.files import Source
from pooldnn.integrations.onnx.importer.walk import IMPORTERS, MEASURING, UNKNOWN, Walk, folded
from pooldnn.integrations.onnx.inputs import Form
from pooldnn.integrations.onnx.model import Model, Node, read
from pooldnn.integrations.onnx.plans import Options, planner
from pooldnn.runtime.engine import Engine


@collection_paused()
def load(
    path_or_model: Source,
    engine: Engine | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    *,
    alg: str = "auto",
    memory_limit: int = MEMORY_LIMIT,
) -> Network | SymbolicNetwork:
    """Make a model into a `Network`. `Unimplemented` names every node that cannot go into one.

    `shapes` gives inputs' shapes by name. If any size stays open, each is planned when first seen.
    `alg` and `memory_limit` are as for `Network`.
    """
    options = Options.of(engine=engine, alg=alg, memory_limit=memory_limit)
    model = read(path_or_model, options.memory_limit).with_shapes(shapes)
    forms = input_forms(model)
    if all(forms.values()):
        return SymbolicNetwork(model, options).planned(list(forms.values()))
    symbolic = SymbolicNetwork(model, options.for_inputs(model.inputs[name] for name in forms))
    symbolic.require_operators()
    return symbolic


def input_forms(model: Model) -> dict[str, Form | None]:
    """Of the inputs that have no default. None stands for one whose shape is still open."""
    for name in model.required:
        if model.inputs[name].dtype is None:
            raise Unimplemented(f"the input {quoted(name)} is not a tensor of a known type")
    return {name: model.inputs[name].form for name in model.required}


class SymbolicNetwork(OfThisProcess):
    """A model with open sizes. It is called as a `Network` is, and keeps one for recent shapes."""

    def __init__(self, model: Model, options: Options) -> None:
        self._evaluator = Evaluator(model, options)
        self._inputs = {name: model.inputs[name] for name in model.required}
        self._outputs = model.outputs
        self._nodes, self._constants = folded(
            model.nodes, model.constants, model.outputs, self._evaluator
        )
        self._network_for = planner(self.planned)
        self._latest: Network | None = None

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
        shapes = ", ".join(f"{quoted(name)} {each.dims}" for name, each in self._inputs.items())
        return f"{len(self._nodes)} nodes, to be planned when the sizes are known: {shapes}"

    @property
    def input_names(self) -> list[str]:
        """In the order that a call takes them."""
        return list(self._inputs)

    @property
    def output_names(self) -> list[str]:
        """In the order that a call returns them. A model may give one value twice, or an input."""
        taken = dict.fromkeys(self._inputs)
        for name in self._outputs:
            while name in taken:
                name += "'"
            taken[name] = None
        return list(taken)[len(self._inputs) :]

    @property
    def memory_bytes(self) -> int:
        """Activations and scratch for the latest shapes, and 0 before the first."""
        return self._latest.memory_bytes if self._latest else 0

    def __repr__(self) -> str:
        shapes = {name: each.dims for name, each in self._inputs.items() if not each.form}
        return f"SymbolicNetwork({shapes})"

    def planned(self, forms: Sequence[Form | None]) -> Network:
        """A new network for inputs of these shapes and dtypes."""
        for declared, form in zip(self._inputs.values(), forms, strict=True):
            declared.check(form)
        walk = Walk(self._constants, dict(zip(self._inputs, forms, strict=True)), self._evaluator)
        for name in self._inputs:
            walk.value(name)
        walk.visit(self._nodes, self._outputs, past_refusals=True)
        if walk.refused:
            raise _refusal(walk.refused | self._unknown(walk.left, set(walk.constants)))
        for name, distinct in zip(self._outputs, self.output_names, strict=True):
            value = walk.values[name] if name in walk.values else np.asarray(walk.constants[name])
            walk.graph.output(distinct, value)
        return self._evaluator.options.network(walk.graph)

    def require_operators(self) -> None:
        """Refuse what no sizes could make into a network."""
        if unknown := self._unknown(self._nodes, set(self._constants)):
            raise _refusal(unknown)

    def _unknown(self, nodes: Sequence[Node], foldable: set[str]) -> dict[Node, Error]:
        unknown: dict[Node, Error] = {}
        for node in nodes:
            if node.operator in MEASURING or (foldable.issuperset(node.reads) and can_fold(node)):
                foldable.update(node.outputs)
            elif node.operator not in IMPORTERS:
                unknown[node] = Unimplemented(UNKNOWN)
        return unknown

    def _arrays(self, inputs: tuple[Any, ...], named: dict[str, Any]) -> list[Any]:
        given = in_order(self.input_names, inputs, named)
        return list(map(as_array, map(quoted, self._inputs), given))

    def _network(self, arrays: Sequence[Any]) -> Network:
        self._latest = network = self._network_for(arrays)
        return network


def _refusal(errors: Mapping[Node, Error]) -> Error:
    """A fault of the model goes before what is only missing here."""
    for node, error in errors.items():
        if not isinstance(error, Unimplemented):
            return type(error)(f"{node}: {error}")
    lines = "".join(f"\n  {node}: {error}" for node, error in errors.items())
    return Unimplemented(f"a network cannot take these nodes, which `prepare` may run:{lines}")
