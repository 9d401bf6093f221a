"""The reduced columns that one chunk of a row leaves for the next, to spare it their loads."""

from __future__ import annotations

from collections.abc import Callable

from pooldnn.codegen.values import Int, Value
from pooldnn.core.window import round_up
from pooldnn.kernel.reducer import Scratch, State, Total
from pooldnn.pooling.chunks import Chunk
from pooldnn.pooling.sweep.tiling import TiledPlan

# From a vector's number to its state in each output row.
ColumnStates = Callable[[int], list[State]]


class Kept:
    """Columns that pass from chunk to chunk. This base passes none."""

    def take(self, chunk: Chunk, channel: Int) -> dict[int, list[State]]:
        """The columns that the chunk before has left, by their vectors' numbers in this one."""
        return {}

    def leave(self, chunk: Chunk, channel: Int, columns: ColumnStates) -> None:
        """Keep those that the next chunk takes."""


class InRegisters(Kept):
    """Kept columns of a long row whose vectors span pixels. A chunk goes `further` vectors."""

    def __init__(self, totals: dict[int, list[Total]], further: int, head: int) -> None:
        self._totals, self._further, self._head = totals, further, head

    def take(self, chunk: Chunk, channel: Int) -> dict[int, list[State]]:
        numbers = self._totals if chunk.is_in_stride else ()
        return {number: [total.state for total in self._totals[number]] for number in numbers}

    def leave(self, chunk: Chunk, channel: Int, columns: ColumnStates) -> None:
        if chunk.is_in_stride:
            self.fill(lambda number: columns(number + self._further))
        elif chunk.pixels.stop == self._head:
            self.fill(columns)

    def fill(self, columns: ColumnStates) -> None:
        for number, column in self._totals.items():
            for total, state in zip(column, columns(number), strict=True):
                total.state = state


class InScratch(Kept):
    """Kept columns of single pixels with many channels, so that src's rows are read in order."""

    def __init__(self, plan: TiledPlan, scratch: Scratch, start: Value, height: int) -> None:
        self._plan, self._scratch, self._start, self._height = plan, scratch, start, height

    def take(self, chunk: Chunk, channel: Int) -> dict[int, list[State]]:
        across, o = self._plan.across, chunk.pixels.start
        taps = (tap for tap in across.taps(o) if tap < self._plan.kept_taps)
        load = self._scratch.load
        return {across.start(o) + tap: list(map(load, self._slots(channel, tap))) for tap in taps}

    def leave(self, chunk: Chunk, channel: Int, columns: ColumnStates) -> None:
        across, o = self._plan.across, chunk.pixels.start
        for tap in across.taps(o):
            if tap >= across.stride:
                self.store(channel, tap - across.stride, columns(across.start(o) + tap))

    def store(self, channel: Int, tap: Int, column: list[State]) -> None:
        for address, state in zip(self._slots(channel, tap), column, strict=True):
            self._scratch.store(address, state)

    def _slots(self, channel: Int, tap: Int) -> list[Value]:
        plan, size, lanes = self._plan, self._scratch.reducer.state_bytes, self._scratch.lanes
        own = round_up(channel, lanes)  # the last vector of channels may overlap the one before
        first = self._start.at(own * (plan.kept_taps * self._height * size))
        first = first.at(tap * (self._height * lanes * size))
        return [first.at(row * lanes * size) for row in range(self._height)]
