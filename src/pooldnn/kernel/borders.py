"""Borders as a property of the load. `PaddingMode.source` is the model of the mapping."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from pooldnn.codegen.builder import Builder
from pooldnn.codegen.loops import pieces, steps_within
from pooldnn.codegen.values import I64, U64, Int, Value
from pooldnn.codegen.vectors import VectorBuilder, floor_power_of_two
from pooldnn.core.window import PaddingMode
from pooldnn.kernel.view import CHANNELS, WIDTH, Tensor


def source(b: Builder, mode: PaddingMode, position: Int, size: Int) -> Value:
    """The element that a position reads, however far out it lies. Constant padding reads none."""
    at, size = b.value(position, I64), b.value(size, I64)
    if mode == "constant":
        return at
    if mode == "edge":
        return b.min(b.max(at, 0), size - 1)
    found = b.var(at)
    with b.when(at.view(U64) >= size):
        if mode == "wrap":
            found.value = b.select(at < 0, size - 1 - ~at % size, at % size)
        else:
            repeats_end = int(mode == "symmetric")
            period = b.max((size - (1 - repeats_end)) * 2, 1)
            phase = b.select(at < 0, -repeats_end - at, at) % period
            found.value = b.min(phase, period - repeats_end - phase)
    return found.value


class Run(NamedTuple):
    """The places `first` to `stop` of a padded line, which read src from `position` on."""

    first: Value
    stop: Value
    position: Value


def runs(
    b: Builder, mode: PaddingMode, start: Int, count: Int, size: int, step: int = 1
) -> Iterator[Run]:
    """Emit one body for the real places of a line together, and for each of its border alone.

    Place j stands for the position `start + j * step`.
    """
    real, end = steps_within(b, start, step, count, size)
    place = b.var(0)
    with b.when(b.compare("gt", count, 0)), b.repeat() as again:
        first = place.value
        stop = b.select(first.eq(real), b.max(first + 1, end), first + 1)
        yield Run(first, stop, source(b, mode, first * step + start, size))
        place.value, again.value = stop, stop < count


def loads(b: VectorBuilder, row: Tensor, run: Run, channels: int) -> Iterator[tuple[Int, Value]]:
    """Emit the body for vectors that cover a run of src, each with its place in the line."""
    element = row.view.element
    lanes, pixels = b.isa.vector_bytes // element.size, row.shifted(0, 0, 0, run.position)
    narrow = floor_power_of_two(min(channels, lanes))
    if is_dense(row, channels):
        for at, width in pieces(b, 0, (run.stop - run.first) * channels, lanes, narrow):
            x = b.load(pixels.address.at(at, element), element.vector(width))
            yield run.first * channels + at, x
        return
    offsets = [lane * row.view.strides[CHANNELS] for lane in range(narrow)]
    with b.loop(0, run.stop - run.first) as w:
        for c, _ in pieces(b, 0, channels, narrow):
            x = b.load_lanes(pixels.at(c, 0, 0, w), element, offsets)
            yield (run.first + w) * channels + c, x


def is_dense(tensor: Tensor, channels: int) -> bool:
    """Whether the elements of a row are known to be adjacent."""
    by_channel, by_pixel = tensor.view.strides[CHANNELS], tensor.view.strides[WIDTH]
    return (by_pixel == channels) is True and (channels == 1 or (by_channel == 1) is True)
