"""The operators' work in PyTorch's own operators, which every transform knows.

A backward pass can meet a transform that its forward pass never saw: a gradient may come batched,
or with a tangent.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from pooldnn.integrations.torch.plans import Window


def are_active() -> bool:
    """Whether something is at work that knows only PyTorch's own operators."""
    functorch = torch._C._are_functorch_transforms_active()
    return functorch or forward_ad._current_level >= 0 or torch.jit.is_tracing()  # type: ignore


def _flat(x: Tensor) -> Tensor:
    """`x.flatten(2)`, which the batching behind `vectorize=True` lacks."""
    return x.reshape(*x.shape[:2], math.prod(x.shape[2:]))


def winners(x: Tensor, positions: Tensor) -> Tensor:
    return _flat(x).gather(2, _flat(positions)).reshape(positions.shape)


def winners_gradient(dy: Tensor, positions: Tensor, shape: Sequence[int]) -> Tensor:
    zeros = torch.zeros(*shape[:2], math.prod(shape[2:]), dtype=dy.dtype, device=dy.device)
    return zeros.scatter_add(2, _flat(positions), _flat(dy)).reshape(shape)


def _settings(window: Window) -> tuple[Any, ...]:
    sizes = window.kernel, window.stride, window.padding
    return *sizes, window.ceil_mode, window.alg == "avg_include_padding", window.divisor_override


def _as_one_row(window: Window) -> Window:
    """A 1-D window as a 2-D one, since PyTorch's 1-D averages are its 2-D ones."""
    if window.output_size:
        return window._replace(output_size=(1, *window.output_size))
    return window._replace(
        kernel=(1, *window.kernel), stride=(1, *window.stride), padding=(0, *window.padding)
    )


def average(x: Tensor, window: Window) -> Any:
    rank = x.dim() - 2
    if rank == 1:
        return average(x.unsqueeze(2), _as_one_row(window)).squeeze(2)
    if window.output_size:
        return getattr(torch.ops.aten, f"_adaptive_avg_pool{rank}d")(x, window.output_size)
    return getattr(torch.ops.aten, f"avg_pool{rank}d")(x, *_settings(window))


def average_gradient(dy: Tensor, shape: Sequence[int], window: Window) -> Any:
    rank = dy.dim() - 2
    if rank == 1:
        row = *shape[:2], 1, shape[2]
        return average_gradient(dy.unsqueeze(2), row, _as_one_row(window)).squeeze(2)
    x = torch.empty(shape, dtype=dy.dtype, device=dy.device)  # only its shape is read
    if window.output_size:
        return getattr(torch.ops.aten, f"_adaptive_avg_pool{rank}d_backward")(dy, x)
    return getattr(torch.ops.aten, f"avg_pool{rank}d_backward")(dy, x, *_settings(window))
