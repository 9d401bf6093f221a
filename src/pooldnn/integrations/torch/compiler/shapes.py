"""What each node of an ATen graph gives, for one call's shapes and weights."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch._ops import HigherOrderOperator, OpOverload
from torch._subclasses.fake_tensor import FakeTensorMode

aten = torch.ops.aten
_MEASURING = aten.sym_size, aten.sym_stride, aten.sym_numel, aten.sym_storage_offset


class Result(NamedTuple):
    """A constant's value, or else fake tensors, which have only shapes, strides and dtypes."""

    value: Any
    is_constant: bool


def result_of(node: fx.Node) -> Result | None:
    """None where it depends on data, as the shape of `nonzero` does."""
    return node.meta.get("pooldnn")


def fixed(
    module: fx.GraphModule, arguments: Sequence[Any], weights: Collection[int]
) -> fx.GraphModule:
    """A copy that has numbers in place of symbolic sizes, and whose nodes have a `result_of`."""
    graph, mode = fx.Graph(), FakeTensorMode(allow_non_fake_inputs=True)
    given = iter(enumerate(arguments))
    copies: dict[fx.Node, Any] = {}
    for original in module.graph.nodes:
        node = copies[original] = graph.node_copy(original, copies.__getitem__)
        result = None
        if node.op == "placeholder":
            index, x = next(given)
            if index in weights or isinstance(x, int | float):
                result = Result(x, True)
            elif isinstance(x, Tensor) and x.layout == torch.strided:
                result = Result(mode.from_tensor(x.detach()), False)
        elif node.op == "get_attr":
            result = Result(attrgetter(str(node.target))(module), True)
        elif node.op == "call_function":
            result = _evaluated(node, mode)
        node.meta = {"pooldnn": result}
        if result and result.is_constant and isinstance(result.value, int | float):
            copies[original] = result.value
    return fx.GraphModule(module, graph)


def _evaluated(node: fx.Node, mode: FakeTensorMode) -> Result | None:
    op: Any = node.target
    inputs = {each: result for each in node.all_input_nodes if (result := result_of(each))}
    if len(inputs) < len(node.all_input_nodes) or isinstance(op, HigherOrderOperator):
        return None
    args: Any = fx.map_arg(node.args, lambda each: inputs[each].value)
    kwargs: Any = fx.map_arg(node.kwargs, lambda each: inputs[each].value)
    try:
        if all(each.is_constant for each in inputs.values()) and _is_repeatable(op):
            with torch.no_grad():
                return Result(op(*args, **kwargs), True)
        with mode, torch.no_grad():
            return Result(op(*args, **kwargs), getattr(op, "overloadpacket", None) in _MEASURING)
    except RuntimeError:  # it needs data, or else PyTorch raises this again when it runs the node
        return None


def _is_repeatable(op: Any) -> bool:
    if not isinstance(op, OpOverload):  # arithmetic on sizes, or getitem
        return True
    is_random = torch.Tag.nondeterministic_seeded in op.tags
    return op.namespace in ("aten", "prims") and not is_random and not op._schema.is_mutable
