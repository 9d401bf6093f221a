"""Cutting an axis into blocks."""

from __future__ import annotations

from dataclasses import dataclass

from pooldnn.codegen.builder import Builder
from pooldnn.codegen.values import Int, Value
from pooldnn.core.symbols import greatest, least
from pooldnn.core.window import ceil_div, round_up
from pooldnn.kernel.sizes import RunTime


@dataclass(frozen=True)
class Split:
    """`total` things in blocks of `size`. The remainder is a short block of its own.

    With `long_last` it joins the block before, so that a vector which backs up to end on the
    boundary redoes only its own block's work, and never another thread's.
    """

    total: int
    size: int
    long_last: bool = False

    @classmethod
    def evenly(cls, total: int, most: int, multiple: int = 1) -> Split:
        """As few blocks as `most` allows, all but the last a multiple of `multiple`."""
        blocks = ceil_div(total, greatest(multiple, most // multiple * multiple))
        return cls(total, least(total, round_up(ceil_div(total, blocks), multiple)))

    def with_last(self, fewest: int) -> Split:
        """The split with slightly shorter blocks, if the last would have under `fewest` things."""
        size = +self.size
        while (self.total - 1) % size + 1 < least(fewest, size):
            size -= 1
        return Split(self.total, size)

    def at_any_size(self) -> Split:
        """The split in run-time numbers, unless there is only one thing."""
        if self.total == 1:
            return self
        return Split(RunTime(self.total), RunTime(self.size), self.long_last)

    @property
    def count(self) -> int:
        if not self.long_last:
            return (self.total + (self.size - 1)) // self.size
        whole = self.total // self.size
        return whole.builder.max(whole, 1) if isinstance(whole, Value) else greatest(whole, 1)

    @property
    def last(self) -> int:
        """The length of the last block."""
        return self.total - (self.count - 1) * self.size

    @property
    def lengths(self) -> list[tuple[int, int]]:
        """Each length that a block has, with the number of such blocks."""
        if self.last == self.size:
            return [(self.size, self.count)]
        return [(self.size, self.count - 1), (self.last, 1)][self.count == 1 :]

    def length(self, b: Builder, block: Int) -> Int:
        if isinstance(self.total, int) and self.last == self.size:
            return self.size
        if isinstance(block, int):
            return self.last if block == self.count - 1 else self.size
        if self.long_last:
            return b.select(block.eq(self.count - 1), self.last, self.size)
        return b.min(self.size, self.total - block * self.size)

    def bounds(self, b: Builder, block: Int) -> tuple[Int, Int]:
        first = block * self.size
        return first, first + self.length(b, block)
