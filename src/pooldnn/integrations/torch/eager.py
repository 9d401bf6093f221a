"""The operators' work without PyTorch's dispatcher, for when nothing could tell the difference.

The way from Python through the dispatcher and back into Python takes longer than most pools.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import _C, Tensor, nn
from torch.compiler import is_compiling
from torch.overrides import has_torch_function

from pooldnn.integrations.torch import operators, plans, transforms
from pooldnn.integrations.torch.plans import Window

TENSOR_TYPES = Tensor, nn.Parameter


def _keys_of_a_new_tensor(inference_mode: bool) -> int:
    with torch.inference_mode(inference_mode):
        return _C._dispatch_keys(torch.empty(0, device="cpu")).raw_repr()


# Other devices and layouts, lazy negations and wrappers all have other dispatch keys.
_PLAIN_KEYS = _keys_of_a_new_tensor(False), _keys_of_a_new_tensor(True)


def applies(x: Any) -> bool:
    """Whether `x` is plain CPU memory, and no compiler, mode or profiler expects an operator."""
    return (
        not is_compiling()
        and type(x) in TENSOR_TYPES
        and _C._dispatch_keys(x).raw_repr() in _PLAIN_KEYS
        and not _C._len_torch_dispatch_stack()
        and not has_torch_function((x,))  # as any tensor has under a function mode
        and not _C._autograd._profiler_enabled()
        and not transforms.are_active()
    )


def pool(x: Tensor, window: Window, trains: bool) -> Any:
    keep_winners = trains and window.alg == "max"
    plan = plans.forward(x.shape, x.stride(), x.dtype, keep_winners, window)
    return PooldnnPool.apply(x, plan) if trains else plan(x, None)  # type: ignore[no-untyped-call]


class PooldnnPool(torch.autograd.Function):
    """A pool that records its gradient. PyTorch names the result's `grad_fn` after it."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, plan: plans.Forward) -> Tensor:
        workspace = plan.new_workspace()
        ctx.save_for_backward(workspace)
        ctx.problem = plan.problem
        return plan(x, workspace)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None]:
        (workspace,) = ctx.saved_tensors
        if applies(dy) and not torch.is_grad_enabled():
            return plans.backward(dy.dtype, *ctx.problem)(dy, workspace), None
        shape, channels_last, window = ctx.problem
        return operators.pool_backward(dy, workspace, shape, channels_last, *window), None
