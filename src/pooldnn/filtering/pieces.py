"""Bounded pieces of an array, for what kernels cannot read or write where it lies."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pooldnn.core.dtypes import Array
from pooldnn.core.memory import aligned_bytes
from pooldnn.core.pointers import address_of
from pooldnn.core.window import round_up
from pooldnn.filtering.desc import Span

_PIECE_BYTES = 512 << 10
_OF_KERNELS = {np.dtype(code) for code in "bBhHiIqQfd"}

Index = tuple[slice, ...]


def stored_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """One that kernels read and write, and that holds every value of this one."""
    if (native := dtype.newbyteorder("=")) in _OF_KERNELS:
        return native
    return np.dtype(np.uint8 if dtype.kind == "b" else np.float32)


def own_numbers(numbers: Sequence[float], dtype: np.dtype[Any]) -> list[Any]:
    """The numbers as a kernel holds them, for an array of this dtype."""
    return list(_converted(np.array(numbers, np.float64), stored_dtype(dtype)).tolist())


def blank(shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    return np.ndarray(shape, dtype, aligned_bytes(math.prod(shape) * dtype.itemsize, zeroed=False))


def band_axis(shape: Sequence[int], spans: Sequence[Span]) -> int:
    """The outermost axis that has a window, or whose slices are small."""
    axis = min((span.axis for span in spans), default=0)
    return next(a for a in range(axis + 1) if a == axis or _rows(shape, a))


def _rows(shape: Sequence[int], axis: int) -> int:
    return _PIECE_BYTES // (4 * math.prod(shape[axis + 1 :]))


def bands(shape: Sequence[int], span: Span, rows: int = 0) -> Iterator[list[Index]]:
    """The bands of each part that shares no window with another. None is shorter than a window."""
    size, height = shape[span.axis], max(_rows(shape, span.axis), span.taps)
    height = round_up(height, rows or 1)
    count = max(1, size // height)
    starts = [number * height if rows else number * size // count for number in range(count)]
    ranges = list(map(slice, starts, [*starts[1:], size]))
    for outer in np.ndindex(*shape[: span.axis]):
        yield [(*(slice(i, i + 1) for i in outer), rows) for rows in ranges]


def padded_pieces(
    x: Array, out: Array, spans: Sequence[Span], fill: Any, dtype: np.dtype[Any], rows: int = 0
) -> Iterator[tuple[Array, Array]]:
    """Each band of `out`, with a dense copy of what its windows read. `out` may be `x`.

    A band that cuts the windows' axis has a multiple of `rows`, but for the last.
    """
    axis = band_axis(x.shape, spans)
    span = next((span for span in spans if span.axis == axis), Span(axis))
    if overlaps := np.may_share_memory(x, out):
        is_same = (address_of(x), x.strides) == (address_of(out), out.strides)
        x = x if is_same and x.itemsize == out.itemsize else x.copy()
    for indices in bands(x.shape, span, rows * (span.taps > 1)):
        pieces: Iterator[Array] = (_padded(x, index, spans, fill, dtype) for index in indices)
        if overlaps:
            pieces = _read_early(pieces, _padded(x, indices[-1], spans, fill, dtype), len(indices))
        yield from zip(pieces, (out[index] for index in indices), strict=False)


def _read_early(pieces: Iterator[Array], last: Array, count: int) -> Iterator[Array]:
    """A piece holds rows of the band before it, and the last may hold some of the first."""
    waiting: list[Array] = []
    for _ in range(count - 1):
        waiting.append(next(pieces))
        yield from [waiting.pop(0)] if len(waiting) > 1 else ()
    yield from (*waiting, last)


def _padded(x: Array, band: Index, spans: Sequence[Span], fill: Any, dtype: np.dtype[Any]) -> Array:
    read = [
        range(size)[part]
        for size, part in zip(x.shape, (*band, *[slice(None)] * x.ndim), strict=False)
    ]
    for axis, taps, before, *_ in spans:
        read[axis] = range(read[axis].start - before, read[axis].stop - before + taps - 1)
    piece = blank(list(map(len, read)), dtype)
    real = [
        slice(max(r.start, 0), min(r.stop, size)) for r, size in zip(read, x.shape, strict=True)
    ]
    place = [slice(s.start - r.start, s.stop - r.start) for r, s in zip(read, real, strict=True)]
    piece[tuple(place)] = x[tuple(real)]
    for span in sorted(spans):
        axis, positions = span.axis, read[span.axis]
        for end in slice(0, place[axis].start), slice(place[axis].stop, len(positions)):
            border = piece[(*place[:axis], end, *place[axis + 1 :])]
            if span.mode == "constant":
                border[...] = fill
            elif border.size:
                at = span.mode.source(
                    np.arange(end.start, end.stop) + positions.start, x.shape[axis]
                )
                if axis == len(band) - 1:  # the rows that it repeats may lie in another band
                    border[...] = x[(*real[:axis], at, *real[axis + 1 :])]
                else:
                    border[...] = piece[(*place[:axis], at - positions.start, *place[axis + 1 :])]
        place[axis] = slice(None)
    return piece


@np.errstate(all="ignore")
def _converted(values: Array, dtype: np.dtype[Any]) -> Array:
    """A cast as C does it on a 64-bit machine: toward zero, and wrapping around."""
    if values.dtype.kind == "f" and dtype.kind in "iub":
        is_huge = dtype.kind == "u" and dtype.itemsize == 8
        whole = values.astype(np.int64)
        whole = whole.astype(np.uint8) if dtype.kind == "b" else whole
        values = (
            np.where(values < 0, whole.view(np.uint64), values.astype(np.uint64))
            if is_huge
            else whole
        )
    return values.astype(dtype, copy=False)


def store(out: Array, values: Array, *, rounds: bool) -> None:
    is_rounded = rounds and values.dtype.kind == "f" and out.dtype.kind in "iub"
    if out.dtype.kind == "f":
        with np.errstate(all="ignore"):
            out[...] = values
        return
    out[...] = _converted(np.rint(values) if is_rounded else values, out.dtype)
    if is_rounded and out.itemsize == 8:  # in f64 the greatest such integer is one too large
        greatest = np.iinfo(out.dtype).max
        out[values >= float(greatest)] = greatest
