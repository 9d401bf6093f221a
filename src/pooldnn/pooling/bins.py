"""Long rows of adaptive bins over pixels of a few channels, as in a thumbnail.

An output row's columns are reduced into a line of scratch. A bin has one of three lengths, so all
three are reduced from every pixel of the line on, and each output picks its own by a permutation.
The maxima of 8 pixels in 3 bins, which are 0-2, 2-5 and 5-7:

    the line     3   1   4   1   5   2   0   6
    length 2     3   4   4   5   5   2   6
    length 3    [4]  4   5   5   5  [6]
    length 4     4   5  [5]  5   6

Sums of integers are exact, so there a long bin is the difference of two running totals instead.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from pooldnn.codegen.caches import CACHE_LINE
from pooldnn.codegen.loops import covering
from pooldnn.codegen.permute import can_permute, permute
from pooldnn.codegen.values import I32, I64, Int, Value
from pooldnn.core.window import round_up
from pooldnn.kernel.plan import KernelBuilder, Refusal
from pooldnn.pooling import output
from pooldnn.pooling.packing import LanePacking, Lanes, VectorPlace
from pooldnn.pooling.plan import PackedPlan
from pooldnn.pooling.problem import I16_SUM_TAPS, Plane, Problem
from pooldnn.pooling.reduction import Reduction, reduction_for
from pooldnn.pooling.windows import Span, clip, is_long, real_rows, usual_taps

_SLOT = 4  # the bytes of an element of the line, and of the tables
_LENGTHS = 3
_VECTORS_A_STEP = 4  # down the columns
_SHORTEST_DIFFERENCE = 4  # shorter bins are quicker added up
_LONGEST_LINE = 2**18  # elements


@dataclass(frozen=True)
class Bins(PackedPlan):
    """Scratch holds each output's place in the line, then its bin's length, then the line."""

    name = "bins"

    column_taps: int  # a bound
    columns: LanePacking  # of their reduction, which may have narrower lanes than the line
    step: int  # the pixels whose columns are reduced together
    subtracts: bool

    def emit(self, b: KernelBuilder) -> None:
        across, period = self.problem.axes[2], self.packing.period
        self._fill_tables(b)
        with self.planes(b) as (plane, (od, oh)):
            row = _Row(self, plane, od, oh)
            with covering(b, 0, across.size, self.step, across.size) as x:
                row.reduce_columns(x)
            if self.subtracts:
                row.accumulate()
            with covering(b, 0, across.out, period, across.out) as ow:
                for number in self.packing.vectors(range(period)):
                    row.write(ow, self.packing.lanes_of(number))

    def _fill_tables(self, b: KernelBuilder) -> None:
        across, group = self.problem.axes[2], self.packing.group
        with b.loop(0, across.out) as ow:
            span = clip(b, across, ow)
            for channel in range(group):
                for table, number in enumerate((span.first * group + channel, span.real)):
                    b.store(
                        self.entry(b, table, ow * group + channel), b.value(number, I64).to(I32)
                    )

    def entry(self, b: KernelBuilder, table: int, element: Int) -> Value:
        """The address of an element of a table in scratch. Table 2 is the line."""
        return b.scratch.at(table * self.table_bytes).at(element, I32)

    @classmethod
    def fitted(cls, problem: Problem) -> Bins | Refusal:
        across, reduction = problem.axes[2], reduction_for(problem)
        packing = LanePacking.of(problem, _SLOT, across.size)
        if not (is_long(across) and across.adaptive and across.out >= packing.period > 1):
            return "It takes long rows of many adaptive bins, in pixels that do not fill a vector."
        is_slim = len(reduction.types) == 1 and reduction.element_bytes <= _SLOT
        if not is_slim or not can_permute(problem.isa, I32):
            return "It keeps 32 bits for each window, so no index, no count and no long sum."
        if max(across.size, across.out) * packing.group > _LONGEST_LINE:
            return "Its line would not stay in the cache."
        is_exact_sum = not reduction.idempotent and not reduction.types[0].is_float
        subtracts = is_exact_sum and across.size >= _SHORTEST_DIFFERENCE * across.out
        is_short = problem.axes[0].kernel * problem.axes[1].kernel <= I16_SUM_TAPS
        taps = min(problem.real_taps, I16_SUM_TAPS) if is_short else problem.real_taps
        widest = LanePacking.of(problem, _down(problem, taps).element_bytes, across.size)
        for columns in widest.and_narrower():
            period = columns.period
            step = period * max(1, _VECTORS_A_STEP // len(columns.vectors(range(period))))
            if step <= across.size and columns.lanes >= packing.lanes:
                return cls(problem, packing, taps, columns, step, subtracts)
        return "Its rows are shorter than one step."

    @property
    def busy_cycles(self) -> float:
        depth, height, across = self.problem.axes
        line, written = (len(self.packing.vectors(range(n))) for n in (across.size, across.out))
        combining, picking = 2 if self.subtracts else across.kernel, 4
        writing = written * 4 * output.cycles(self.problem)
        along = (line + written) * (combining + picking) + writing
        down = len(self.columns.vectors(range(across.size))) * usual_taps(depth, height)
        return depth.out * height.out * (down + along)

    @property
    def grid(self) -> list[int]:
        return [axis.out for axis in self.problem.axes[:2]]

    @property
    def table_bytes(self) -> int:
        return round_up(self.problem.axes[2].out * self.packing.group * _SLOT, CACHE_LINE)

    @property
    def scratch_bytes(self) -> int:
        """The tables and the line, with room for the last bins' vectors to run over."""
        line = (self.problem.axes[2].size + _LENGTHS + 2 * self.packing.lanes) * self.packing.group
        return 2 * self.table_bytes + line * _SLOT


