"""Adding ATen nodes to a graph."""

from __future__ import annotations

from collections.abc import Callable, Collection
from operator import getitem
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._pytree import tree_leaves

from pooldnn.core.errors import Unimplemented
from pooldnn.graph.graph import Graph, constant, naming
from pooldnn.graph.nodes import Value, inverse
from pooldnn.graph.operators import views
from pooldnn.integrations.torch.compiler import arithmetic, layers, movement
from pooldnn.integrations.torch.compiler.shapes import result_of

# By overload, or for all of an operator's. Each takes a graph and every argument of the schema.
IMPORTERS: dict[Any, Callable[..., Any]] = (
    arithmetic.IMPORTERS | layers.IMPORTERS | movement.IMPORTERS
)
_LARGE_MATRIX = 1 << 19  # elements; to check a smaller one costs less than to cut a network in two


def _importer_of(op: Any) -> Callable[..., Any] | None:
    return IMPORTERS.get(op) or IMPORTERS.get(getattr(op, "overloadpacket", None))


def copied_weights(graph: fx.Graph, weights: Collection[int], *, frozen: bool) -> list[int]:
    """Those of these arguments that networks may copy, as they are or in what is made of them.

    PyTorch reads the others anew on each call, such as a table of embeddings.
    """
    made_of: dict[fx.Node, set[int]] = {}  # for each node that depends on no input's values
    for index, node in enumerate(graph.find_nodes(op="placeholder")):
        x = node.meta.get("val")
        if index in weights and isinstance(x, Tensor) and x.is_cpu and x.layout == torch.strided:
            made_of[node] = {index}
    copied: set[int] = set()
    for node in graph.nodes:
        tensors = [x for x in tree_leaves(node.meta.get("val")) if isinstance(x, Tensor)]
        sources = set().union(*(made_of.get(each, ()) for each in node.all_input_nodes))
        is_known = node.op != "placeholder" and made_of.keys() >= set(node.all_input_nodes)
        if is_known or not tensors:
            made_of[node] = sources
        elif _importer_of(node.target) and tensors[0].dtype == torch.float32:
            copied |= sources if frozen or not _only_streams_a_matrix(node) else set()
    return sorted(copied)


def _only_streams_a_matrix(node: fx.Node) -> bool:
    """Whether it multiplies one row by a large matrix, which takes no longer than to check that."""
    if node.target not in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default):
        return False
    factors: Any = node.args[-2:]
    a, b = (each.meta["val"] for each in factors)
    return statically_known_true((a.shape[0] == 1) & (b.numel() >= _LARGE_MATRIX))


def memory_order(x: Tensor) -> list[int]:
    """The axes from the outermost to the innermost."""
    return list(x.dim_order())


def is_in_memory(x: Tensor) -> bool:
    """Whether its memory holds its values. PyTorch has lazy negations, and zeros with no memory."""
    return not (x.is_neg() or x._is_zerotensor())


def tensor_of(node: fx.Node) -> Tensor:
    """The node's result, if it is one that networks take."""
    result = result_of(node)
    return _checked(result and result.value)


def _checked(x: Any) -> Tensor:
    if not isinstance(x, Tensor) or x.layout != torch.strided:
        raise Unimplemented("a value is not a tensor of a known shape")
    if x.dtype != torch.float32 or not x.is_cpu or not is_in_memory(x) or not x.numel():
        raise Unimplemented(
            f"it has a tensor of {x.dtype} on {x.device}, of shape {tuple(x.shape)}"
        )
    return x


class Importer:
    """A tensor that no added node makes becomes an input of the graph, in its memory's order."""

    def __init__(self) -> None:
        self.graph = Graph()
        self.inputs: list[fx.Node] = []
        self._values: dict[fx.Node, Any] = {}

    def add(self, node: fx.Node) -> None:
        """Raise `Error` if networks cannot take it."""
        if node.target is getitem and node.args[0] in self._values:
            self._values[node] = self._values[node.all_input_nodes[0]][node.args[1]]
            return
        build = movement.unchanged if _only_relabels_strides(node) else _importer_of(node.target)
        if build is None:
            raise Unimplemented("networks have no such operator")
        if (result := result_of(node)) is None:
            raise Unimplemented("it follows a node whose shape depends on data")
        is_list = isinstance(result.value, list | tuple)
        expected = result.value if is_list else [result.value]
        _checked(expected[0])
        if build in layers.IMPORTERS.values():  # which promote no dtype
            fx.map_arg(node.args, tensor_of)
        with naming(self.graph, node.name):
            made = build(self.graph, *self._arguments(node))
        values = made if isinstance(made, list) else [made]
        if is_list and any(user.args[1] not in range(len(values)) for user in node.users):
            raise Unimplemented("networks give only its first result")
        if any(ours.shape != theirs.shape for ours, theirs in zip(values, expected, strict=False)):
            raise Unimplemented("networks would give it another shape")
        self._values[node] = values if is_list else made

    def output(self, name: str, node: fx.Node) -> None:
        order = memory_order(tensor_of(node))
        self.graph.output(name, self.graph.transpose(self._values[node], order, name=node.name))

    def _arguments(self, node: fx.Node) -> list[Any]:
        """Constants come as arrays, except the first argument."""
        schema = node.target._schema.arguments  # type: ignore[union-attr]
        rest = [node.kwargs.get(each.name, each.default_value) for each in schema[len(node.args) :]]
        first, *others = fx.map_arg((*node.args, *rest), self._operand)
        return [constant(first) if isinstance(first, np.ndarray) else first, *others]

    def _operand(self, node: fx.Node) -> Any:
        result = result_of(node)
        if result and result.is_constant and isinstance(x := result.value, Tensor) and x.is_cpu:
            # Not `numpy()`, after which a tensor can never be resized.
            return np.from_dlpack(_checked(x.detach().float().resolve_neg()))
        if node not in self._values:
            self._values[node] = self._input(node)
        return self._values[node]

    def _input(self, node: fx.Node) -> Value:
        x = tensor_of(node)
        order = memory_order(x)
        self.inputs.append(node)
        value = self.graph.input(node.name, [x.shape[axis] for axis in order], "f32")
        return views.transpose(self.graph, value, inverse(order))


def _only_relabels_strides(node: fx.Node) -> bool:
    """Global pooling of channels-last tensors ends so, on its axes of size 1."""
    if node.target is not torch.ops.aten.as_strided.default:
        return False
    if len(node.args) > 3 or node.kwargs:  # an offset, which the next call's input may not have
        return False
    before, after = (tensor_of(each).squeeze() for each in (node.all_input_nodes[0], node))
    return all(f(before) == f(after) for f in (Tensor.size, Tensor.stride))
