"""Padding, gathering, and trading channels for pixels, out of slices and concatenations."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from pooldnn.core import checks
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import InvalidArguments, Unimplemented, invalid
from pooldnn.core.window import PaddingMode
from pooldnn.graph.graph import Graph
from pooldnn.graph.nodes import Shape, Value, resized
from pooldnn.graph.operators import views
from pooldnn.graph.operators.elementwise import expand

_MODES = ("constant", "edge", "reflect", "wrap")
_MOST_RUNS = 64  # each is a step of the network
_LONGEST_BORDER = 2**20


def pad(
    graph: Graph,
    x: Value,
    widths: Sequence[tuple[int, int]],
    mode: str = "constant",
    fill: float = 0,
) -> Value:
    """As `np.pad`. A negative width crops, before anything is added."""
    if mode not in _MODES:
        raise invalid("mode", mode, f"must be one of {', '.join(_MODES)}")
    for axis, (before, after) in enumerate(widths):
        kept = range(max(-before, 0), x.shape[axis] + min(after, 0))
        if not kept:
            raise Unimplemented(f"it crops the whole of axis {axis}")
        x = views.select(graph, x, axis, kept)
    for axis, (before, after) in enumerate(widths):
        size = x.shape[axis]
        ends = range(-before, 0), range(size, size + after)
        first, last = (_border(graph, x, axis, end, mode, fill) if end else [] for end in ends)
        x = views.concat(graph, [*first, x, *last], axis)
    return x


def _border(
    graph: Graph, x: Value, axis: int, positions: range, mode: str, fill: float
) -> list[Value]:
    if mode == "constant":
        return [views.filled(graph, resized(x.shape, axis, len(positions)), x, fill)]
    checks.integer("pads", len(positions), 0, _LONGEST_BORDER)
    return _parts(graph, x, axis, PaddingMode(mode).source(np.array(positions), x.shape[axis]))


def take(graph: Graph, x: Value, axis: int, indices: Array) -> Value:
    """As `np.take` with a vector of indices, which must fall into few evenly spaced runs."""
    size = x.shape[axis]
    if not -size <= indices.min() <= indices.max() < size:
        raise invalid("indices", indices, f"axis {axis} has {size} elements")
    return views.concat(graph, _parts(graph, x, axis, indices % size), axis)


def _parts(graph: Graph, x: Value, axis: int, indices: Array) -> list[Value]:
    parts: list[Value] = []
    for first, step, count in _runs(indices.tolist()):
        if len(parts) == _MOST_RUNS:
            raise Unimplemented(f"it gathers more than {_MOST_RUNS} separate runs of elements")
        positions = range(first, first + step * count, step) if step else range(first, first + 1)
        part = views.select(graph, x, axis, positions)
        parts.append(expand(graph, part, resized(x.shape, axis, count)))
    return parts


def _runs(indices: list[int]) -> Iterator[tuple[int, int, int]]:
    """The first index, the step and the length of each."""
    first, step, count = indices[0], 0, 1
    for index in indices[1:]:
        if count == 1:
            step = index - first
        if index != first + step * count:
            yield first, step, count
            first, step, count = index, 0, 0
        count += 1
    yield first, step, count


def depth_to_space(graph: Graph, x: Value, block: int, *, channels_first: bool) -> Value:
    """With `channels_first`, a block's pixels are neighbouring channels: `pixel_shuffle`."""
    n, depth, h, w = _image_shape(x, checks.integer("block", block) ** 2, 1)
    c = depth // block**2
    split = (n, c, block, block, h, w) if channels_first else (n, block, block, c, h, w)
    order = (0, 1, 4, 2, 5, 3) if channels_first else (0, 3, 4, 1, 5, 2)
    return _shuffled(graph, x, split, order, (n, c, h * block, w * block))


def space_to_depth(graph: Graph, x: Value, block: int, *, channels_first: bool) -> Value:
    """The inverse of `depth_to_space`."""
    n, c, height, width = _image_shape(x, 1, checks.integer("block", block))
    h, w = height // block, width // block
    order = (0, 1, 3, 5, 2, 4) if channels_first else (0, 3, 5, 1, 2, 4)
    return _shuffled(graph, x, (n, c, h, block, w, block), order, (n, c * block**2, h, w))


def _image_shape(x: Value, channels: int, pixels: int) -> Shape:
    multiples = 1, channels, pixels, pixels
    if len(x.shape) != 4 or any(n % m for n, m in zip(x.shape, multiples, strict=True)):
        raise InvalidArguments(f"the shape {x.shape} is not made of multiples of {multiples}")
    return x.shape


def _shuffled(graph: Graph, x: Value, split: Shape, order: Shape, joined: Shape) -> Value:
    return views.reshape(graph, views.transpose(graph, graph.reshape(x, split), order), joined)