def _down(problem: Problem, taps: int) -> Reduction:
    """The reduction of a column of so many taps."""
    return reduction_for(replace(problem, real_taps=taps))


class _Row:
    """One row of outputs."""

    def __init__(self, plan: Bins, plane: Plane, od: Int, oh: Int) -> None:
        self.b, self.plan, self.plane, self.od, self.oh = plane.b, plan, plane, od, oh
        self.axes, self.packing = plan.problem.axes, plan.packing
        self.reduction = reduction_for(plan.problem)
        self.spans = clip(self.b, self.axes[0], od), clip(self.b, self.axes[1], oh)
        self.shortest = self.axes[2].size // self.axes[2].out
        (self.identity,) = self.reduction.identity(self.b, self.packing.shape)
        is_narrow = self.identity.type.size < _SLOT
        self.kind = I32.like(self.identity.type) if is_narrow else self.identity.type

    def _combine(self, first: Value, second: Value) -> Value:
        return self.reduction.combine(self.b, (first,), (second,))[0]

    def reduce_columns(self, x: Int) -> None:
        b, packing = self.b, self.plan.columns
        down = _down(self.plan.problem, self.plan.column_taps)
        (identity,) = down.identity(b, packing.shape)
        totals = {n: b.var(identity) for n in packing.vectors(range(self.plan.step))}
        with real_rows(b, self.axes, *self.spans) as (d, h, _):
            for number, total in totals.items():
                place = VectorPlace(self.plane, (0, d, h, x), packing.lanes_of(number))
                (state,) = down.lift(b, [place.load(self.plane.src)])
                (total.value,) = down.combine(b, (total.value,), state)
        for number, total in totals.items():
            address = self.plan.entry(b, 2, x * packing.group).at(number * packing.lanes, I32)
            b.store(address, total.value.to(self.kind.element))

    def accumulate(self) -> None:
        """Put in each place of the line the total of its channel before it, modulo 2**32.

        Doubling gives the sum of the last `period` pixels, which lie whole vectors back.
        """
        b, lanes, group = self.b, self.packing.lanes, self.packing.group
        count = len(self.packing.vectors(range(self.packing.period)))
        shifts = [group << i for i in range(self.packing.period.bit_length() - 1)]
        earlier = [[b.var(0, self.kind) for _ in range(count)] for _ in shifts]
        totals = [b.var(0, self.kind) for _ in range(count)]
        with b.loop(0, (self.axes[2].size + 1) * group, count * lanes) as at:
            addresses = [self.plan.entry(b, 2, at).at(n * lanes, I32) for n in range(count)]
            sums = columns = [b.load(address, self.kind) for address in addresses]
            for shift, kept in zip(shifts, earlier, strict=True):
                both = [*(each.value for each in kept), *sums]
                run = [(vector, lane) for vector in both for lane in range(lanes)]
                for each, vector in zip(kept, sums, strict=True):
                    each.value = vector
                behind = (run[(count + n) * lanes - shift :][:lanes] for n in range(count))
                sums = [x + b.pick(picks) for x, picks in zip(sums, behind, strict=True)]
            for address, total, x, column in zip(addresses, totals, sums, columns, strict=True):
                total.value += x
                b.store(address, total.value - column)

    def write(self, ow: Int, lanes: Lanes) -> None:
        """Pick one vector of outputs from the line, and write it."""
        b, plan, group = self.b, self.plan, self.packing.group
        pixel, channel = next(filter(None, lanes))
        element = (ow + pixel) * group + channel
        places, lengths = (b.load(plan.entry(b, i, element), self.packing.shape) for i in (0, 1))
        first, last = (
            b.load(plan.entry(b, 0, element + lane), I32).to(I64) for lane in (0, len(lanes) - 1)
        )
        if plan.subtracts:
            reach = (first - channel) & -len(lanes), last + (self.shortest + _LENGTHS) * group
            stop, start = self._picked(reach, [places + lengths * group, places], self._totals)
            pooled = stop - start
        else:
            bins = partial(self._bins, lengths)
            (pooled,) = self._picked((first - channel, last + group), [places], bins)
        place = VectorPlace(self.plane, (0, self.od, self.oh, ow), lanes)
        state = (pooled.to(self.identity.type.element),)
        output.write(self.reduction, state, place, (*self.spans, Span(lengths, lengths)))

    def _picked(
        self, reach: tuple[Int, Int], places: list[Value], pick: Callable[[Value, Value], Value]
    ) -> list[Value]:
        """For each lane, what `pick(address, offsets)` gives at the vector that holds its place."""
        b = self.b
        results = [b.var(0, self.kind) for _ in places]
        offsets = [b.var(each - b.value(reach[0], I64).to(I32)) for each in places]
        with b.loop(*reach, self.kind.lanes, never_empty=True) as at:
            for result, offset in zip(results, offsets, strict=True):
                picked = pick(self.plan.entry(b, 2, at), offset.value)
                result.value = b.select(offset.value >= 0, picked, result.value)
                offset.value -= self.kind.lanes
        return [result.value for result in results]

    def _totals(self, line: Value, offsets: Value) -> Value:
        return permute(self.b, self.b.load(line, self.kind), offsets)

    def _bins(self, lengths: Value, line: Value, offsets: Value) -> Value:
        b, group, shortest = self.b, self.packing.group, self.shortest
        dense = b.var(self.identity.to(self.kind.element))
        with b.loop(0, shortest * group, group) as tap:
            dense.value = self._combine(dense.value, b.load(line.at(tap, I32), self.kind))
        picked = permute(b, dense.value, offsets)
        for extra in range(_LENGTHS - 1):
            more = b.load(line.at((shortest + extra) * group, I32), self.kind)
            dense.value = self._combine(dense.value, more)
            is_longer = lengths > b.value(shortest + extra, I64).to(I32)
            picked = b.select(is_longer, permute(b, dense.value, offsets), picked)
        return picked
