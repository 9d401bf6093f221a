"""The `torch.ops.pooldnn` operators, with their fake kernels and gradients.

Each ends in the arguments of a `Window`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pooldnn.functional.pooling_plan import write_positions
from pooldnn.integrations.torch import plans
from pooldnn.integrations.torch.plans import Window

_WINDOW = (
    "str alg, int[] kernel, int[] stride, int[] padding, int[] dilation, SymInt[] output_size, "
    "bool ceil_mode, int? divisor_override"
)
_NO_GRADIENTS = (None,) * len(Window._fields)
_library = torch.library.Library("pooldnn", "DEF")


def _hashable(window: Sequence[Any]) -> Window:
    return Window._make(tuple(item) if isinstance(item, list) else item for item in window)


def _pool_outputs(x: Tensor, keep_winners: bool, *arguments: Any) -> tuple[Tensor, Tensor]:
    return plans.outputs(x, keep_winners, Window(*arguments))


def _pool(x: Tensor, keep_winners: bool, *arguments: Any) -> tuple[Tensor, Tensor]:
    """The pooled tensor, and with `keep_winners` the workspace of a max."""
    plan = plans.forward(x.shape, x.stride(), x.dtype, keep_winners, _hashable(arguments))
    workspace = plan.new_workspace()
    return plan(x, workspace), workspace


def _gradient_output(
    dy: Tensor, workspace: Tensor, shape: Sequence[int], channels_last: bool, *arguments: Any
) -> Tensor:
    return plans.empty(shape, dy.dtype, dy.device, channels_last)


def _gradient(
    dy: Tensor, workspace: Tensor, shape: Sequence[int], channels_last: bool, *arguments: Any
) -> Tensor:
    """The gradient of a pooled input of `shape`."""
    plan = plans.backward(dy.dtype, tuple(shape), channels_last, _hashable(arguments))
    return plan(dy, workspace)


def _indices_output(workspace: Tensor, shape: Sequence[int], *arguments: Any) -> Tensor:
    return torch.empty_like(workspace, dtype=torch.int64)


def _indices(workspace: Tensor, shape: Sequence[int], *arguments: Any) -> Tensor:
    """A workspace as PyTorch's indices."""
    indices = _indices_output(workspace, shape)
    window = _hashable(arguments)
    desc = plans.describe(tuple(shape), torch.float32, False, "forward_training", window)
    write_positions(workspace.numpy(), desc._axes, tuple(shape[2:]), indices.numpy())
    return indices


def _save_pool(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, _, *ctx.window = inputs
    ctx.shape, ctx.channels_last = x.shape, plans.is_channels_last(x)
    ctx.save_for_backward(output[1])
    ctx.set_materialize_grads(False)  # or each pass would fill a gradient for the workspace


def _pool_backward(ctx: Any, dy: Tensor | None, _: None) -> tuple[Any, ...]:
    forward = *ctx.saved_tensors, ctx.shape, ctx.channels_last, *ctx.window
    return None if dy is None else pool_backward(dy, *forward), None, *_NO_GRADIENTS


def _save_gradient(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, workspace, ctx.shape, _, *ctx.window = inputs
    ctx.save_for_backward(workspace)


def _gradient_backward(ctx: Any, ddx: Tensor) -> tuple[Any, ...]:
    """The gradient is linear in dy, so its own gradient is the pooling with the winners fixed."""
    if Window(*ctx.window).alg == "max":
        positions = indices(*ctx.saved_tensors, ctx.shape, *ctx.window)
        ddy = ddx.flatten(2).gather(2, positions.flatten(2)).view(positions.shape)
    else:
        ddy = pool(ddx, False, *ctx.window)[0]
    return ddy, None, None, None, *_NO_GRADIENTS


def _define(name: str, leading: str, returns: str, kernel: Any, fake: Any, *autograd: Any) -> Any:
    schema = f"{name}({leading}, {_WINDOW}) -> {returns}"
    tags = torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides
    _library.define(schema, tags=tags)
    _library.impl(name, kernel, "CPU")
    operator = getattr(torch.ops.pooldnn, name).default
    torch.library.register_fake(operator, fake, lib=_library)
    if autograd:
        save, backward = autograd
        torch.library.register_autograd(operator, backward, setup_context=save, lib=_library)
    return operator


pool = _define(
    "pool", "Tensor x, bool keep_winners", "(Tensor, Tensor)",
    _pool, _pool_outputs, _save_pool, _pool_backward,
)  # fmt: skip
pool_backward = _define(
    "pool_backward", "Tensor dy, Tensor workspace, SymInt[] shape, bool channels_last", "Tensor",
    _gradient, _gradient_output, _save_gradient, _gradient_backward,
)  # fmt: skip
indices = _define(
    "indices", "Tensor workspace, SymInt[] shape", "Tensor", _indices, _indices_output
)
