"""The `torch.ops.pooldnn` operators, with their fake kernels and gradients.

Each ends in the arguments of a `Window`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pooldnn.core.descriptor import axes_of
from pooldnn.functional.indices import write_positions
from pooldnn.integrations.torch import plans, transforms
from pooldnn.integrations.torch.plans import Window

_WINDOW = (
    "str alg, int[] kernel, int[] stride, int[] padding, int[] dilation, SymInt[] output_size, "
    "bool ceil_mode, int? divisor_override"
)
_NO_GRADIENTS = (None,) * len(Window._fields)
_library = torch.library.Library("pooldnn", "DEF")


def _hashable(window: Sequence[Any]) -> Window:
    return Window._make(tuple(item) if isinstance(item, list) else item for item in window)


def _winners_dtype(window: Window) -> torch.dtype:
    """The workspace's dtype. Adaptive bins grow with the input, but a graph's dtypes cannot."""
    return torch.int32 if window.output_size else plans.workspace_dtype(window.kernel)


def _pool_outputs(x: Tensor, keep_winners: bool, *arguments: Any) -> tuple[Tensor, Tensor]:
    window = Window(*arguments)
    return plans.outputs(x, _winners_dtype(window) if keep_winners else None, window)


def _pool(x: Tensor, keep_winners: bool, *arguments: Any) -> tuple[Tensor, Tensor]:
    """The pooled tensor, and with `keep_winners` the workspace of a max."""
    window = _hashable(arguments)
    plan = plans.forward(x.shape, x.stride(), x.dtype, keep_winners, window)
    workspace = plan.new_workspace()
    y = plan(x, workspace)
    return y, workspace.to(_winners_dtype(window)) if keep_winners else workspace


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
    write_positions(workspace.numpy(), axes_of(desc), tuple(shape[2:]), indices.numpy())
    return indices


def _transformed_pool(x: Tensor, keep_winners: bool, *arguments: Any) -> tuple[Tensor, Tensor]:
    window, channels_last = Window(*arguments), plans.is_channels_last(x)
    no_winners = plans.empty((0,), torch.uint8, x.device, False)
    if window.alg != "max":
        return plans.dense(transforms.average(x, window), channels_last), no_winners
    workspace = _below_autograd(pool, x.detach(), True, *window)[1]
    y = transforms.winners(x, indices(workspace, x.shape, *window))
    return plans.dense(y, channels_last), workspace if keep_winners else no_winners


def _transformed_gradient(
    dy: Tensor, workspace: Tensor, shape: Sequence[int], channels_last: bool, *arguments: Any
) -> Tensor:
    window = Window(*arguments)
    if window.alg == "max":
        dx = transforms.winners_gradient(dy, indices(workspace, shape, *window), shape)
    else:
        dx = transforms.average_gradient(dy, shape, window)
    return plans.dense(dx, channels_last)


def _below_autograd(operator: Any, *arguments: Any) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return operator(*arguments)


class PoolFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, keep_winners: bool, *window: Any) -> tuple[Tensor, Tensor]:
        y, workspace = _below_autograd(pool, x, keep_winners, *window)
        ctx.problem = x.shape, plans.is_channels_last(x), *window
        ctx.save_for_backward(workspace)
        ctx.set_materialize_grads(False)  # or each pass would fill a gradient for the workspace
        return y, workspace

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None, _: None) -> tuple[Any, ...]:
        dx = None if dy is None else pool_backward(dy, *ctx.saved_tensors, *ctx.problem)
        return dx, None, *_NO_GRADIENTS


class GradientFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dy: Tensor, workspace: Tensor, *problem: Any) -> Any:
        ctx.shape, _, *ctx.window = problem
        ctx.save_for_backward(workspace)
        return _below_autograd(pool_backward, dy, workspace, *problem)

    @staticmethod
    def backward(ctx: Any, ddx: Tensor) -> tuple[Any, ...]:
        """The gradient is linear in dy, so its own is the pooling with the winners fixed."""
        window = Window(*ctx.window)
        if window.alg == "max":
            ddy = transforms.winners(ddx, indices(*ctx.saved_tensors, ctx.shape, *window))
        elif transforms.are_active():
            ddy = transforms.average(ddx, window)
        else:
            ddy = pool(ddx, False, *window)[0]
        return ddy, None, None, None, *_NO_GRADIENTS


def _define(name: str, leading: str, returns: str, kernel: Any, fake: Any) -> Any:
    schema = f"{name}({leading}, {_WINDOW}) -> {returns}"
    tags = torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides
    _library.define(schema, tags=tags)
    _library.impl(name, kernel, "CPU")
    operator = getattr(torch.ops.pooldnn, name).default
    torch.library.register_fake(operator, fake, lib=_library)
    return operator


def _differentiate(operator: Any, function: Any, transformed: Any) -> None:
    """Give an operator its gradient. `register_autograd` would drop tangents in silence."""

    def kernel(x: Tensor, *arguments: Any) -> Any:
        if transforms.are_active():
            return transformed(x, *arguments)
        if x.requires_grad and torch.is_grad_enabled():
            return function.apply(x, *arguments)
        return _below_autograd(operator, x, *arguments)

    _library.impl(operator, kernel, "Autograd")


pool = _define("pool", "Tensor x, bool keep_winners", "(Tensor, Tensor)", _pool, _pool_outputs)
pool_backward = _define(
    "pool_backward",
    "Tensor dy, Tensor workspace, SymInt[] shape, bool channels_last",
    "Tensor",
    _gradient,
    _gradient_output,
)
indices = _define(
    "indices", "Tensor workspace, SymInt[] shape", "Tensor", _indices, _indices_output
)
_differentiate(pool, PoolFunction, _transformed_pool)
_differentiate(pool_backward, GradientFunction, _transformed_gradient)
_library.impl(pool_backward, _transformed_gradient, "FuncTorchBatched")  # or vmap would loop
