"""Adding ATen nodes to a graph."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from operator import getitem
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.types import py_sym_types
from torch.utils._pytree import tree_leaves

from pooldnn.core.dtypes import DType
from pooldnn.core.errors import Unimplemented
from pooldnn.core.symbols import same
from pooldnn.graph.ir.builder import Builder
from pooldnn.graph.ir.values import Recipe, Value, inverse
from pooldnn.graph.operators import views
from pooldnn.graph.operators.elementwise import cast
from pooldnn.integrations.torch.compiler import arithmetic, attention, layers, logic, movement
from pooldnn.integrations.torch.compiler.sizes import DTYPES, DenseLayout, Sizes

KNOWN = "pooldnn_known"  # in a node's `meta`: what `known_nodes` has for it
# By overload, or for all of an operator's. Each takes a graph and every argument of the schema.
IMPORTERS: dict[Any, Callable[..., Any]] = (
    arithmetic.IMPORTERS
    | attention.IMPORTERS
    | layers.IMPORTERS
    | logic.IMPORTERS
    | movement.IMPORTERS
)
_LARGE_MATRIX = 1 << 19  # elements; to check a smaller one costs less than to cut a network in two


def importer_of(node: fx.Node) -> Callable[..., Any] | None:
    """What adds a node's operator to a graph, or None where networks have no such operator."""
    return IMPORTERS.get(node.target) or IMPORTERS.get(getattr(node.target, "overloadpacket", None))


def copied_weights(graph: fx.Graph, weights: Collection[int], *, frozen: bool) -> list[int]:
    """The arguments among `weights` that networks may copy, as they are or in what is made of them.

    The others are read anew on each call, such as a table of embeddings.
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
        elif importer_of(node) and tensors[0].dtype == torch.float32:
            copied |= sources if frozen or not _only_streams_a_matrix(node) else set()
    return sorted(copied)


def _only_streams_a_matrix(node: fx.Node) -> bool:
    """Whether a node multiplies one row by a large matrix, which takes as long as its check."""
    if node.target not in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default):
        return False
    factors: Any = node.args[-2:]
    a, b = (each.meta["val"] for each in factors)
    return statically_known_true((a.shape[0] == 1) & (b.numel() >= _LARGE_MATRIX))


class Importer:
    """Builds a graph from ATen nodes. A tensor that none makes is an input, in memory's order."""

    def __init__(self, sizes: Sizes) -> None:
        self.graph, self._sizes = Builder(), sizes
        self.inputs: dict[fx.Node, DenseLayout] = {}
        self.outputs: list[DenseLayout] = []
        self._values: dict[fx.Node, Any] = {}

    def add(self, node: fx.Node) -> None:
        """Add a node to the graph, or raise `Error` if networks cannot take it."""
        if node.target is getitem and node.args[0] in self._values:
            self._values[node] = self._values[node.all_input_nodes[0]][node.args[1]]
            return
        build = movement.unchanged if self._only_relabels_strides(node) else importer_of(node)
        if build is None:
            raise Unimplemented("networks have no such operator")
        is_list = isinstance(result := node.meta.get("val"), list | tuple)
        expected: Any = result if is_list else [result]
        self._sizes.shape(expected[0])  # which refuses what networks cannot hold
        is_logic = build in logic.IMPORTERS.values()
        dtypes = (torch.float32, torch.bool) if is_logic else (torch.float32,)
        if expected[0].dtype not in dtypes:
            raise Unimplemented(f"its result is of {expected[0].dtype}")
        with self.graph.naming(node.name):
            arguments: Any = self._arguments(node)
            if not is_logic:
                promoted = partial(self._promoted, is_layer=build in layers.IMPORTERS.values())
                arguments = fx.node.map_aggregate(arguments, promoted)
            made = build(self.graph, *arguments)
        values = made if isinstance(made, list) else [made]
        if is_list and any(user.args[1] not in range(len(values)) for user in node.users):
            raise Unimplemented("networks give only its first result")
        if any(x.shape != self._sizes.shape(y) for x, y in zip(values, expected, strict=False)):
            raise Unimplemented("networks would give it another shape")
        self._values[node] = values if is_list else made

    def output(self, node: fx.Node) -> None:
        """Make a node's result the graph's next output, in its memory's order."""
        self.outputs.append(layout := self._sizes.layout(node.meta["val"]))
        with self.graph.naming(node.name):
            value = views.transpose(self.graph, self._values[node], layout.order)
        self.graph.outputs[f"output {len(self.graph.outputs)}"] = value

    def _arguments(self, node: Any) -> Any:
        """Every argument of the operator's schema, in order."""
        schema = node.target._schema.arguments
        rest = [node.kwargs.get(each.name, each.default_value) for each in schema[len(node.args) :]]
        return fx.map_arg((*node.args, *rest), self._operand)

    def _operand(self, node: fx.Node) -> Any:
        if node not in self._values:
            self._values[node] = self._from_outside(node)
        return self._values[node]

    def _from_outside(self, node: fx.Node) -> Any:
        x: Any = node.meta.get("val")
        if isinstance(x, (*py_sym_types, int, float)):
            return self._sizes.of(x)
        shape, dtype = self._sizes.shape(x), DTYPES[x.dtype]
        if isinstance(known := node.meta.get(KNOWN), Value):
            return known
        if known:
            return Value(shape, dtype, contents=Recipe(known, self._sizes.values))
        self.inputs[node] = layout = self._sizes.layout(x)
        self.graph.inputs[node.name] = value = Value(tuple(shape[a] for a in layout.order), dtype)
        return views.transpose(self.graph, value, inverse(layout.order))

    @np.errstate(over="ignore", under="ignore")
    def _promoted(self, x: Any, *, is_layer: bool) -> Any:
        """An argument in float32, as the operator's result is. PyTorch's layers promote none."""
        if not isinstance(x, Value) or x.dtype == DType.f32:
            return x
        if is_layer:
            raise Unimplemented(f"it reads a tensor of {x.dtype.numpy}")
        if x.is_constant:
            return Value.of(x.constant.astype(np.float32))
        return cast(self.graph, x, DType.f32)

    def _only_relabels_strides(self, node: fx.Node) -> bool:
        """Whether it is an `as_strided` of axes of 1 only, as channels-last global pools end."""
        if node.target is not torch.ops.aten.as_strided.default:
            return False
        if len(node.args) > 3 or node.kwargs:  # an offset, which the next call's input may not have
            return False

        def long_axes(x: Tensor) -> list[tuple[int, int]]:
            axes = zip(self._sizes.shape(x), map(self._sizes.of, x.stride()), strict=True)
            return [axis for axis in axes if not same(axis[0], 1)]

        return long_axes(node.all_input_nodes[0].meta["val"]) == long_axes(node.meta["val"])
