"""Errands: the nodes that run between a model's networks, because no one program can hold them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pooldnn.integrations.onnx.control_flow import CONTROL_FLOW, Subgraph
from pooldnn.integrations.onnx.importer.call import InNumPy
from pooldnn.integrations.onnx.inputs import UNNAMED, Input, named
from pooldnn.integrations.onnx.model import Body, Node
from pooldnn.integrations.onnx.protos import attributes_of
from pooldnn.integrations.onnx.runners import Runner, Values, runner_of


class Surroundings(NamedTuple):
    """What a stage tells an errand."""

    known: Mapping[str, Input]  # of the values before it
    read: Collection[str]  # the names that later nodes read
    memory_limit: int
    compiled: Callable[[Body, Mapping[str, Input]], Runner]  # makes a body into stages of its own


@dataclass(frozen=True)
class Computed:
    """A node that NumPy finishes."""

    made: InNumPy

    @property
    def reason(self) -> str:
        return self.made.reason

    def runner(self, node: Node, around: Surroundings) -> Runner:
        compute, dtypes = self.made.compute, [dtype.numpy for _, dtype in self.made.results]

        def run(_: Values, *inputs: Any) -> list[Any]:
            return list(map(np.asarray, compute(*inputs), dtypes))

        return runner_of(node, run)

    def results(self, node: Node) -> dict[str, Input]:
        """What is known of the node's outputs."""
        pairs = zip(node.outputs, self.made.results, strict=False)
        return {name: Input(name, dtype.numpy, named(shape)) for name, (shape, dtype) in pairs}


@dataclass(frozen=True)
class Pinned:
    """A node that is a network of its own, which takes one of its inputs as a constant."""

    reason: str
    input: str

    def runner(self, node: Node, around: Surroundings) -> Runner:
        pinned = replace(around.known[self.input], is_constant=True)
        outputs = [name for name in node.outputs if name in around.read]
        return around.compiled(Body([node], {}, [], outputs), {**around.known, self.input: pinned})


@dataclass(frozen=True)
class Steered:
    """A branch or a loop that Python steers. Its bodies are networks of their own."""

    reason: str
    keeps_shapes: bool  # whether a loop's states do

    def runner(self, node: Node, around: Surroundings) -> Runner:
        attributes = attributes_of(node.proto)
        for name, body in node.bodies.items():
            known = {**around.known, **self._parameters(node, body, around.known)}
            attributes[name] = Subgraph(body, around.compiled(body, known), around.memory_limit)
        return runner_of(node, partial(CONTROL_FLOW[node.operator], attributes))

    def _parameters(self, node: Node, body: Body, known: Mapping[str, Input]) -> dict[str, Input]:
        """What is known of a body's inputs. A loop's states keep at least their ranks."""
        parameters = {each.name: replace(each, dims=None) for each in body.inputs}
        if node.operator == "Loop":
            counters = Input("", np.dtype(np.int64), ()), Input("", np.dtype(bool), ())
            pairs = zip(body.inputs, (*counters, *map(known.get, node.inputs[2:])), strict=False)
            for index, (own, first) in enumerate(pairs):
                if first and first.dims is not None:
                    is_kept = self.keeps_shapes or index in node.invariants
                    dims = first.dims if is_kept else (UNNAMED,) * len(first.dims)
                    parameters[own.name] = Input(own.name, first.dtype, dims)
        return parameters


Errand = Computed | Pinned | Steered
