"""Any window, as a list of terms over a ring of lines. One kernel serves most windows.

For a flat extremum each line has rungs, whose windows double, so a run of taps is two terms.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby

from pooldnn.codegen.caches import CACHE_LINE
from pooldnn.codegen.values import I64, PTR, Int, Type, Value
from pooldnn.codegen.vectors import floor_power_of_two
from pooldnn.filtering.problem import WEIGHTS, Problem, Term
from pooldnn.filtering.tiling import Tile, TiledPlan, Tiling, bands_of, strips_of
from pooldnn.filtering.weighted import origin
from pooldnn.kernel.plan import KernelBuilder

_RING_BYTES = 256 << 10  # long strips gain more than a ring in the first-level cache would
_VECTORS = 8
_TERMS_A_RUNG = 4  # what filling one costs
_MOST_KNOWN_TERMS, _FEWEST_ELEMENTS = 49, 1 << 15  # of a sum that repays a kernel of its own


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


def _repays_shuffles(problem: Problem) -> bool:
    """Vectors as long as a cache line straddle two at each shifted load, which halves the speed."""
    elements = math.prod(problem.planes) * problem.down.out * problem.row
    is_small_sum = problem.reduction == "weighted" and problem.terms <= _MOST_KNOWN_TERMS
    straddles = problem.lanes * problem.element.size >= CACHE_LINE
    return is_small_sum and straddles and elements >= _FEWEST_ELEMENTS


@dataclass(frozen=True)
class Stencil(TiledPlan):
    """A kernel whose one table lists the terms. Its own scratch has their addresses for a row."""

    name = "stencil"

    @classmethod
    def of(cls, problem: Problem) -> Stencil:
        lines = problem.down.taps * problem.rungs
        most = min(_VECTORS, problem.isa.registers // 4) if problem.anchor else _VECTORS
        vectors = min(most, floor_power_of_two(problem.row // problem.lanes))
        strips = strips_of(problem, _RING_BYTES // lines, vectors * problem.lanes)
        tiling = Tiling.of(problem, (bands_of(problem), strips), lines)
        problem = problem if _repays_shuffles(problem) else replace(problem, known=())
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
        b, problem, scratch = tile.b, self.problem, tile.columns.scratch
        line = tile.bordered(tile.columns.copy(position, slot))
        if problem.has_numbers:
            return line
        below, step = b.var(line), b.var(problem.channels)
        with b.loop(1, problem.rungs):
            above = below.value.at(problem.down.taps * self.tiling.pitch)
            count = (tile.pixels + problem.across.taps) * problem.channels - 2 * step.value
            scratch.join(above, [below.value, scratch.at(below.value, step.value)], count)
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
        totals = [b.var(problem.fold.neutral, kind) for _ in self.starts]

        def first_of(term: Int) -> Value:
            return b.load(addresses.at(term, I64), PTR).at(at, element)

        def loaded(term: Int) -> list[Value]:
            first = first_of(term)
            return [b.load(first.at(start, element), kind) for start in self.starts]

        def add(term: Int, elements: Iterable[Value]) -> None:
            if problem.has_numbers:
                number = b.value(b.load(tile.numbers.at(WEIGHTS).at(term, element), element), kind)
            for index, (total, x) in enumerate(zip(totals, elements, strict=True)):
                if problem.reduction == "weighted":
                    total.value = b.fma(x - origins[index] if anchor else x, number, total.value)
                else:
                    raised = x + number if problem.has_numbers else x
                    total.value = problem.fold(b, raised, total.value)

        anchor = problem.anchor
        origins = [origin(b, x) for x in loaded(anchor.tap)] if anchor else []
        for _, row in groupby(enumerate(problem.known), lambda each: each[1].row):
            middle, centre = (terms := list(row))[len(terms) // 2]
            shifted = _shifts(b, first_of(middle), kind)
            for index, term in terms:
                offset = (term.pixel - centre.pixel) * problem.channels
                add(index, (shifted(start + offset) for start in self.starts))
        if not problem.known:
            with b.loop(0, problem.terms, never_empty=True) as turn:
                add(turn, loaded(turn))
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


def _shifts(b: KernelBuilder, line: Value, kind: Type) -> Callable[[int], Value]:
    """The vector at any offset, from loads that are whole vectors apart."""
    whole = cache(lambda number: b.load(line.at(number * kind.lanes, kind.element), kind))

    def at(offset: int) -> Value:
        number, rest = divmod(offset, kind.lanes)
        picks = range(rest, rest + kind.lanes)
        return b.shuffle(whole(number), whole(number + 1), picks) if rest else whole(number)

    return at
