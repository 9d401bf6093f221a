"""Putting networks in the place of as much of an ATen graph as they can take."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from operator import getitem
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner
from torch.fx.passes.operator_support import create_op_support

from pooldnn.core.errors import Error
from pooldnn.graph.network import Network, SharingNetwork, run_at
from pooldnn.integrations.torch.compiler.importer import Importer, memory_order, tensor_of
from pooldnn.integrations.torch.compiler.shapes import fixed, result_of

aten = torch.ops.aten
_log = logging.getLogger("pooldnn.torch")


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
    partitioner = CapabilityBasedPartitioner(module, support, allows_single_node_partition=True)
    worthwhile = [part for part in partitioner.propose_partitions() if _computes(part.nodes)]
    module = partitioner.fuse_partitions(worthwhile)
    for call in [node for node in module.graph.nodes if node.op == "call_module"]:
        try:
            _replace_by_network(module, call, options)
        except Error as error:  # such as the limit on memory
            _log.info("PyTorch runs %s: %s", call.name, error)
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
        try:
            Importer().add(node)
            taken.add(node)
        except Error as error:
            _log.info("PyTorch runs %s (%s): %s", node.name, node.target, error)
    return taken


def _is_view(node: fx.Node) -> bool:
    op = node.all_input_nodes[0].target if node.target is getitem else node.target
    return op is aten._unsafe_view.default or getattr(op, "is_view", False)


def _computes(nodes: Collection[fx.Node]) -> bool:
    return not all(_is_view(node) or node.target is aten.clone.default for node in nodes)


def _leave_outer_views(graph: fx.Graph, taken: set[fx.Node]) -> None:
    """PyTorch makes its own copy of each view that it reads, so aliases and strides stay its."""
    for node in reversed(list(graph.nodes)):
        if node in taken and _is_view(node) and (outside := node.users.keys() - taken):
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
    module.add_submodule(str(call.target), runner)
    call.args = tuple(given[node] for node in importer.inputs)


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
        return x if fits and not x.is_neg() else self.new().copy_(x)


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
