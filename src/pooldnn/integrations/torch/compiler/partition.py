"""Putting networks in the place of as much of an ATen graph as they can take."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise
from operator import getitem
from typing import Any

import torch
from torch import Tensor, fx
from torch._dynamo.exc import RestartAnalysis
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner
from torch.fx.passes.operator_support import create_op_support

from pooldnn.core.errors import Error
from pooldnn.graph.network import Network, SharingNetwork, run_at
from pooldnn.integrations.torch.compiler.importer import (
    Importer,
    is_in_memory,
    memory_order,
    tensor_of,
)
from pooldnn.integrations.torch.compiler.shapes import fixed, is_repeatable, result_of

aten = torch.ops.aten
_FOLLOWS = "pooldnn_follows"
_log = logging.getLogger("pooldnn.torch")


@contextmanager
def left_to_pytorch(what: str) -> Iterator[None]:
    """Log whatever goes wrong within it, and go on: PyTorch can run what networks cannot."""
    try:
        yield
    except RestartAnalysis:  # no fault, but PyTorch's way to trace again
        raise
    except Exception as error:
        is_ours = isinstance(error, Error)
        _log.info("PyTorch runs %s: %s", what, str(error), exc_info=not is_ours)


def planned(
    original: fx.GraphModule,
    arguments: Sequence[Any],
    weights: Collection[int],
    options: Mapping[str, Any],
) -> Callable[..., Any]:
    """The graph, for arguments of these shapes and strides, and weights of these values."""
    module = fixed(original, arguments, weights)
    taken = _supported(module.graph)
    _leave_outer_views(module.graph, taken)
    support = create_op_support(lambda _, node: node in taken)
    with _effects_in_order(module):
        partitioner = CapabilityBasedPartitioner(module, support, allows_single_node_partition=True)
        parts = partitioner.propose_partitions()
        partitioner.fuse_partitions([part for part in parts if _computes(part.nodes)])
    for call in [node for node in module.graph.nodes if node.op == "call_module"]:
        with left_to_pytorch(call.name):
            _replace_by_network(module, call, options)
    module.graph.eliminate_dead_code()
    for part in module.modules():
        for node in part.graph.nodes if isinstance(part, fx.GraphModule) else ():
            node.meta = {}  # which would keep the weights alive
    module.recompile()
    return module.forward


def _supported(graph: fx.Graph) -> set[fx.Node]:
    """The nodes that a trial graph accepts."""
    taken = set()
    for node in graph.nodes:
        result = result_of(node)
        if node.op != "call_function" or (result and result.is_constant):
            continue
        if node.target is getitem:
            taken |= {node} if node.args[0] in taken else set()
            continue
        with left_to_pytorch(f"{node.name} ({node.target})"):
            Importer().add(node)
            taken.add(node)
    return taken


@contextmanager
def _effects_in_order(module: fx.GraphModule) -> Iterator[None]:
    """Within it each draw of random numbers reads the one before, so that no sort swaps them."""
    calls = [node for node in module.graph.nodes if node.op == "call_function"]
    for before, node in pairwise(each for each in calls if not is_repeatable(each.target)):
        node.update_kwarg(_FOLLOWS, before)
    yield
    for node in module.graph.nodes:
        node.kwargs = {name: value for name, value in node.kwargs.items() if name != _FOLLOWS}


def _is_view(node: fx.Node) -> bool:
    op = node.all_input_nodes[0].target if node.target is getitem else node.target
    return op is aten._unsafe_view.default or getattr(op, "is_view", False)


def _has_gaps(node: fx.Node) -> bool:
    """Whether its memory holds more than its elements. A copy into a tensor keeps all of that."""
    result = result_of(node)
    x = result and result.value
    return isinstance(x, Tensor) and x.untyped_storage().nbytes() != x.nbytes


def _computes(nodes: Collection[fx.Node]) -> bool:
    return not all(_is_view(node) or node.target is aten.clone.default for node in nodes)


def _leave_outer_views(graph: fx.Graph, taken: set[fx.Node]) -> None:
    """PyTorch makes its own of each view, or tensor with gaps, that it reads.

    Aliases, strides and offsets so stay its, for the caller and for `as_strided`.
    """
    for node in reversed(list(graph.nodes)):
        outside = node.users.keys() - taken
        if node in taken and outside and (_is_view(node) or _has_gaps(node)):
            with graph.inserting_after(node):
                twin = graph.node_copy(node)
            for user in outside:
                user.replace_input_with(node, twin)
            if not node.users:
                graph.erase_node(node)


def _replace_by_network(module: fx.GraphModule, call: fx.Node, options: Mapping[str, Any]) -> None:
    part: Any = module.get_submodule(str(call.target))
    importer = Importer()
    for node in part.graph.nodes:
        if node.op == "call_function":
            importer.add(node)
    (returned,) = part.graph.output_node().args
    outputs = [returned] if isinstance(returned, fx.Node) else returned
    for index, node in enumerate(outputs):
        importer.output(f"output {index}", node)
    network = SharingNetwork(importer.graph, **options)
    _log.info("A network runs %s:\n%s", call.name, network.explain())

    given = dict(zip(part.graph.find_nodes(op="placeholder"), call.args, strict=True))
    runner = _Runner(network, importer.inputs, outputs, returns_one=isinstance(returned, fx.Node))
    call.args = tuple(given[node] for node in importer.inputs)
    module.add_submodule(str(call.target), runner)


class _Dense:
    """A tensor's shape, and its strides as they are without gaps or repeats."""

    def __init__(self, node: fx.Node) -> None:
        x = tensor_of(node)
        order = memory_order(x)
        self.shape, self.strides = tuple(x.shape), x.stride()
        if not x.permute(order).is_contiguous():
            self.strides = torch.empty_permuted(self.shape, order, device="meta").stride()

    def new(self) -> Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=torch.float32, device="cpu")

    def readable(self, x: Tensor) -> Tensor:
        fits = x.stride() == self.strides and x.shape == self.shape and x.dtype == torch.float32
        return x if fits and is_in_memory(x) else self.new().copy_(x)


class _Runner(torch.nn.Module):
    def __init__(
        self,
        network: Network,
        inputs: Sequence[fx.Node],
        outputs: Sequence[fx.Node],
        *,
        returns_one: bool,
    ) -> None:
        super().__init__()
        self._network, self._returns_one = network, returns_one
        self._inputs, self._outputs = list(map(_Dense, inputs)), list(map(_Dense, outputs))

    def forward(self, *given: Tensor) -> Any:
        inputs = list(map(_Dense.readable, self._inputs, given))
        results = [each.new() for each in self._outputs]
        run_at(self._network, *map(Tensor.data_ptr, inputs + results))
        return results[0] if self._returns_one else results
