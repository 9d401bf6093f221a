"""Reading a picture between its pixels, at places that are tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from pooldnn.core.dtypes import DType
from pooldnn.core.formula import Argument, Constant, Formula, select
from pooldnn.core.symbols import greatest
from pooldnn.graph.ir import recipes
from pooldnn.graph.ir.builder import Builder
from pooldnn.graph.ir.picking import Blend
from pooldnn.graph.ir.values import Value
from pooldnn.graph.operators import control, indexing, views
from pooldnn.graph.operators.elementwise import applied, cast, computed_in, mapped

TAPS = {"nearest": (0,), "linear": (0, 1), "cubic": (-1, 0, 1, 2)}
BORDERS = "zeros", "border", "reflection"
_KEYS = -0.75  # the parameter of Keys's cubic kernel
# The most that a region may span, in pictures of at least so many pixels, if each is sampled.
_MOST_PICTURES, _LEAST_PIXELS = 16, 64


class Taps(NamedTuple):
    """The pixels that places read, as (pictures, taps, *places). -1 is a pixel outside."""

    indices: Value
    weights: Value


def blended(
    graph: Builder, pixels: Value, taps: Taps, dtype: DType, *, is_max: bool = False
) -> Value:
    """The weighted sums of the taps, from (pictures, channels, pixels) to (..., places)."""
    flat = (views.reshape(graph, x, (*x.shape[:2], prod(x.shape[2:]))) for x in taps)
    return graph.add(Blend(formula=Argument(0, dtype), is_max=is_max), pixels, *flat)


def grid_sample(
    graph: Builder, x: Value, grid: Value, mode: str, border: str, *, corners: bool
) -> Value:
    """PyTorch's `grid_sample`. The grid has a place from -1 to 1 on each axis, the last first."""
    (batch, channels, *extents), real = x.shape, computed_in(x)
    places = views.reshape(graph, grid, (batch, 1, prod(grid.shape[1:-1]), len(extents)))
    places, taps = views.move_axis(graph, places, 3, 2), []
    steps = np.array(TAPS[mode], real.numpy)[:, None]

    def folded(at: Formula, size: Formula, margin: float) -> Formula:
        """A place moved into the picture, which reflects `margin` beyond its outer pixels."""
        if border == "reflection":
            span, at = (size + (2 * margin - 1)).then("maximum", 1e-9), (at + margin).then("abs")
            at = at - (at / (span * 2)).then("floor") * (span * 2)
            at = at.then("minimum", span * 2 - at) - margin
        return at if border == "zeros" else _clamped(at, size)

    def unscaled(g: Formula, size: Formula) -> Formula:
        at: Formula = (g + 1) / 2 * (size - 1) if corners else ((g + 1) * size - 1) / 2
        at = at if mode == "cubic" else folded(at, size, 0 if corners else 0.5)
        return at.then("round") if mode == "nearest" else at

    def pixel(at: Formula, size: Formula, step: Formula) -> Formula:
        return folded(at.then("floor") + step, size, 0 if corners else 0.5)

    for axis, extent in enumerate(extents):
        size = recipes.listed(extent, real)
        g = views.select(graph, places, 2, len(extents) - 1 - axis, 1)
        g = views.reshape(graph, g, (batch, 1, g.shape[3]))
        at = mapped(graph, unscaled, g, size, dtype=real)
        indices = _indices(graph, pixel, (at, size, steps), extents[axis:])
        taps.append(Taps(indices, mapped(graph, partial(_weight, mode), at, steps)))
    pixels = views.reshape(graph, x, (batch, channels, prod(extents)))
    y = blended(graph, pixels, _crossed(graph, taps), x.dtype)
    return views.reshape(graph, y, (batch, channels, *grid.shape[1:-1]))


def linear_taps(graph: Builder, places: Sequence[Value], extents: Sequence[int]) -> Taps:
    """The taps around places in pixels, each (pictures, 1, places). Outside the picture lies 0."""
    steps, axes = np.array(TAPS["linear"], places[0].dtype.numpy)[:, None], []
    for axis, at in enumerate(places):
        indices = _indices(graph, lambda at, i: at.then("floor") + i, (at, steps), extents[axis:])
        axes.append(Taps(indices, mapped(graph, partial(_weight, "linear"), at, steps)))
    return _crossed(graph, axes)


