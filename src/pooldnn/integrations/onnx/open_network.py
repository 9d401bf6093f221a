"""What `load` gives for a model whose sizes are open, or that runs in stages."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from pooldnn.core.errors import InvalidArguments, quoted
from pooldnn.core.lazy import planning
from pooldnn.core.memory import as_array
from pooldnn.core.stored import NeedsPlanning
from pooldnn.graph.network import BySizes, Network, OwnCopy, network_of
from pooldnn.graph.ports import TensorInfo, in_order
from pooldnn.graph.template import Template
from pooldnn.integrations.onnx.in_stages import InStages
from pooldnn.integrations.onnx.inputs import About, Input, form_of
from pooldnn.integrations.onnx.signatures import BySignature, arrays_with
from pooldnn.integrations.onnx.stages import Part

if TYPE_CHECKING:
    from pooldnn.integrations.onnx.origin import Origin

Result = TypeVar("Result")


class Outline(NamedTuple):
    """A model that was imported. It is what the disk cache keeps."""

    inputs: list[Input]
    outputs: list[TensorInfo]
    results: dict[str, str]  # the model's name for each output
    about: About
    several_calls: str | None  # why it runs in stages
    templates: BySignature[Template | Part]


class OpenNetwork(OwnCopy):
    """A model with open sizes. It has the members of a `Network`, and takes inputs of any size."""

    def __init__(self, outline: Outline, origin: Origin) -> None:
        self._outline, self._origin = outline, origin
        self._inputs, self._several_calls = outline.inputs, outline.several_calls
        self._networks: BySizes[Network | InStages] = BySizes()
        self._latest: Network | InStages | None = None
        self._latest_shapes: Sequence[tuple[int, ...]] = ()
        if all(each.form for each in self._inputs):
            self._on([each.hollow for each in self._inputs], id)

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Run on inputs given in order or by name."""
        arrays = self._arrays(inputs, named)
        shapes = tuple([x.shape for x in arrays])
        if type(network := self._networks.get(shapes)) is Network:
            self._latest, self._latest_shapes = network, shapes
            return network(*arrays)
        return self._on(arrays, lambda network: network(*arrays))

    def bind(self, /, **tensors: Any) -> Any:
        """`Network.bind`, for the shapes of these inputs."""
        inputs = {name: tensors[name] for name in tensors.keys() - self.output_names}
        network = self._on(self._arrays((), inputs), lambda network: network)
        if isinstance(network, InStages):
            return network.bind(self, tensors)
        return network.bind(**tensors)

    def profile(self, /, *inputs: Any, **named: Any) -> Any:
        """`Network.profile`, for the shapes of these inputs."""
        arrays = self._arrays(inputs, named)
        return self._on(arrays, lambda network: network.profile(*arrays))

    def explain(self) -> str:
        """The steps for the latest shapes."""
        if not self._latest:
            shapes = ", ".join(f"{quoted(each.name)} {each.dims}" for each in self._inputs)
            return f"to be planned when the sizes are known: {shapes}"
        given = zip(self._inputs, self._latest_shapes, strict=True)
        arrays = arrays_with((shape, each.dtype, None) for each, shape in given)
        return self._on(arrays, lambda network: str(network.explain()))

    def __reduce__(self) -> tuple[Any, ...]:
        return self._origin.reduced()

    def __dask_tokenize__(self) -> str:
        return self._origin.token

    @property
    def inputs(self) -> list[TensorInfo]:
        """Each input's `name`, `dtype` and `shape`, in which an open size is text."""
        return [TensorInfo(each.name, each.dtype, each.dims) for each in self._inputs]

    @property
    def outputs(self) -> list[TensorInfo]:
        """Each result's `name`, `dtype` and `shape`, in the order that a call returns them."""
        return list(self._outline.outputs)

    @property
    def metadata(self) -> dict[str, str]:
        """What the model's file says of itself, by key."""
        return dict(self._outline.about.metadata)

    @property
    def input_names(self) -> list[str]:
        """The inputs' names, in the order that a call takes them."""
        return [each.name for each in self._inputs]

    @property
    def output_names(self) -> list[str]:
        """The results' names, in the order that a call returns them."""
        return list(self._outline.results)

    @property
    def memory_bytes(self) -> int:
        """The bytes of activations and scratch for the latest shapes, and 0 before the first."""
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

    def _on(self, arrays: Sequence[Any], work: Callable[[Any], Result]) -> Result:
        """`work` with the network for these inputs, whatever the disk cache knew of them."""
        try:
            return work(self._network(arrays))
        except NeedsPlanning:
            self._plan()
            return work(self._network(arrays))
        finally:
            self._origin.keep(self._outline)

    def _plan(self) -> None:
        """Put a whole model in the place of a stored one."""
        with planning():
            if not (stored := self._outline.templates).is_whole:
                outline = self._origin.planned()
                outline.templates.catch_up(stored)
                # In this order, so that no thread puts a stored network into the new cache.
                self._outline = outline
                self._networks = BySizes()

    def _network(self, arrays: Sequence[Any]) -> Network | InStages:
        shapes, kept = tuple([x.shape for x in arrays]), self._networks
        if not (network := kept.get(shapes)):
            network = self._new(arrays)
            first = network if isinstance(network, Network) else network.first
            kept.keep(shapes, network, *filter(None, [first]))
        self._latest, self._latest_shapes = network, shapes
        return network

    def _new(self, arrays: Sequence[Any]) -> Network | InStages:
        outline = self._outline
        for declared, array in zip(self._inputs, arrays, strict=True):
            declared.check(form_of(array))
        try:
            built, sizes = outline.templates.at(arrays)
            if isinstance(built, Template):
                return network_of(built.at(sizes), outline.about.metadata)
            return InStages(self._inputs, outline.results, built, built.network_at(sizes))
        except InvalidArguments as error:
            pairs = zip(self._inputs, arrays, strict=True)
            if not (given := [f"{quoted(x.name)} {y.shape}" for x, y in pairs if not x.form]):
                raise
            message = f"the model does not take {' and '.join(given)}: {error}"
            raise InvalidArguments(message) from None


def fixed_network(model: OpenNetwork) -> Network | None:
    """The one network of a model that has not run, if it has no open size and no second stage."""
    latest = model._latest  # noqa: SLF001
    return latest if isinstance(latest, Network) else None
