"""Pooling of CPU tensors, with all that depends only on shapes worked out once.

A tensor has N, C and one to three spatial axes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pooldnn.core.cache import memoized
from pooldnn.core.descriptor import axes_of
from pooldnn.core.dtypes import DType
from pooldnn.core.errors import InvalidArguments
from pooldnn.core.layouts import format_tag
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.integrations.torch.torch_threads import OnTorchThreads
from pooldnn.pooling.desc import PoolingDesc, Propagation
from pooldnn.runtime.dispatch import PrimitiveDesc
from pooldnn.runtime.engine import default_engine
from pooldnn.runtime.primitive import Primitive

DTYPES = {
    torch.float64: DType.f64,
    torch.float32: DType.f32,
    torch.float16: DType.f16,
    torch.bfloat16: DType.bf16,
}
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_CPU = torch.device("cpu")
PLANS_KEPT = 512
_TAPS_IN_A_BYTE = 256


class Window(NamedTuple):
    """A module's settings, as `PoolingDesc` names them. An adaptive one has only `output_size`."""

    alg: str
    kernel: Sequence[int] = ()
    stride: Sequence[int] = ()
    padding: Sequence[int] = ()
    dilation: Sequence[int] = ()
    output_size: Sequence[int] = ()
    ceil_mode: bool = False
    divisor_override: int | None = None


@memoized(PLANS_KEPT)
def describe(
    shape: tuple[int, ...], dtype: torch.dtype, channels_last: bool, prop: str, window: Window
) -> PoolingDesc:
    tag = format_tag(len(shape) - 2, channels_last=channels_last)
    src = MemoryDesc(tuple(shape), DTYPES.get(dtype, dtype), tag)
    given = {name: value for name, value in window._asdict().items() if value != ()}
    return PoolingDesc(src=src, prop=Propagation(prop), **given)


def is_channels_last(x: Tensor) -> bool:
    """Whether the strides' order is channels-last. As in PyTorch, a slice keeps its format."""
    span = x.stride(1) * x.size(1)
    for axis in range(x.dim() - 1, 1, -1):
        if x.stride(axis) < span:
            return False
        span = x.stride(axis) * x.size(axis)
    return 0 < x.stride(1) < span <= x.stride(0)


def empty(shape: Sequence[int], dtype: torch.dtype, device: Any, channels_last: bool) -> Tensor:
    axes = list(range(len(shape)))
    order = [0, *axes[2:], 1] if channels_last else axes
    return torch.empty_permuted(shape, order, dtype=dtype, device=device)


def dense(x: Tensor, channels_last: bool) -> Tensor:
    if not channels_last:
        return x.contiguous()
    # PyTorch has no name for the 1-D format, and takes none under vmap.
    if x.dim() == 3 or torch._C._are_functorch_transforms_active():
        return x.movedim(1, -1).contiguous().movedim(-1, 1)
    return x.contiguous(memory_format=_CHANNELS_LAST[x.dim()])


def _output_shape(shape: Sequence[int], window: Window) -> tuple[int, ...]:
    """The pooled shape. Unlike a descriptor, it takes symbolic sizes without fixing them."""
    sizes = list(window.output_size)
    sliding = shape[2:], window.kernel, window.stride, window.padding, window.dilation
    for size, kernel, stride, padding, dilation in zip(*sliding, strict=False):
        slack = size + 2 * padding - (kernel - 1) * dilation - 1
        if window.ceil_mode:
            slack = torch.sym_min(slack + stride - 1, size + padding - 1)
        sizes.append(slack // stride + 1)
    return (*shape[:2], *sizes)


def workspace_dtype(kernel: Sequence[int]) -> torch.dtype:
    return torch.uint8 if math.prod(kernel) <= _TAPS_IN_A_BYTE else torch.int32


def _winners_of(desc: PoolingDesc) -> torch.dtype | None:
    return workspace_dtype([axis.kernel for axis in axes_of(desc)]) if desc.workspace_desc else None


def outputs(x: Tensor, winners: torch.dtype | None, window: Window) -> tuple[Tensor, Tensor]:
    """The pooled tensor and the workspace, unfilled, on `x`'s device."""
    channels_last = is_channels_last(x)
    y = empty(_output_shape(x.shape, window), x.dtype, x.device, channels_last)
    if winners is None:
        return y, empty((0,), torch.uint8, x.device, False)
    return y, empty(y.shape, winners, x.device, channels_last)


def _allocator(like: Tensor) -> Callable[[], Tensor]:
    return partial(torch.empty_strided, like.shape, like.stride(), dtype=like.dtype, device=_CPU)


class Forward:
    """Pools tensors of one shape, strides and dtype."""

    def __init__(
        self,
        shape: torch.Size,
        strides: tuple[int, ...],
        dtype: torch.dtype,
        keep_winners: bool,
        window: Window,
    ) -> None:
        x = torch.empty_strided(shape, strides, dtype=dtype, device="meta")
        channels_last = is_channels_last(x)
        prop = "forward_training" if keep_winners else "forward_inference"
        desc = describe(tuple(shape), dtype, channels_last, prop, window)
        self._run = OnTorchThreads(Primitive(PrimitiveDesc(desc, default_engine())))
        self._channels_last = channels_last
        self._new_y, self.new_workspace = map(_allocator, outputs(x, _winners_of(desc), window))
        self.problem = shape, channels_last, window

    def __call__(self, x: Tensor, workspace: Tensor | None) -> Tensor:
        src, y = dense(x, self._channels_last), self._new_y()
        self._run(src=src, dst=y, workspace=workspace)
        return y


class Backward:
    """Gives the gradient of a pooled input of one shape and dtype."""

    def __init__(
        self, dtype: torch.dtype, shape: tuple[int, ...], channels_last: bool, window: Window
    ) -> None:
        desc = describe(tuple(shape), dtype, channels_last, "backward_data", window)
        self._run = OnTorchThreads(Primitive(PrimitiveDesc(desc, default_engine())))
        self._channels_last = channels_last
        dx = empty(shape, dtype, "meta", channels_last)
        self._new_dx, self._dy_shape = _allocator(dx), desc.dst_desc.dims
        self._winners = _winners_of(desc)
        self._complaint = f"dy or workspace is not from pooling {tuple(shape)} by {window}"

    def __call__(self, dy: Tensor, workspace: Tensor | None) -> Tensor:
        if dy.shape != self._dy_shape:
            raise InvalidArguments(self._complaint)
        if self._winners:
            accepted = self._winners, torch.int32  # the operators widen an adaptive one
            if workspace is None or workspace.shape != dy.shape or workspace.dtype not in accepted:
                raise InvalidArguments(self._complaint)
            if workspace.dtype != self._winners:
                workspace = workspace.to(self._winners)
            workspace = dense(workspace, self._channels_last)
        dy, dx = dense(dy, self._channels_last), self._new_dx()
        self._run(diff_dst=dy, diff_src=dx, workspace=workspace)
        return dx


forward, backward = memoized(PLANS_KEPT)(Forward), memoized(PLANS_KEPT)(Backward)
