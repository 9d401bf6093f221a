"""Sorting networks for windows that share rows, pruned to the ranks that are wanted.

A stretch of a row is sorted once for all its windows, and the stretches that windows share are
merged once. After each merge, what is too low or too high to reach a wanted rank is dropped.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple, TypeVar

Wire = int  # the inputs come first, row after row, and then the result of each step
Step = tuple[str, Wire, Wire]  # "min" or "max"
Stretch = tuple[int, int, int]  # a row, and a start and a stop in it
Window = frozenset[Stretch]
Item = TypeVar("Item")


class _Run(NamedTuple):
    wires: list[Wire]  # in ascending order
    below: int = 0  # how many were dropped
    above: int = 0


class Network:
    """`outputs` has each window's wires of `ranks`, and then that of its least if asked for."""

    def __init__(
        self, windows: Sequence[Window], row_length: int, ranks: range, with_least: bool
    ) -> None:
        self.row_length, self._ranks = row_length, ranks
        self._taps = sum(stop - start for _, start, stop in windows[0])
        self._inputs = (1 + max(map(max, windows))[0]) * row_length
        self._steps: dict[Step, Wire] = {}
        self.outputs = self._select(windows, frozenset(), _Run([]))
        for wires, window in zip(self.outputs, windows if with_least else (), strict=False):
            firsts = (self._row(row).wires[0] for row in sorted(window))
            wires.append(reduce(lambda x, y: self._step("min", x, y), firsts))
        live = {wire for wires in self.outputs for wire in wires}
        for (_, *operands), wire in reversed(self._steps.items()):
            live.update(operands if wire in live else ())
        self.steps = {wire: step for step, wire in self._steps.items() if wire in live}

    def run(
        self, read: Callable[[int, int], Item], apply: Callable[[str, Item, Item], Item]
    ) -> list[list[Item]]:
        """`read` takes a row and a place in it, and is called as late as it can be."""
        items: dict[Wire, Item] = {}

        def item(wire: Wire) -> Item:
            if wire not in items:
                items[wire] = read(*divmod(wire, self.row_length))
            return items[wire]

        for wire, (which, x, y) in self.steps.items():
            items[wire] = apply(which, item(x), item(y))
        return [list(map(item, wires)) for wires in self.outputs]

    def _select(self, windows: Sequence[Window], merged: Window, run: _Run) -> list[list[Wire]]:
        common = frozenset.intersection(*windows)
        if rows := sorted(common - merged):
            run = self._merged(run, self._of_rows(rows))
        if len(windows) == 1:
            return [list(run.wires)]
        halves = windows[: len(windows) // 2], windows[len(windows) // 2 :]
        return [wires for half in halves for wires in self._select(half, common, run)]

    def _of_rows(self, rows: list[Stretch]) -> _Run:
        if len(rows) == 1:
            return self._row(rows[0])
        half = len(rows) // 2
        return self._merged(self._of_rows(rows[:half]), self._of_rows(rows[half:]))

    def _row(self, stretch: Stretch) -> _Run:
        row, start, stop = stretch
        return _Run(self._sorted([row * self.row_length + at for at in range(start, stop)]))

    def _sorted(self, wires: list[Wire]) -> list[Wire]:
        if len(wires) == 1:
            return wires
        half = len(wires) // 2
        return self._interleaved(self._sorted(wires[:half]), self._sorted(wires[half:]))

    def _merged(self, x: _Run, y: _Run) -> _Run:
        wires, below, above = (
            self._interleaved(x.wires, y.wires),
            x.below + y.below,
            x.above + y.above,
        )
        unseen = self._taps - below - above - len(wires)
        first = max(0, self._ranks.start - below - unseen)
        stop = min(len(wires), self._ranks.stop - below)
        return _Run(wires[first:stop], below + first, above + len(wires) - stop)

    def _interleaved(self, x: list[Wire], y: list[Wire]) -> list[Wire]:
        """Batcher's odd-even merge, for any two lengths."""
        if not x or not y:
            return x + y
        if len(x) == len(y) == 1:
            return [self._step(which, x[0], y[0]) for which in ("min", "max")]
        first, *evens = self._interleaved(x[::2], y[::2])
        odds, wires = self._interleaved(x[1::2], y[1::2]), [first]
        for i in range(max(len(evens), len(odds))):
            wires += self._interleaved(evens[i : i + 1], odds[i : i + 1])
        return wires

    def _step(self, which: str, x: Wire, y: Wire) -> Wire:
        return self._steps.setdefault((which, x, y), self._inputs + len(self._steps))
