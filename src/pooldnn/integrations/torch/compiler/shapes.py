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
_MEASURING = aten.sym_size, aten.sym_stride, aten.sym_numel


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
            result = _given(x, mode, holds_still=index in weights)
        elif node.op == "get_attr":
            x = attrgetter(str(node.target))(module)
            # Memory that PyTorch cannot resize is another's, such as NumPy's, who may write to it.
            is_own = _is_strided(x) and x.untyped_storage().resizable()
            result = _given(x, mode, holds_still=is_own)
        elif node.op == "call_function":
            result = _evaluated(node, mode)
        node.meta = {"pooldnn": result}
        if result and result.is_constant and isinstance(result.value, int | float):
            copies[original] = result.value
    return fx.GraphModule(module, graph)


def _is_strided(x: Any) -> bool:
    return isinstance(x, Tensor) and x.layout == torch.strided


def _given(x: Any, mode: FakeTensorMode, *, holds_still: bool) -> Result | None:
    if not _is_strided(x):
        return Result(x, True) if isinstance(x, int | float) else None
    x = x.detach()  # the mode keeps weak references, and `swap_tensors` refuses a tensor with one
    return Result(x if holds_still else mode.from_tensor(x), holds_still)


def _evaluated(node: fx.Node, mode: FakeTensorMode) -> Result | None:
    op: Any = node.target
    inputs = {each: result for each in node.all_input_nodes if (result := result_of(each))}
    if len(inputs) < len(node.all_input_nodes) or isinstance(op, HigherOrderOperator):
        return None
    if op is aten.sym_storage_offset.default:  # one plan serves every offset
        return None
    args: Any = fx.map_arg(node.args, lambda each: inputs[each].value)
    kwargs: Any = fx.map_arg(node.kwargs, lambda each: inputs[each].value)
    try:
        if all(each.is_constant for each in inputs.values()) and is_repeatable(op):
            with torch.no_grad():
                return Result(op(*args, **kwargs), True)
        with mode, torch.no_grad():
            return Result(op(*args, **kwargs), getattr(op, "overloadpacket", None) in _MEASURING)
    except Exception:  # it needs data, or else PyTorch raises this again when it runs the node
        return None


def is_repeatable(op: Any) -> bool:
    """Whether it is known to draw no random numbers, and to have no other effect."""
    if not isinstance(op, OpOverload):  # arithmetic on sizes, getitem, or a call of other graphs
        return not isinstance(op, HigherOrderOperator)
    is_random = torch.Tag.nondeterministic_seeded in op.tags
    return op.namespace in ("aten", "prims") and not is_random and not op._schema.is_mutable
