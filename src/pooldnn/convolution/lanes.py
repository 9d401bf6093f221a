"""Loops and shuffles that the convolution kernels share."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from pooldnn.codegen.builder import Builder
from pooldnn.codegen.values import Int, Value
from pooldnn.codegen.vectors import Offsets, VectorBuilder

_SHUFFLE_BYTES = 16  # x86 shuffles are cheapest within pieces of this size


def cover(
    b: Builder, start: Int, stop: Int, lanes: int, narrow: int = 1
) -> Iterator[tuple[Int, int]]:
    """Emit the body for (position, width) pieces that cover a range, the last by overlapping.

    A range that is only known at run time, and turns out shorter than `lanes`, is covered in
    pieces of `narrow`, which it must not be shorter than.
    """
    count = stop - start
    if not isinstance(count, int):
        for width in {lanes: None, min(narrow, lanes): None}:
            with b.when(count >= lanes if width == lanes else count < lanes):
                with b.loop(start, stop, width) as at:
                    yield b.min(at, stop - width), width
    elif count > 0:
        width = min(count, lanes)
        with b.loop(start, stop, width) as at:
            yield b.min(at, stop - width) if count % width else at, width


def blocks(b: Builder, count: Int, size: int, counts: Iterable[int]) -> Iterator[tuple[Int, int]]:
    """Emit the body for (position, length) blocks of `size`, and for the shorter one at the end.

    `counts` are all the values that `count` can have.
    """
    counts, whole = set(counts), count // size * size
    if max(counts) >= size:
        with b.loop(0, whole, size) as at:
            yield at, size
    for rest in sorted({each % size for each in counts} - {0}):
        with b.when(isinstance(count, int) or b.compare("eq", count - whole, rest)):
            yield whole, rest


def unrolled(b: Builder, count: int, most: int) -> Iterator[Int]:
    """`range(count)`, as a loop of the kernel when it is longer than `most`."""
    if count <= most:
        yield from range(count)
        return
    with b.loop(0, count) as index:
        yield index


def spaced(width: int, lanes: int, stride: int = 1) -> Offsets:
    """The offsets of `width` elements, `stride` apart, in a vector of `lanes`."""
    return [lane * stride if lane < width else None for lane in range(lanes)]


def transpose(b: VectorBuilder, rows: Sequence[Value]) -> list[Value]:
    """A square of vectors: first each small square within a piece, then the pieces."""
    lanes = len(rows)
    piece = min(lanes, _SHUFFLE_BYTES // rows[0].type.size)
    result = list(rows)
    for first in range(0, lanes, piece):
        result[first : first + piece] = _interleave(b, result[first : first + piece], 1)
    for first in range(piece):
        result[first::piece] = _interleave(b, result[first::piece], piece)
    return result


def _interleave(b: VectorBuilder, rows: list[Value], unit: int) -> list[Value]:
    """Transpose each span of `len(rows)` units of `unit` lanes, by rounds of perfect shuffles."""
    lanes, half, span = rows[0].type.lanes, len(rows) // 2, len(rows) * unit
    low = [
        lane // span * span
        + lane % span // (2 * unit) * unit
        + lane % unit
        + lane // unit % 2 * lanes
        for lane in range(lanes)
    ]
    high = [pick + span // 2 for pick in low]
    for _ in range(half.bit_length()):
        rows = [b.shuffle(rows[i], rows[i + half], x) for i in range(half) for x in (low, high)]
    return rows
