"""Windows and loops whose bounds are known only as the kernel runs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from pooldnn.codegen.builder import Builder
from pooldnn.codegen.loops import steps_below
from pooldnn.codegen.values import Int
from pooldnn.core.window import Axis, ceil_div
from pooldnn.kernel.split import Split


@dataclass(frozen=True)
class Span:
    """One output's window on one axis, clipped to the input."""

    first: Int  # the position of the first real tap
    first_tap: Int
    real: Int  # how many taps are real
    padded: Int  # how many are real or in the padding


def clip(b: Builder, axis: Axis, o: Int) -> Span:
    start: Int = axis.start(o)
    step = axis.dilation
    if axis.adaptive:
        count = ((o + 1) * axis.size + (axis.out - 1)) // axis.out - start
        return Span(start, 0, count, count)
    if not axis.is_clipped:
        return Span(start, 0, axis.kernel, axis.kernel)

    def taps_below(limit: int) -> Int:
        if axis.start(axis.out - 1) + axis.extent <= limit:
            return axis.kernel
        if axis.start(0) >= limit:
            return 0
        return steps_below(b, start, step, axis.kernel, limit)

    skipped = taps_below(0)
    real = taps_below(axis.size) - skipped
    return Span(start + skipped * step, skipped, real, taps_below(axis.size + axis.after))


@contextmanager
def real_rows(
    b: Builder, axes: tuple[Axis, ...], depth: Span, height: Span
) -> Iterator[tuple[Int, Int, Int]]:
    """Loop over a window's rows: their d and h, and the window offset of their tap 0."""
    with b.loop(0, depth.real) as i, b.loop(0, height.real) as j:
        offset = ((depth.first_tap + i) * axes[1].kernel + height.first_tap + j) * axes[2].kernel
        yield depth.first + i * axes[0].dilation, height.first + j * axes[1].dilation, offset


@dataclass(frozen=True)
class Chunk:
    """Pixels of a row that are emitted together.

    Geometry is worked out for `pixels`; the running kernel is `shift` pixels further along.
    """

    pixels: range
    shift: Int = 0


@dataclass(frozen=True)
class RowPlan:
    """A row as unrolled edges around a loop of equal chunks, which long rows share out."""

    total: int
    size: int
    looped: range  # of chunk numbers
    segment_chunks: int

    @classmethod
    def of(cls, total: int, size: int, regular: range, segment_pixels: int) -> RowPlan:
        """Chunks of `size` that lie within `regular` differ only in where they are."""
        looped = range(ceil_div(regular.start, size), min(regular.stop, total) // size)
        return cls(total, size, looped or range(0), max(1, segment_pixels // size))

    @classmethod
    def unrolled(cls, total: int) -> RowPlan:
        return cls(total, total, range(0), 1)

    @property
    def segments(self) -> Split:
        return Split(len(self.looped), self.segment_chunks, long_last=True)

    @property
    def emitted_pixels(self) -> int:
        return self.total - max(0, len(self.looped) - 1) * self.size

    @property
    def widest_segment(self) -> int:
        return self.total - (self.segments.count - 1) * self.segment_chunks * self.size

    def segment_pixels(self, b: Builder, segment: Int) -> tuple[Int, Int]:
        if isinstance(segment, int):
            return 0, self.total
        first, stop = (
            (self.looped.start + n) * self.size for n in self.segments.bounds(b, segment)
        )
        is_last = segment.eq(self.segments.count - 1)
        return b.select(segment.eq(0), 0, first), b.select(is_last, self.total, stop)

    def chunks(self, b: Builder, segment: Int) -> Iterator[Chunk]:
        """Yield each chunk with the builder inside the loop or branch that it belongs to."""
        first, stop = self.looped.start * self.size, self.looped.stop * self.size
        yield from self._edge(b, range(first), segment, 0)
        if self.looped:
            with b.loop(*self.segments.bounds(b, segment)) as number:
                yield Chunk(range(first, first + self.size), number * self.size)
        yield from self._edge(b, range(stop, self.total), segment, self.segments.count - 1)

    def _edge(self, b: Builder, pixels: range, segment: Int, owner: int) -> Iterator[Chunk]:
        chunks = [Chunk(pixels[at : at + self.size]) for at in range(0, len(pixels), self.size)]
        if isinstance(segment, int):
            yield from chunks
        elif chunks:
            with b.when(segment.eq(owner)):
                yield from chunks
