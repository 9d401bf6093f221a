"""The `torch.ops.pooldnn` operators, with their fake kernels and gradients.

Each ends in the arguments of a `Window`. A tensor has N, C and one to three spatial axes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pooldnn.core.dtypes import DType
from pooldnn.core.errors import InvalidArguments
from pooldnn.core.memory_desc import MemoryDesc, format_tag
from pooldnn.core.window import adaptive_axis
from pooldnn.functional.arrays import default_engine
from pooldnn.functional.pooling_plan import write_positions
from pooldnn.integrations.torch import team
from pooldnn.pooling.desc import PoolingDesc, Propagation
from pooldnn.runtime.dispatch import PrimitiveDesc
from pooldnn.runtime.primitive import Primitive

DTYPES = {
    torch.float64: DType.f64,
    torch.float32: DType.f32,
    torch.float16: DType.f16,
    torch.bfloat16: DType.bf16,
}
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_CPU = torch.device("cpu")
_PRIMITIVES_KEPT = 512
_TAPS_IN_A_BYTE = 256


class Window(NamedTuple):
    """`PoolingDesc`'s fields. An adaptive window has an `output_size`, and no other sizes."""

    alg: str
    kernel: Sequence[int] = ()
    stride: Sequence[int] = ()
    padding: Sequence[int] = ()
    dilation: Sequence[int] = ()
    output_size: Sequence[int] = ()
    ceil_mode: bool = False
    divisor_override: int | None = None


_WINDOW = (
    "str alg, int[] kernel, int[] stride, int[] padding, int[] dilation, SymInt[] output_size, "
    "bool ceil_mode, int? divisor_override"
)
_NO_GRADIENTS = (None,) * len(Window._fields)
_library = torch.library.Library("pooldnn", "DEF")


def _hashable(window: Sequence[Any]) -> Window:
    return Window._make(tuple(item) if isinstance(item, list) else item for item in window)


@lru_cache(_PRIMITIVES_KEPT)
def _desc(
    shape: tuple[int, ...], dtype: torch.dtype, channels_last: bool, prop: str, window: Window
) -> PoolingDesc:
    tag = format_tag(len(shape) - 2, channels_last=channels_last)
    src = MemoryDesc(tuple(shape), DTYPES.get(dtype, dtype), tag)
    given = {name: value for name, value in window._asdict().items() if value != ()}
    return PoolingDesc(src=src, prop=Propagation(prop), **given)


@lru_cache(_PRIMITIVES_KEPT)
def _primitive(*problem: Any) -> Primitive:
    return Primitive(PrimitiveDesc(_desc(*problem), default_engine()))


def is_channels_last(x: Tensor) -> bool:
    """Read from the strides, as PyTorch does, so that a slice keeps its format."""
    return x.dim() > 3 and x.stride(1) == 1 and x.stride(2) > 1


def _format(rank: int, channels_last: bool) -> torch.memory_format:
    return _CHANNELS_LAST[rank] if channels_last else torch.contiguous_format


def _empty(shape: Sequence[int], dtype: torch.dtype, like: Tensor, channels_last: bool) -> Tensor:
    memory_format = _format(len(shape), channels_last)
    return torch.empty(shape, dtype=dtype, device=like.device, memory_format=memory_format)


def _dense(x: Tensor, channels_last: bool) -> Tensor:
    return x.contiguous(memory_format=_format(x.dim(), channels_last))


