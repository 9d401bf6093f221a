"""Padding, gathering, and trading channels for pixels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from math import prod

import numpy as np

from pooldnn.core import checks
from pooldnn.core.dtypes import DType
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.core.symbols import greatest, is_open, same
from pooldnn.core.window import PaddingMode
from pooldnn.graph.ir.builder import Builder
from pooldnn.graph.ir.moves import Pad
from pooldnn.graph.ir.recipes import is_listed, listed
from pooldnn.graph.ir.values import Shape, Value, resized
from pooldnn.graph.operators import indexing, views

_MODES = ("constant", "edge", "reflect", "wrap")
_MOST_RUNS = 4  # each is a step of the network
_WIDEST_PAD = 2**20


def pad(
    graph: Builder,
    x: Value,
    widths: Sequence[tuple[int, int]],
    mode: str = "constant",
    fill: float = 0,
) -> Value:
    """As `np.pad`. A negative width crops, before anything is added."""
    if mode not in _MODES:
        raise invalid("mode", mode, f"must be one of {', '.join(_MODES)}")

    def only_fill(shape: Shape) -> Value:
        return views.filled(graph, shape, np.array(fill, x.dtype.numpy))

    for axis, ends in enumerate(widths):
        before, after = (greatest(width, 0) for width in ends)
        whole = x.shape[axis] + sum(ends)
        if (kept := whole - before - after) < 0:
            if whole < 0 or mode != "constant":
                raise invalid("pads", ends, f"they crop more than the whole of axis {axis}")
            x = only_fill(resized(x.shape, axis, whole))
            continue
        x = views.select(graph, x, axis, before - ends[0], kept)
        if same(before, 0) and same(after, 0):
            continue
        if mode != "constant" and kept == 0:
            raise invalid("pads", ends, f"axis {axis} has no element to repeat")
        if kept == 0:  # a kernel that took the padding over might have nothing to slide on
            x = only_fill(resized(x.shape, axis, before + after))
            continue
        if mode in ("constant", "edge") or (before < kept and after < kept):
            x = graph.add(Pad(axis, before, after, PaddingMode(mode), fill), x)
            continue
        before, after = (int(checks.integer("pads", n, 0, _WIDEST_PAD)) for n in (before, after))
        places = PaddingMode(mode).source(np.arange(-before, int(kept) + after), int(kept))
        x = take(graph, x, axis, places.tolist())
    return x


def take(graph: Builder, x: Value, axis: int, indices: Sequence[int]) -> Value:
    """As `np.take`. The indices may be open. A few evenly spaced runs of them are views."""
    size, parts = x.shape[axis], list[Value]()
    if not indices:
        return views.select(graph, x, axis, 0, 0)
    if not -size <= min(indices) <= max(indices) < size:
        raise invalid("indices", indices, f"axis {axis} has {size} elements")
    from_start = [index + size if index < 0 else index for index in indices]
    runs = list(islice(_runs(from_start), _MOST_RUNS + 1))
    if len(runs) > _MOST_RUNS and not is_listed(x):
        return indexing.take(graph, x, listed(from_start, DType.s64), axis)
    for first, step, count in _runs(from_start):
        part = views.select(graph, x, axis, first, *((count, step) if step else (1,)))
        parts.append(views.expand(graph, part, resized(x.shape, axis, count)))
    return views.concat(graph, parts, axis)


def tile(graph: Builder, x: Value, repeats: Sequence[int]) -> Value:
    """As `np.tile`, with a count for each axis."""
    if len(repeats) != len(x.shape) or any(count < 0 for count in repeats):
        raise invalid("repeats", repeats, f"needs a count for each axis of the shape {x.shape}")
    pairs = zip(repeats, x.shape, strict=True)
    axes = [(n,) if same(count, 1) else (count, n) for count, n in pairs]
    apart = views.reshape(graph, x, [n for axis in axes for n in (*[1] * len(axis[1:]), axis[-1])])
    repeated = views.expand(graph, apart, [n for axis in axes for n in axis])
    return views.reshape(graph, repeated, list(map(prod, axes)))


def _runs(indices: list[int]) -> Iterator[tuple[int, int, int]]:
    """The first index, the step and the length of each run of evenly spaced indices."""
    first, step, count = indices[0], 0, 1
    for index in indices[1:]:
        if count == 1 and not is_open(index - first):
            step = index - first
        if not same(index, first + step * count):
            yield first, step, count
            first, step, count = index, 0, 0
        count += 1
    yield first, step, count


def depth_to_space(graph: Builder, x: Value, block: int, *, channels_first: bool) -> Value:
    """Spread channels over blocks of pixels. With `channels_first` it is `pixel_shuffle`."""
    n, depth, h, w = _image_shape(x, checks.integer("block", block) ** 2, 1)
    c = depth // block**2
    split = (n, c, block, block, h, w) if channels_first else (n, block, block, c, h, w)
    order = (0, 1, 4, 2, 5, 3) if channels_first else (0, 3, 4, 1, 5, 2)
    return _shuffled(graph, x, split, order, (n, c, h * block, w * block))


def space_to_depth(graph: Builder, x: Value, block: int, *, channels_first: bool) -> Value:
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


def _shuffled(graph: Builder, x: Value, split: Shape, order: Shape, joined: Shape) -> Value:
    moved = views.transpose(graph, views.reshape(graph, x, split), order)
    return views.reshape(graph, moved, joined)
