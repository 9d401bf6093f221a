"""ATen's views, and its operators that only move elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from pooldnn.core.errors import Unimplemented
from pooldnn.core.symbols import same
from pooldnn.core.window import ceil_div
from pooldnn.graph.ir.builder import Builder
from pooldnn.graph.ir.values import Value
from pooldnn.graph.operators import rearranging, views
from pooldnn.graph.operators.views import axis_of
from pooldnn.integrations.torch.compiler.arithmetic import operand, require_fixed

aten = torch.ops.aten


def unchanged(graph: Builder, x: Value, *_: Any) -> Value:
    """The tensor itself: a copy or another memory format means nothing inside a network."""
    return x


def _squeeze(graph: Builder, x: Value, dims: int | Sequence[int] | None = None) -> Value:
    every = range(len(x.shape))
    axes = every if dims is None else [axis_of(x, dim) for dim in np.ravel(dims).tolist()]
    return views.reshape(graph, x, [x.shape[i] for i in every if i not in axes or x.shape[i] > 1])


def _unsqueeze(graph: Builder, x: Value, dim: int) -> Value:
    axis = dim % (len(x.shape) + 1)
    return views.reshape(graph, x, (*x.shape[:axis], 1, *x.shape[axis:]))


def _transpose(graph: Builder, x: Value, first: int = 0, second: int = -1) -> Value:
    order, first, second = list(range(len(x.shape))), axis_of(x, first), axis_of(x, second)
    order[first], order[second] = second, first
    return views.transpose(graph, x, order)


def _expand(graph: Builder, x: Value, sizes: Sequence[int], _implicit: bool) -> Value:
    x = views.with_rank(graph, x, len(sizes))
    pairs = zip(x.shape, sizes, strict=True)
    return views.expand(graph, x, [own if same(size, -1) else size for own, size in pairs])


def _select(graph: Builder, x: Value, dim: int, index: int) -> Value:
    start = index + x.shape[dim] if index < 0 else index
    return _squeeze(graph, views.select(graph, x, dim, start, 1), dim)


def _split(graph: Builder, x: Value, size: int, dim: int) -> list[Value]:
    whole = int(ceil_div(x.shape[dim], size)) - 1
    return views.split(graph, x, dim, [*[size] * whole, x.shape[dim] - size * whole])


def _unbind(graph: Builder, x: Value, dim: int) -> list[Value]:
    return [_select(graph, x, dim, index) for index in range(x.shape[dim])]


def _stack(graph: Builder, parts: Sequence[Value], dim: int) -> Value:
    return views.concat(graph, [_unsqueeze(graph, x, dim) for x in parts], dim)


def _slice_scatter(graph: Builder, x: Value, src: Value, dim: int, *bounds: int | None) -> Value:
    """`x` with `src` in the place of a slice, which is what a write into one becomes."""
    start, _, step = bounds
    if step != 1:
        raise Unimplemented("its slice has a step")
    before = views.sliced(graph, x, dim, 0, 0 if start is None else start)
    end = before.shape[dim] + src.shape[dim]
    after = views.select(graph, x, dim, end, x.shape[dim] - end)
    return views.concat(graph, [part for part in (before, src, after) if part.shape[dim]], dim)


def _select_scatter(graph: Builder, x: Value, src: Value, dim: int, index: int) -> Value:
    return _slice_scatter(graph, x, _unsqueeze(graph, src, dim), dim, index, None, 1)


def _pad(mode: str, graph: Builder, x: Value, pads: Sequence[int], fill: float = 0) -> Value:
    """Pad by `pads`, which has two widths an axis, and starts at the last axis."""
    require_fixed(fill)
    if mode != "constant" and any(width < 0 for width in pads):  # PyTorch crops last
        raise Unimplemented("it both crops and repeats")
    widths = list(zip(pads[::2], pads[1::2], strict=True))
    widths += [(0, 0)] * (len(x.shape) - len(widths))
    return rearranging.pad(graph, x, widths[::-1], mode, fill)


def _filled(graph: Builder, like: Value, number: float, *_: Any) -> Value:
    return views.expand(graph, operand(number), like.shape)


IMPORTERS: dict[Any, Callable[..., Any]] = {
    aten.alias: unchanged,
    aten.clone: unchanged,
    aten.detach: unchanged,
    aten.copy.default: lambda graph, x, src, _non_blocking: views.expand(graph, src, x.shape),
    aten.full_like: _filled,
    aten.ones_like: lambda graph, x, *_: _filled(graph, x, 1),
    aten.zeros_like: lambda graph, x, *_: _filled(graph, x, 0),
    aten.view.default: views.reshape,
    aten._unsafe_view: views.reshape,
    aten.squeeze: _squeeze,
    aten.unsqueeze: _unsqueeze,
    aten.permute: views.transpose,
    aten.t: _transpose,
    aten.transpose: _transpose,
    aten.expand: _expand,
    aten.slice: views.sliced,
    aten.select: _select,
    aten.split.Tensor: _split,
    aten.split_with_sizes: lambda graph, x, sizes, dim: views.split(graph, x, dim, sizes),
    aten.unbind: _unbind,
    aten.cat: views.concat,
    aten.stack: _stack,
    aten.select_scatter: _select_scatter,
    aten.slice_scatter: _slice_scatter,
    aten.constant_pad_nd: partial(_pad, "constant"),
    **{getattr(aten, f"reflection_pad{n}d"): partial(_pad, "reflect") for n in (1, 2, 3)},
    **{getattr(aten, f"replication_pad{n}d"): partial(_pad, "edge") for n in (1, 2, 3)},
    aten._pad_circular: partial(_pad, "wrap"),
    aten.pixel_shuffle: partial(rearranging.depth_to_space, channels_first=True),
    aten.pixel_unshuffle: partial(rearranging.space_to_depth, channels_first=True),
}
