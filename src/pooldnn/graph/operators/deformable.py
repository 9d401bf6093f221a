"""Deformable convolution: sample the picture where offsets move each tap, and then multiply."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import prod

from pooldnn.core.formula import Formula
from pooldnn.core.window import Axis
from pooldnn.graph.ir.builder import Builder
from pooldnn.graph.ir.values import Value
from pooldnn.graph.operators import sampling, views
from pooldnn.graph.operators.elementwise import computed_in, mapped
from pooldnn.graph.operators.linear import matmul
from pooldnn.graph.operators.unfolding import tap_places


def convolve_deformed(
    graph: Builder, x: Value, weights: Value, axes: Sequence[Axis], moves: Value, mask: Value | None
) -> Value:
    """The convolution of x with each tap moved by its own offset, in pixels.

    `moves` is (N, sets, taps, axes, windows), and each set moves a run of x's channels. A `mask` of
    (N, sets, taps, windows) weighs the samples.
    """
    batch, (outputs, inputs, *_) = x.shape[0], weights.shape
    groups, (_, _, taps, _, windows) = x.shape[1] // inputs, moves.shape
    samples = _samples(graph, x, axes, moves, mask)
    samples = views.reshape(graph, samples, (batch, groups, inputs, windows, taps))
    rows = views.transpose(graph, samples, (0, 1, 3, 4, 2))
    rows = views.reshape(graph, rows, (batch, groups, windows, taps * inputs))
    weights = views.reshape(graph, weights, (groups, outputs // groups, inputs, taps))
    columns = views.transpose(graph, weights, (0, 3, 2, 1))
    columns = views.reshape(graph, columns, (groups, taps * inputs, outputs // groups))
    y = views.transpose(graph, matmul(graph, rows, columns), (0, 1, 3, 2))
    return views.reshape(graph, y, (batch, outputs, *(axis.out for axis in axes)))


def _samples(
    graph: Builder, x: Value, axes: Sequence[Axis], moves: Value, mask: Value | None
) -> Value:
    """What the taps read, as (N · sets, channels, windows · taps). A window's are one run."""
    (batch, channels, *extents), (_, sets, taps, _, windows) = x.shape, moves.shape
    pictures, real = batch * sets, computed_in(x)

    def by_window(each: Value, count: int) -> Value:
        turned = views.move_axis(graph, views.reshape(graph, each, (count, taps, windows)), 1, 2)
        return views.reshape(graph, turned, (count, 1, windows * taps))

    def moved(before: int, move: Formula, place: Formula) -> Formula:
        return move + (place - before).cast(real)

    places, grid = [], (*(a.kernel for a in axes), *(a.out for a in axes))
    for number, axis in enumerate(axes):
        plain = by_window(views.expand(graph, tap_places(graph, axes, number), grid), 1)
        move = by_window(views.select(graph, moves, 3, number, 1), pictures)
        places.append(mapped(graph, partial(moved, axis.before), move, plain, dtype=real))
    indices, shares = sampling.linear_taps(graph, places, extents)
    if mask:
        shares = mapped(graph, Formula.__mul__, shares, by_window(mask, pictures))
    pixels = views.reshape(graph, x, (pictures, channels // sets, prod(extents)))
    return sampling.blended(graph, pixels, sampling.Taps(indices, shares), x.dtype)
