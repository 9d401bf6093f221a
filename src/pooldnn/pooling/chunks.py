"""A row as unrolled edges around a loop, so that padding is resolved while generating."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from pooldnn.codegen.builder import Builder
from pooldnn.codegen.values import Int, Value
from pooldnn.core.window import round_up
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.split import Split


class Chunk(NamedTuple):
    """Pixels of a row that are emitted together.

    Geometry is worked out for `pixels`; the running kernel is `shift` pixels further along.
    """

    pixels: range
    shift: Int = 0
    is_in_stride: bool = False  # a chunk of the main loop, which starts where the last one ended


@dataclass(frozen=True)
class RowChunks:
    """A head, a loop over chunks of `size`, and a tail. Work items share the loop in segments.

    A long row is emitted as a short model of itself, which ends as it does. What its loop leaves
    over goes in chunks of `step`, and the last of those backs up.
    """

    total: int
    model: int  # the pixels of the row that geometry is worked out for
    size: int
    head: int
    tail: int
    margin: int  # the pixels at the end that a looped chunk must stay out of
    segment: int  # pixels
    step: int = 0  # in a long row
    only_steps: bool = False  # one loop does for both

    @classmethod
    def of(cls, total: int, size: int, regular: range, segment: int) -> RowChunks:
        """Chunks of `size` that lie within `regular` differ only in where they are."""
        head, stop = round_up(regular.start, size), min(regular.stop, total) // size * size
        head, tail = (head, total - stop) if head < stop else (0, total)
        return cls(total, total, size, head, tail, tail, max(1, segment // size) * size)

    @classmethod
    def unrolled(cls, total: int) -> RowChunks:
        return cls.of(total, total, range(0), total)

    @classmethod
    def long(
        cls, total: int, sizes: tuple[int, int], irregular: tuple[int, int], segment: int
    ) -> RowChunks:
        """`sizes` are the chunk and the step, and so many pixels are irregular at either end."""
        (size, step), (first, margin) = sizes, irregular
        head, tail = round_up(first, step), round_up(margin, step)
        model, segment = head + size + tail, max(1, segment // size) * size
        return cls(RunTime(total), model, size, head, tail, margin, segment, step, size == step)

    @property
    def fits(self) -> bool:
        return self.total >= self.head + self.step + self.margin

    @property
    def segments(self) -> Split:
        return Split(self.total - (self.head + self.margin), self.segment, long_last=True)

    @property
    def emitted_pixels(self) -> int:
        looped = min(self.size, self.model - self.head - self.tail)
        return self.head + looped + self.step * (not self.only_steps) + self.tail

    @property
    def widest_segment(self) -> int:
        if self.step:
            return self.head + 2 * self.segment + self.margin
        return self.total - (self.segments.count - 1) * self.segment

    def segment_at(self, b: Builder, number: Int) -> Segment:
        first, stop = self.segments.bounds(b, number)
        whole, before_tail, last = stop, stop, stop - self.step
        if self.step:
            whole = first if self.only_steps else stop - (stop - first) % self.size
            before_tail = b.min(stop, self.total - (self.head + self.tail))
        ends = (
            isinstance(number, int) or number.eq(owner) for owner in (0, self.segments.count - 1)
        )
        return Segment(b, self, first, stop, whole, before_tail, last, *ends)


@dataclass(frozen=True)
class Segment:
    """A work item's part of each of its rows, worked out once. Positions count from the head."""

    b: Builder
    row: RowChunks
    first: Int
    stop: Int
    whole: Int  # where chunks of the full size end
    before_tail: Int
    last_step: Int
    has_head: Value | bool
    has_tail: Value | bool

    def pixels(self) -> tuple[Int, Int]:
        if isinstance(self.has_head, bool) or isinstance(self.has_tail, bool):
            return 0, self.row.total
        first, stop = self.row.head + self.first, self.row.head + self.stop
        select = self.b.select
        return select(self.has_head, 0, first), select(self.has_tail, self.row.total, stop)

    def chunks(self) -> Iterator[Chunk]:
        """Yield each chunk with the builder inside the loop or branch that it belongs to."""
        b, row = self.b, self.row
        yield from self._edge(range(row.head), 0, self.has_head)
        if row.model > row.head + row.tail and not row.only_steps:
            with b.loop(self.first, self.whole, row.size) as shift:
                yield Chunk(range(row.head, row.head + row.size), shift, is_in_stride=True)
        if row.step:
            with b.loop(self.whole, self.before_tail, row.step) as shift:
                backed_up = b.min(shift, self.last_step) if row.step > 1 else shift
                yield Chunk(range(row.head, row.head + row.step), backed_up)
        tail = range(row.model - row.tail, row.model)
        yield from self._edge(tail, row.total - row.model, self.has_tail)

    def _edge(self, pixels: range, shift: Int, is_ours: Value | bool) -> Iterator[Chunk]:
        if pixels:
            with self.b.when(is_ours):
                for at in range(0, len(pixels), self.row.size):
                    yield Chunk(pixels[at : at + self.row.size], shift)
