"""Any window, as a list of terms over a ring of lines. One kernel serves every window.

For a flat extremum each line has rungs, whose windows double, so a run of taps is two terms.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from pooldnn.codegen.values import I64, PTR, Int, Value
from pooldnn.codegen.vectors import floor_power_of_two
from pooldnn.filtering.problem import WEIGHTS, Problem
from pooldnn.filtering.tiling import Tile, TiledPlan, Tiling, bands_of, strips_of
from pooldnn.filtering.weighted import origin
from pooldnn.kernel.plan import KernelBuilder

_RING_BYTES = 256 << 10  # long strips gain more than a ring in the first-level cache would
_VECTORS = 8
_TERMS_A_RUNG = 4  # what filling one costs


class Term(NamedTuple):
    row: int
    pixel: int
    rung: int = 0  # it covers 2**rung pixels


def in_runs(terms: Sequence[Term]) -> list[Term]:
    """Terms that cover the same taps at the least cost, where they may overlap."""
    runs = []
    for _, group in groupby(enumerate(sorted(terms)), lambda t: (t[1].row, t[1].pixel - t[0])):
        (_, first), *rest = group
        runs.append((first, 1 + len(rest)))

    def up_to(top: int) -> list[Term]:
        return [
            Term(first.row, first.pixel + min(at, length - 2**rung), rung)
            for first, length in runs
            for rung in [min(top, length.bit_length() - 1)]
            for at in range(0, length, 2**rung)
        ]

    tops = range(max(length for _, length in runs).bit_length())
    return up_to(min(tops, key=lambda top: len(up_to(top)) + _TERMS_A_RUNG * top))


@dataclass(frozen=True)
class Stencil(TiledPlan):
    """Its one table lists the terms. Its own scratch has their addresses, for one row."""

    name = "stencil"

    @classmethod
    def of(cls, problem: Problem) -> Stencil:
        lines = problem.down.taps * problem.rungs
        most = min(_VECTORS, problem.isa.registers // 4) if problem.anchor else _VECTORS
        vectors = min(most, floor_power_of_two(problem.row // problem.lanes))
        strips = strips_of(problem, _RING_BYTES // lines, vectors * problem.lanes)
        tiling = Tiling.of(problem, (bands_of(problem), strips), lines)
        return cls(problem.with_run_time("size", "out", "before", "taps"), tiling, vectors)

    def emit(self, b: KernelBuilder) -> None:
        height, addresses = self.problem.down.taps, b.scratch.at(self.tiling.end)
        for tile in self.each_tile(b):
            (first, stop), slot = tile.rows, b.var(0)
            with b.loop(first - (height - 1), stop, never_empty=True) as y:
                line = self._enter(tile, y + (height - 1), slot.value)
                ring = line.at(0 - slot.value * self.tiling.pitch)
                slot.value = self._wrapped(b, slot.value + 1)
                with b.when(y >= first):
                    self._locate_terms(tile, ring, slot.value, addresses)
                    with tile.row(y, ahead=0).blocks(self.starts) as (at, results):
                        results += self._reduce(tile, addresses, at)

    def _wrapped(self, b: KernelBuilder, slot: Value) -> Value:
        height = self.problem.down.taps
        return b.select(slot < height, slot, slot - height)

    def _enter(self, tile: Tile, position: Int, slot: Value) -> Value:
        """Put a row of src into the ring. Each rung has a ring of its own."""
        b, problem, kind = tile.b, self.problem, tile.columns.kind
        line = tile.bordered(tile.columns.copy(position, slot))
        if problem.has_numbers:
            return line
        below, step = b.var(line), b.var(problem.channels)
        with b.loop(1, problem.rungs):
            above = below.value.at(problem.down.taps * self.tiling.pitch)
            count = (tile.pixels + problem.across.taps) * problem.channels - 2 * step.value
            with b.loop(0, count, kind.lanes, never_empty=True) as at:
                halves = (
                    b.load(below.value.at(at + k, kind.element), kind) for k in (0, step.value)
                )
                b.store(above.at(at, kind.element), problem.combine(b, *halves))
            below.value, step.value = above, step.value * 2
        return line

    def _locate_terms(self, tile: Tile, ring: Value, top: Value, addresses: Value) -> None:
        b, problem, table = tile.b, self.problem, tile.tables[0]
        with b.loop(0, problem.terms, never_empty=True) as term:
            entry = table.at(term * len(Term._fields), I64)
            row, pixel, rung = (b.load(entry.at(i, I64), I64) for i in range(len(Term._fields)))
            line = rung * problem.down.taps + self._wrapped(b, top + row)
            offset = line * self.tiling.pitch + pixel * problem.pixel_bytes
            b.store(addresses.at(term, I64), ring.at(offset))

    def _reduce(self, tile: Tile, addresses: Value, at: Int) -> list[Value]:
        b, problem, kind, element = tile.b, self.problem, tile.columns.kind, self.problem.element
        totals = [b.var(problem.neutral, kind) for _ in self.starts]

        def elements(term: Int) -> Iterator[Value]:
            first = b.load(addresses.at(term, I64), PTR).at(at, element)
            return (b.load(first.at(start, element), kind) for start in self.starts)

        anchor = problem.anchor
        origins = [origin(b, x) for x in elements(anchor.tap)] if anchor else []
        with b.loop(0, problem.terms, never_empty=True) as term:
            if problem.has_numbers:
                number = b.value(b.load(tile.numbers.at(WEIGHTS).at(term, element), element), kind)
            for index, (total, x) in enumerate(zip(totals, elements(term), strict=True)):
                if problem.reduction == "weighted":
                    total.value = b.fma(x - origins[index] if anchor else x, number, total.value)
                else:
                    raised = x + number if problem.has_numbers else x
                    total.value = problem.combine(b, raised, total.value)
        if anchor and anchor.total:
            return [total.value + x for total, x in zip(totals, origins, strict=True)]
        return [total.value for total in totals]

    @property
    def cycles(self) -> float:
        problem = self.problem
        steps = problem.terms + _TERMS_A_RUNG * problem.rungs
        return problem.down.out * problem.row / problem.lanes * steps

    @property
    def scratch_bytes(self) -> int:
        return self.tiling.end + self.problem.terms * I64.size
