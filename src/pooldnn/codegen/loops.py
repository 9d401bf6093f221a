"""Loops over vectors and blocks, with their ragged ends."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from pooldnn.codegen.builder import Builder
from pooldnn.codegen.values import Int


def steps_below(b: Builder, start: Int, step: int, count: Int, limit: int) -> Int:
    """How many of the first `count` numbers `start + j * step` lie below `limit`."""
    return b.min((b.max(limit - start, 0) + (step - 1)) // step, count)


def steps_within(b: Builder, start: Int, step: int, count: Int, size: int) -> tuple[Int, Int]:
    """The range of j below `count` for which `start + j * step` lies in [0, size)."""
    return steps_below(b, start, step, count, 0), steps_below(b, start, step, count, size)


@contextmanager
def covering(b: Builder, start: Int, stop: Int, step: int, total: Int) -> Iterator[Int]:
    """Loop in whole steps; the last one overlaps its neighbour rather than pass `total`."""
    with b.loop(start, stop, step) as index:
        is_even = total % step == 0 if isinstance(total, int) else step == 1
        yield index if is_even else b.min(index, total - step)


def pieces(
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


def unrolled(b: Builder, count: Int, most: int) -> Iterator[Int]:
    """`range(count)`, as a loop of the kernel unless it is known to be at most `most` long."""
    if isinstance(count, int) and count <= most:
        yield from range(count)
        return
    with b.loop(0, count) as index:
        yield index
