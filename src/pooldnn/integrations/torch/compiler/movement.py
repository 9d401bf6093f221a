"""ATen's views, and its operators that only move elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from pooldnn.core.errors import Unimplemented
from pooldnn.graph.graph import Graph
from pooldnn.graph.nodes import Value
from pooldnn.graph.operators import rearranging, views
from pooldnn.graph.operators.elementwise import expand
from pooldnn.graph.operators.views import Operand, as_value, axis_of

aten = torch.ops.aten


def unchanged(graph: Graph, x: Value, *_: Any) -> Value:
    """A copy or another memory format means nothing inside a network."""
    return x


def _squeeze(graph: Graph, x: Value, dims: int | Sequence[int] | None = None) -> Value:
    every = range(len(x.shape))
    axes = every if dims is None else [axis_of(x, dim) for dim in np.ravel(dims).tolist()]
    return views.reshape(graph, x, [x.shape[i] for i in every if x.shape[i] > 1 or i not in axes])


def _unsqueeze(graph: Graph, x: Value, dim: int) -> Value:
    axis = dim % (len(x.shape) + 1)
    return views.reshape(graph, x, (*x.shape[:axis], 1, *x.shape[axis:]))


def _transpose(graph: Graph, x: Value, first: int = 0, second: int = -1) -> Value:
    order, first, second = list(range(len(x.shape))), axis_of(x, first), axis_of(x, second)
    order[first], order[second] = second, first
    return views.transpose(graph, x, order)


def _expand(graph: Graph, x: Value, sizes: Sequence[int], _implicit: bool) -> Value:
    x = views.with_rank(graph, x, len(sizes))
    return expand(graph, x, tuple(map(max, x.shape, sizes)))  # -1 keeps a size


def _slice(
    graph: Graph, x: Value, dim: int, start: int | None, end: int | None, step: int
) -> Value:
    return views.select(graph, x, dim, range(x.shape[dim])[start:end:step])


def _select(graph: Graph, x: Value, dim: int, index: int) -> Value:
    index %= x.shape[dim]
    return _squeeze(graph, views.select(graph, x, dim, range(index, index + 1)), dim)


def _split(graph: Graph, x: Value, size: int, dim: int) -> list[Value]:
    return [_slice(graph, x, dim, start, start + size, 1) for start in range(0, x.shape[dim], size)]


def _split_with_sizes(graph: Graph, x: Value, sizes: Sequence[int], dim: int) -> list[Value]:
    if 0 in sizes:
        raise Unimplemented("a part is empty")
    return views.split(graph, x, dim, sizes)


def _unbind(graph: Graph, x: Value, dim: int) -> list[Value]:
    return [_select(graph, x, dim, index) for index in range(x.shape[dim])]


def _stack(graph: Graph, parts: Sequence[Operand], dim: int) -> Value:
    return views.concat(graph, [_unsqueeze(graph, as_value(x), dim) for x in parts], dim)


def _copy(graph: Graph, x: Value, src: Operand, _non_blocking: bool) -> Value:
    return _expand(graph, as_value(src), x.shape, False)


def _slice_scatter(graph: Graph, x: Value, src: Operand, dim: int, *bounds: int | None) -> Value:
    """What a write into a slice becomes."""
    written = range(x.shape[dim])[slice(*bounds)]
    if written.step != 1:
        raise Unimplemented("its slice has a step")
    ends = range(written.start), range(written.stop, x.shape[dim])
    before, after = ([views.select(graph, x, dim, end)] if end else [] for end in ends)
    return views.concat(graph, [*before, src, *after], dim)


def _select_scatter(graph: Graph, x: Value, src: Operand, dim: int, index: int) -> Value:
    index %= x.shape[dim]
    part = _unsqueeze(graph, as_value(src), dim)
    return _slice_scatter(graph, x, part, dim, index, index + 1)


def _pad(mode: str, graph: Graph, x: Value, pads: Sequence[int], fill: float = 0) -> Value:
    """`pads` starts at the last axis."""
    if mode != "constant" and min(pads) < 0:  # PyTorch reads the border before it crops
        raise Unimplemented("it both crops and repeats")
    widths = list(zip(pads[::2], pads[1::2], strict=True))
    widths += [(0, 0)] * (len(x.shape) - len(widths))
    return rearranging.pad(graph, x, widths[::-1], mode, fill)


IMPORTERS: dict[Any, Callable[..., Any]] = {
    aten.alias: unchanged,
    aten.clone: unchanged,
    aten.detach: unchanged,
    aten._to_copy: unchanged,  # both of its tensors are known to be float32
    aten.copy.default: _copy,
    aten.view.default: Graph.reshape,
    aten._unsafe_view: Graph.reshape,
    aten.squeeze: _squeeze,
    aten.unsqueeze: _unsqueeze,
    aten.permute: views.transpose,
    aten.t: _transpose,
    aten.transpose: _transpose,
    aten.expand: _expand,
    aten.slice: _slice,
    aten.select: _select,
    aten.split.Tensor: _split,
    aten.split_with_sizes: _split_with_sizes,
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