def _output_shape(shape: Sequence[int], window: Window) -> tuple[int, ...]:
    """The descriptor's rule again, in a form that takes symbolic sizes without fixing them."""
    sizes = list(window.output_size)
    sliding = shape[2:], window.kernel, window.stride, window.padding, window.dilation
    for size, kernel, stride, padding, dilation in zip(*sliding, strict=False):
        slack = size + 2 * padding - (kernel - 1) * dilation - 1
        if window.ceil_mode:
            slack = torch.sym_min(slack + stride - 1, size + padding - 1)
        sizes.append(slack // stride + 1)
    return (*shape[:2], *sizes)


def _workspace_dtype(shape: Sequence[int], window: Window) -> torch.dtype:
    bins = zip(shape[2:], window.output_size, strict=False)
    kernel = window.kernel or [adaptive_axis(int(size), int(out)).kernel for size, out in bins]
    return torch.uint8 if math.prod(kernel) <= _TAPS_IN_A_BYTE else torch.int32


def _pool_outputs(x: Tensor, keep_winners: bool, *arguments: Any) -> tuple[Tensor, Tensor]:
    window, channels_last = Window(*arguments), is_channels_last(x)
    y = _empty(_output_shape(x.shape, window), x.dtype, x, channels_last)
    if not keep_winners:
        return y, _empty((0,), torch.uint8, x, False)
    return y, _empty(y.shape, _workspace_dtype(x.shape, window), x, channels_last)


@lru_cache(_PRIMITIVES_KEPT)
def _forward(
    shape: torch.Size,
    strides: tuple[int, ...],
    dtype: torch.dtype,
    keep_winners: bool,
    *window: Any,
) -> tuple[Primitive, bool, list[Callable[[], Tensor]]]:
    """The primitive, whether it is channels-last, and an allocator for each output."""
    x = torch.empty_strided(shape, strides, dtype=dtype, device="meta")
    prop = "forward_training" if keep_winners else "forward_inference"
    primitive = _primitive(shape, dtype, is_channels_last(x), prop, Window(*window))
    allocators: list[Callable[[], Tensor]] = [
        partial(torch.empty_strided, out.shape, out.stride(), dtype=out.dtype, device=_CPU)
        for out in _pool_outputs(x, keep_winners, *window)
    ]
    return primitive, is_channels_last(x), allocators


def _pool(x: Tensor, keep_winners: bool, *arguments: Any) -> tuple[Tensor, Tensor]:
    """The pooled tensor, and with `keep_winners` the workspace of a max."""
    problem = x.shape, x.stride(), x.dtype, keep_winners, *_hashable(arguments)
    primitive, channels_last, (new_y, new_workspace) = _forward(*problem)
    y, workspace = new_y(), new_workspace()
    team.run(primitive, src=_dense(x, channels_last), dst=y, workspace=workspace)
    return y, workspace


def _gradient_output(
    dy: Tensor, workspace: Tensor, shape: Sequence[int], channels_last: bool, *arguments: Any
) -> Tensor:
    return _empty(shape, dy.dtype, dy, channels_last)


def _gradient(
    dy: Tensor, workspace: Tensor, shape: Sequence[int], channels_last: bool, *arguments: Any
) -> Tensor:
    """The gradient of a pooled input of `shape`."""
    window = _hashable(arguments)
    primitive = _primitive(tuple(shape), dy.dtype, channels_last, "backward_data", window)
    winners = primitive.pd.workspace_desc
    if dy.shape != primitive.pd.dst_desc.dims or (
        winners and (workspace.shape, workspace.itemsize) != (winners.dims, winners.dtype.size)
    ):
        raise InvalidArguments(f"dy or workspace is not from pooling {shape} by {window}")
    if winners:
        workspace = _dense(workspace, channels_last)
    dx = _empty(shape, dy.dtype, dy, channels_last)
    team.run(primitive, diff_dst=_dense(dy, channels_last), diff_src=dx, workspace=workspace)
    return dx


def _indices_output(workspace: Tensor, shape: Sequence[int], *arguments: Any) -> Tensor:
    return torch.empty_like(workspace, dtype=torch.int64)


def _indices(workspace: Tensor, shape: Sequence[int], *arguments: Any) -> Tensor:
    """A workspace as PyTorch's indices."""
    indices = _indices_output(workspace, shape)
    axes = _desc(tuple(shape), torch.float32, False, "forward_training", _hashable(arguments))._axes
    write_positions(workspace.numpy(), axes, tuple(shape[2:]), indices.numpy())
    return indices


def _save_pool(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, _, *ctx.window = inputs
    ctx.shape, ctx.channels_last = x.shape, is_channels_last(x)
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


def infer(x: Tensor, *arguments: Any) -> Any:
    """`pool` where no gradient is wanted, without the cost of its autograd wrapper."""
    with torch._C._AutoDispatchBelowAutograd():
        return pool(x, *arguments)
