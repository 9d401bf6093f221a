"""The nodes of an ATen graph whose results follow from weights alone, or from sizes alone."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx
from torch._ops import HigherOrderOperator, OpOverload

from pooldnn.core.dtypes import Array
from pooldnn.graph.ir.values import Value, constant
from pooldnn.integrations.torch.compiler.importer import importer_of
from pooldnn.integrations.torch.compiler.sizes import Sizes, Symbol, is_plain

# A constant, or a function of the symbols' values. None where networks do not read the result.
Precomputed = Value | Callable[..., Array] | None


def known_nodes(
    module: fx.GraphModule, weights: Mapping[int, Tensor], symbols: Sequence[Symbol]
) -> dict[fx.Node, Precomputed]:
    """The results that follow from `weights` or sizes. As copies, they let a model be freed."""
    results, known = _folded(module, weights), dict[fx.Node, Precomputed]()
    for node, steps in _of_sizes(module.graph, symbols).items():
        known[node] = partial(_made, symbols, steps)
    for node, x in results.items():
        is_read = any(user not in results and importer_of(user) for user in node.users)
        # Not `numpy()`, after which a tensor can never be resized.
        known[node] = constant(np.from_dlpack(x)) if is_read and is_plain(x) else None
    return known


def is_repeatable(node: fx.Node) -> bool:
    """Whether a node is a call that is known to draw no random numbers, and to have no effect."""
    op = node.target
    if not isinstance(op, OpOverload):  # arithmetic on sizes, getitem, or a call of other graphs
        return node.op == "call_function" and not isinstance(op, HigherOrderOperator)
    is_random = torch.Tag.nondeterministic_seeded in op.tags
    if op is torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default:
        is_random = any(node.args[3:4])  # its rate of dropout
    return op.namespace in ("aten", "prims") and not is_random and not op._schema.is_mutable


def _folded(module: fx.GraphModule, weights: Mapping[int, Tensor]) -> dict[fx.Node, Any]:
    arguments = module.graph.find_nodes(op="placeholder")
    results: dict[fx.Node, Any] = {arguments[index]: x.detach() for index, x in weights.items()}
    for node in module.graph.nodes:
        if node.op == "get_attr":
            x = attrgetter(node.target)(module)
            # Memory that PyTorch cannot resize is another's, such as NumPy's, who may write to it.
            if is_plain(x) and x.untyped_storage().resizable():
                results[node] = x.detach()
        elif is_repeatable(node) and results.keys() >= set(node.all_input_nodes):
            with suppress(Exception):  # PyTorch raises it again when it runs the node
                results[node] = _applied(node, results)
    return results


def _of_sizes(graph: fx.Graph, symbols: Sequence[Symbol]) -> dict[fx.Node, list[fx.Node]]:
    """The nodes that need no tensor from outside, each with all the steps that make it."""
    sizes, steps = Sizes(symbols, symbols), dict[fx.Node, list[fx.Node]]()
    for node in graph.nodes:
        if sizes.knows(node.meta.get("val")):
            steps[node] = [node]
        elif is_repeatable(node) and steps.keys() >= set(node.all_input_nodes):
            before = (step for each in node.all_input_nodes for step in steps[each])
            steps[node] = [*dict.fromkeys(before), node]
    return steps


def _made(symbols: Sequence[Symbol], steps: Sequence[fx.Node], *values: int) -> Array:
    sizes, results = Sizes(symbols, values), dict[fx.Node, Any]()
    for node in steps:
        x = node.meta.get("val")
        results[node] = sizes.of(x) if sizes.knows(x) else _applied(node, results)
    return np.from_dlpack(results[steps[-1]])


def _applied(node: Any, results: Mapping[fx.Node, Any]) -> Any:
    args, kwargs = fx.map_arg((node.args, node.kwargs), results.__getitem__)
    return node.target(*args, **kwargs)
