"""A row as unrolled edges around a loop, so that padding is resolved while generating."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from pooldnn.codegen.builder import Builder
from pooldnn.codegen.values import Int
from pooldnn.core.window import ceil_div
from pooldnn.kernel.split import Split


class Chunk(NamedTuple):
    """Pixels of a row that are emitted together.

    Geometry is worked out for `pixels`; the running kernel is `shift` pixels further along.
    """

    pixels: range
    shift: Int = 0


@dataclass(frozen=True)
class RowChunks:
    """`total` pixels in chunks of `size`. Work items share the loop of a long row in segments."""

    total: int
    size: int
    looped: range  # of chunk numbers
    segment_chunks: int

    @classmethod
    def of(cls, total: int, size: int, regular: range, segment_pixels: int) -> RowChunks:
        """Chunks of `size` that lie within `regular` differ only in where they are."""
        looped = range(ceil_div(regular.start, size), min(regular.stop, total) // size)
        return cls(total, size, looped or range(0), max(1, segment_pixels // size))

    @classmethod
    def unrolled(cls, total: int) -> RowChunks:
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
