"""Long rows of adaptive bins over pixels of a few channels, as in a thumbnail.

An output row's columns are reduced into a line of scratch. A bin has one of three lengths, so all
three are reduced from every pixel of the line on, and each output picks its own by a permutation.
"""

from __future__ import annotations

from dataclasses import dataclass

from pooldnn.codegen.caches import CACHE_LINE
from pooldnn.codegen.loops import covering
from pooldnn.codegen.permute import can_permute, permute
from pooldnn.codegen.values import I32, I64, Int, Value
from pooldnn.core.window import round_up
from pooldnn.kernel.plan import KernelBuilder, Refusal
from pooldnn.pooling import output
from pooldnn.pooling.packing import Lanes, Packing, VectorPlace
from pooldnn.pooling.plan import PackedPlan
from pooldnn.pooling.problem import Plane, Problem
from pooldnn.pooling.reduction import reduction_for
from pooldnn.pooling.windows import Span, clip, is_long, real_rows, usual_taps

_SLOT = 4  # the bytes of an element of the line, and of the tables
_LENGTHS = 3
_VECTORS_A_STEP = 4  # down the columns
_LONGEST_LINE = 2**18  # elements


@dataclass(frozen=True)
class Bins(PackedPlan):
    """Scratch holds each output's place in the line, then its bin's length, then the line."""

    name = "bins"

    def emit(self, b: KernelBuilder) -> None:
        across, period = self.problem.axes[2], self.packing.period
        self._fill_tables(b)
        with self.planes(b) as (plane, (od, oh)):
            row = _Row(self, plane, od, oh)
            with covering(b, 0, across.size, self.step, across.size) as x:
                row.reduce_columns(x)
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
        """Table 2 is the line."""
        return b.scratch.at(table * self.table_bytes).at(element, I32)

    @classmethod
    def fitted(cls, problem: Problem) -> Bins | Refusal:
        across, reduction = problem.axes[2], reduction_for(problem)
        packing = Packing.of(problem, _SLOT, across.size)
        if not (is_long(across) and across.adaptive and across.out >= packing.period > 1):
            return "It takes long rows of many adaptive bins, in pixels that do not fill a vector."
        is_slim = len(reduction.types) == 1 and reduction.element_bytes <= _SLOT
        if not is_slim or not can_permute(problem.isa, I32):
            return "It keeps 32 bits for each window, so no index, no count and no long sum."
        if max(across.size, across.out) * packing.group > _LONGEST_LINE:
            return "Its line would not stay in the cache."
        plan = cls(problem, packing)
        return plan if plan.step <= across.size else "Its rows are shorter than one step."

    @property
    def step(self) -> int:
        """The pixels whose columns are reduced together."""
        period = self.packing.period
        return period * max(1, _VECTORS_A_STEP // len(self.packing.vectors(range(period))))

    @property
    def busy_cycles(self) -> float:
        depth, height, across = self.problem.axes
        line, written = (len(self.packing.vectors(range(n))) for n in (across.size, across.out))
        along = (line + written) * (across.kernel + 4) + written * 4 * output.cycles(self.problem)
        return depth.out * height.out * (line * usual_taps(depth, height) + along)

    @property
    def grid(self) -> list[int]:
        return [axis.out for axis in self.problem.axes[:2]]

    @property
    def table_bytes(self) -> int:
        return round_up(self.problem.axes[2].out * self.packing.group * _SLOT, CACHE_LINE)

    @property
    def scratch_bytes(self) -> int:
        """With room for the last bins' vectors to run over."""
        line = (self.problem.axes[2].size + _LENGTHS) * self.packing.group + self.packing.lanes
        return 2 * self.table_bytes + line * _SLOT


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
        b, packing = self.b, self.packing
        totals = {n: b.var(self.identity) for n in packing.vectors(range(self.plan.step))}
        with real_rows(b, self.axes, *self.spans) as (d, h, _):
            for number, total in totals.items():
                place = VectorPlace(self.plane, (0, d, h, x), packing.lanes_of(number))
                ((state,),) = self.reduction.lift(b, [place.load(self.plane.src)])
                total.value = self._combine(total.value, state)
        for number, total in totals.items():
            address = self.plan.entry(b, 2, x * packing.group).at(number * packing.lanes, I32)
            b.store(address, total.value.to(self.kind.element))

    def write(self, ow: Int, lanes: Lanes) -> None:
        """One vector of outputs."""
        b, plan, group, shortest = self.b, self.plan, self.packing.group, self.shortest
        pixel, channel = next(filter(None, lanes))
        element = (ow + pixel) * group + channel
        places, lengths = (b.load(plan.entry(b, i, element), self.packing.shape) for i in (0, 1))
        first, last = (
            b.load(plan.entry(b, 0, element + lane), I32).to(I64) for lane in (0, len(lanes) - 1)
        )
        pooled = b.var(0, self.kind)
        with b.loop(first - channel, last + group, len(lanes), never_empty=True) as at:
            line, dense = plan.entry(b, 2, at), b.var(self.identity.to(self.kind.element))
            with b.loop(0, shortest * group, group) as tap:
                dense.value = self._combine(dense.value, b.load(line.at(tap, I32), self.kind))
            picks = places - b.value(at, I64).to(I32)
            picked = permute(b, dense.value, picks)
            for extra in range(_LENGTHS - 1):
                more = b.load(line.at((shortest + extra) * group, I32), self.kind)
                dense.value = self._combine(dense.value, more)
                is_longer = lengths > b.value(shortest + extra, I64).to(I32)
                picked = b.select(is_longer, permute(b, dense.value, picks), picked)
            pooled.value = b.select(picks >= 0, picked, pooled.value)
        place = VectorPlace(self.plane, (0, self.od, self.oh, ow), lanes)
        state = (pooled.value.to(self.identity.type.element),)
        output.write(self.reduction, state, place, (*self.spans, Span(lengths, lengths)))
