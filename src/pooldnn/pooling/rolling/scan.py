"""The walk over a work item's outputs, a round at a time."""

from __future__ import annotations

from pooldnn.codegen.values import I64, Int, Value
from pooldnn.kernel.reducer import Scratch, Total
from pooldnn.pooling.rolling.chunking import Chunking
from pooldnn.pooling.rolling.tracks import States, Taps, Tracks

Slots = tuple[list[Value], Scratch]  # each vector's address, and how its state lies there


class Scan:
    """Output i has taps i to i + kernel - 1. Total 0 is the item's first whole chunk's."""

    def __init__(self, plan: Chunking, tracks: Tracks, first: Int, stop: Int) -> None:
        self.b, self.plan, self.tracks, self.reduction = tracks.b, plan, tracks, tracks.reduction
        self.first, self.stop = (self.b.value(number, I64) for number in (first, stop))
        self.identity = [tracks.identity] * plan.vectors

    def emit(self) -> None:
        b, plan, number = self.b, self.plan, self.b.var(0)
        if plan.whole_chunks:
            self._total_the_first_window()
        with b.loop(self.first, self.stop, plan.round_outputs, never_empty=True) as first:
            steps = plan.chunk if plan.is_series else b.min(self.stop - first, plan.chunk)
            total = self._store_prefixes(first, steps)
            suffix = _Totals(self, self.identity)
            if plan.whole_chunks:
                self._store(self._total(number.value + plan.whole_chunks), total)
                with b.loop(0, plan.whole_chunks) as later:
                    suffix.add(self._load(self._total(number.value + later)))
            self._write_outputs(first, steps, suffix)
            number.value += plan.block

    def _total_the_first_window(self) -> None:
        b, plan = self.b, self.plan
        with b.loop(0, plan.whole_chunks, plan.block) as number:
            first = self.first + (number + 1) * plan.chunk + plan.rest
            read, total = self.tracks.reader(first, plan.chunk), _Totals(self, self.identity)
            with b.loop(0, plan.chunk, plan.block) as step:
                for taps in read(step):
                    total.extend(taps)
            self._store(self._total(number), total.states)

    def _store_prefixes(self, first: Int, steps: Int) -> States:
        """Return the last, which is a whole chunk's total."""
        plan, prefix = self.plan, _Totals(self, self.identity)
        read = self.tracks.reader(first + (plan.problem.axes[2].kernel - 1), plan.chunk)
        with self.b.loop(0, steps, plan.block, never_empty=True) as step:
            for i, taps in enumerate(read(step)):
                self._store(self._prefix(step, i), prefix.extend(taps))
        return prefix.states

    def _write_outputs(self, first: Int, steps: Int, suffix: _Totals) -> None:
        b, plan, count = self.b, self.plan, self.plan.chunk + self.plan.rest
        read, odd = self.tracks.reader(first, count), count % plan.block
        for taps in read(count - odd)[:odd] if odd else ():
            suffix.extend(taps)
        if (steps < count - odd) is not False:
            with b.loop(steps, count - odd, plan.block) as step:
                for taps in read(step):
                    suffix.extend(taps)
        with self.tracks.writer(first, self.stop) as write, b.loop(0, steps, plan.block) as back:
            step = steps - plan.block - back
            windows = [
                self.combine(suffix.extend(taps), self._load(self._prefix(step, i)))
                for i, taps in reversed(list(enumerate(read(step))))
            ]
            write(step, windows[::-1])

    def combine(self, first: States, second: States) -> States:
        return [self.reduction.combine(self.b, *pair) for pair in zip(first, second, strict=True)]

    def _prefix(self, step: Int, later: int) -> Slots:
        size = self.plan.parts * self.plan.vector_bytes
        return self._slots(self.b.scratch.at(step * size).at(later * size), self.plan.vector_bytes)

    def _total(self, number: Int) -> Slots:
        """Where a chunk's total lies. In a series the lanes have it and those after it."""
        plan = self.plan
        start = self.b.scratch.at(number * (plan.vector_bytes // plan.block))
        return self._slots(start.at(plan.prefixes_bytes), plan.totals_bytes)

    def _slots(self, start: Value, pitch: int) -> Slots:
        parts = range(0, self.plan.parts, len(self.tracks.identity))
        scratch = Scratch(self.b, self.reduction, self.plan.packing.shape, pitch)
        return [start.at(part * pitch) for part in parts], scratch

    def _load(self, slots: Slots) -> States:
        return list(map(slots[1].load, slots[0]))

    def _store(self, slots: Slots, states: States) -> None:
        for address, state in zip(slots[0], states, strict=True):
            slots[1].store(address, state)


class _Totals:
    """A running total for each vector."""

    def __init__(self, scan: Scan, initial: States) -> None:
        self._scan, self._totals = scan, [Total(scan.b, state) for state in initial]

    @property
    def states(self) -> States:
        return [total.state for total in self._totals]

    def add(self, states: States) -> None:
        for total, state in zip(self._totals, self._scan.combine(self.states, states), strict=True):
            total.state = state

    def extend(self, taps: Taps) -> States:
        for total, tap in zip(self._totals, taps, strict=True):
            total.state = self._scan.reduction.extend(self._scan.b, total.state, *tap)
        return self.states