def align_regions(
    graph: Builder,
    x: Value,
    regions: Value,
    images: Value,
    bins: Sequence[int],
    *,
    scale: float,
    ratio: int,
    is_max: bool,
    is_aligned: bool,
) -> Value:
    """ONNX's `RoiAlign`: a loop over the regions, and within it one over each bin's samples."""
    (batch, channels, *extents), real = x.shape, computed_in(x)
    rows = views.move_axis(graph, x, 1, -1)
    rows = views.reshape(graph, rows, (1, batch * prod(extents), channels))
    images = indexing.up_to(graph, images, batch - 1, "its batch_indices must name images")
    area = recipes.listed(prod(extents), DType.s32)
    starts = applied(graph, "mul", cast(graph, images, DType.s32), area)
    corners = mapped(graph, lambda at: at * scale - 0.5 * is_aligned, regions, dtype=real)
    pairs = views.split(graph, corners, 1, [2, 2])
    firsts, lasts = (views.sliced(graph, each, 1, None, None, -1) for each in pairs)
    spans = applied(graph, "sub", lasts, firsts)
    spans = spans if is_aligned else applied(graph, "maximum", spans, np.ones((), real.numpy))
    if ratio < 1:
        most = recipes.listed(_MOST_PICTURES * greatest(greatest(*extents), _LEAST_PIXELS), real)
        complaint = f"its regions must be finite, and at most {_MOST_PICTURES} pictures across"
        spans = indexing.required(graph, spans, _is_at_most, complaint, most)
    steps = applied(graph, "div", spans, np.array(bins, real.numpy))

    def samples_in(step: Formula) -> Formula:
        return step.then("ceil").then("maximum", 0) if ratio < 1 else step * 0 + ratio

    def finished(y: Formula, n: Formula) -> Formula:
        return select(n.then("equal", 0), n, y if is_max else y / n)

    counts = mapped(graph, samples_in, steps)

    def region(inner: Builder, number: Value, _: Sequence[Value]) -> control.Turn:
        start, *own = (indexing.take(inner, y, number, 0) for y in (starts, firsts, steps, counts))
        first, step, count = (views.split(inner, each, 0, [1, 1]) for each in own)

        def sample(body: Builder, turn: Value, so_far: Sequence[Value]) -> control.Turn:
            down = mapped(body, lambda n, w: (n.cast(real) / w).then("floor"), turn, count[1])
            right = mapped(body, lambda n, i, w: n.cast(real) - i * w, turn, down, count[1])
            taps = [
                _bin_taps(body, (first[i], step[i], count[i], within), bins, extents, i)
                for i, within in enumerate((down, right))
            ]
            indices, weights = _crossed(body, taps)
            own = Taps(mapped(body, _added, indices, start), weights)
            y = blended(body, views.transpose(body, rows, (0, 2, 1)), own, real, is_max=is_max)
            y = views.transpose(body, y, (0, 2, 1))
            total = applied(body, "maximum" if is_max else "add", y, *so_far)
            return control.Turn(control.TRUE, [total], [])

        samples = views.reshape(inner, applied(inner, "mul", *count), ())
        fill = np.array(-np.inf if is_max else 0, real.numpy)
        nothing = views.filled(inner, (1, prod(bins), channels), fill)
        turns = cast(inner, samples, DType.s64)
        (total,) = control.loop(inner, sample, [nothing], control.TRUE, turns).states
        y = mapped(inner, finished, total, samples, dtype=x.dtype)
        return control.Turn(control.TRUE, [], [y])

    count = regions.shape[0]
    _, (y,), _ = control.counted_loop(graph, region, [], count)
    return views.move_axis(graph, views.reshape(graph, y, (count, *bins, channels)), -1, 1)


def _bin_taps(
    graph: Builder, sample: Sequence[Value], bins: Sequence[int], extents: Sequence[int], axis: int
) -> Taps:
    """The taps of one sample of each bin along an axis. One just outside reads the edge."""
    real = sample[0].dtype
    size = recipes.listed(extents[axis], real)
    steps = np.array(TAPS["linear"], real.numpy).reshape(1, 2, 1, 1)
    numbers = np.arange(bins[axis], dtype=real.numpy).reshape(-1, *[1] * (1 - axis))

    def place(n: Formula, first: Formula, step: Formula, count: Formula, i: Formula) -> Formula:
        return first + n * step + (i + 0.5) * step / count

    def pixel(at: Formula, size: Formula, step: Formula) -> Formula:
        is_past_start = Constant.of(-1, real).then("less_or_equal", at)
        is_near = is_past_start.then("and", at.then("less_or_equal", size))
        return select(is_near, _clamped(_clamped(at, size).then("floor") + step, size), size)

    at = mapped(graph, place, numbers, *sample)
    indices = _indices(graph, pixel, (at, size, steps), extents[axis:])
    weights = mapped(graph, lambda at, n, i: _weight("linear", _clamped(at, n), i), at, size, steps)
    return Taps(indices, weights)


def _is_at_most(span: Formula, most: Formula) -> Formula:
    return span.then("abs").then("less_or_equal", most)


def _clamped(at: Formula, size: Formula) -> Formula:
    return at.then("maximum", 0).then("minimum", size - 1)


def _weight(mode: str, at: Formula, step: Formula) -> Formula:
    d = (at - at.then("floor") - step).then("abs")
    if mode != "cubic":
        return d * -1 + 1
    near, far = (d - 1) * (d * d * (_KEYS + 2) - d - 1), (d - 1) * (d - 2) * (d - 2) * _KEYS
    return select(d.then("less", 1), near, far)


def _indices(
    graph: Builder, pixel: Callable[..., Formula], inputs: Sequence[Any], extents: Sequence[int]
) -> Value:
    """The indices of the pixels that a formula gives along the first of these axes."""

    def index(extent: Formula, stride: Formula, *own: Formula) -> Formula:
        whole = (at := pixel(*own)).cast(DType.s32)
        is_past_start = Constant.of(-1, at.dtype).then("less", at)
        is_within = is_past_start.then("and", whole.then("less", extent))
        return select(is_within, whole * stride, Constant.of(-1, DType.s32))

    numbers = (recipes.listed(n, DType.s32) for n in (extents[0], prod(extents[1:])))
    return mapped(graph, index, *numbers, *inputs)


def _added(first: Formula, second: Formula) -> Formula:
    lesser = first.then("minimum", second)
    return select(lesser.then("less", 0), lesser, first + second)


def _crossed(graph: Builder, axes: Sequence[Taps]) -> Taps:
    """Each axis's taps with each of the others'."""

    def crossed(function: Callable[..., Formula], *pair: Value) -> Value:
        apart = (
            views.reshape(graph, x, (*x.shape[:at], 1, *x.shape[at:]))
            for x, at in zip(pair, (2, 1), strict=True)
        )
        both = mapped(graph, function, *apart)
        return views.reshape(graph, both, (both.shape[0], prod(both.shape[1:3]), *both.shape[3:]))

    joined, *others = axes
    for each in others:
        joined = Taps(*map(crossed, (_added, Formula.__mul__), joined, each))
    return joined
