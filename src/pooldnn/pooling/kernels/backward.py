"""Gradients as a gather: each element of diff_src adds up the windows that hold it.

So every element is written once, in f32 until the end, and no workspace can steer a write.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

from pooldnn.codegen.conversions import from_float, storage, to_float
from pooldnn.codegen.loops import covering
from pooldnn.codegen.values import I32, I64, Int, Operand, Value
from pooldnn.core.window import ceil_div
from pooldnn.kernel.plan import KernelBuilder, Plan, Refusal
from pooldnn.kernel.split import Split
from pooldnn.pooling.kernels.geometry import Chunk, RowPlan, clip
from pooldnn.pooling.kernels.holders import holders_of, most_holders, windows_holding
from pooldnn.pooling.kernels.output import Counts
from pooldnn.pooling.kernels.prefetch import look_ahead
from pooldnn.pooling.kernels.problem import Plane, Problem
from pooldnn.pooling.kernels.reduction import State
from pooldnn.pooling.kernels.rows import Row, Rows
from pooldnn.pooling.kernels.site import Packing, Site, per_lane

_CHUNK_VECTORS = 6
_MOST_TERMS = 400  # unrolled along a row; it bounds the time to compile
_ITEM_ELEMENTS = 4096


@dataclass(frozen=True)
class Backward(Plan):
    name = "backward"

    problem: Problem
    packing: Packing
    row: RowPlan | None  # None goes pixel by pixel, in loops
    bands: Split

    @classmethod
    def of(cls, problem: Problem) -> Backward | Refusal:
        if not problem.backward:
            return "It runs backward only."
        if problem.isa.scalable:
            return "It needs fixed vectors."
        isa = problem.isa
        across, width = problem.axes[2], problem.extents[2]
        packing = Packing.of(problem, isa, problem.stage.real.size, width)
        row: RowPlan | None = RowPlan.unrolled(width)
        if len(packing.vectors(range(width))) > 2 * _CHUNK_VECTORS and not across.adaptive:
            period = packing.period * across.stride
            size = period * max(1, _CHUNK_VECTORS // len(packing.vectors(range(period))))
            inside = across.interior
            first, stop = inside.start + most_holders(across) - 1, inside.stop - packing.period + 1
            regular = range(across.start(first), min(across.size, across.start(stop)))
            if across.out == 1:
                dense = across.dilation == 1
                regular = range(min(across.size, across.extent - across.before) * dense)
            row = RowPlan.of(width, size, regular, 4 * _ITEM_ELEMENTS // problem.inner)
        if (
            row
            and len(packing.vectors(range(row.emitted_pixels))) * most_holders(across) > _MOST_TERMS
        ):
            packing = Packing.across_channels(
                min(problem.inner, isa.vector_bytes // problem.stage.real.size)
            )
            row = None
        band = ceil_div(_ITEM_ELEMENTS, width * problem.inner)
        return cls(problem, packing, row, Split(problem.extents[1], band, long_last=True))

    @property
    def cycles(self) -> float:
        return self.problem.memory_cycles * (1)

    @property
    def grid(self) -> list[int]:
        segments = self.row.segments.count if self.row else 1
        return [self.problem.extents[0], self.bands.count, segments]

    def emit(self, b: KernelBuilder) -> None:
        inner, group = self.problem.inner, self.packing.group
        with self.work_items(b) as work:
            plane, (d, band, segment) = Plane.of(self.problem, work), work.coordinates
            with b.loop(*self.bands.bounds(b, band)) as h:
                line = _Line(b, self, plane, d, h)
                if self.row is None:
                    with b.loop(0, self.problem.extents[2]) as w:
                        with covering(b, 0, inner, group, inner) as channel:
                            line.pixel(w, channel)
                    return
                for chunk in self.row.chunks(b, segment):
                    with covering(b, 0, inner, group, inner) as channel:
                        line.chunk(chunk, channel)


class _Line:
    """One row of diff_src."""

    def __init__(self, b: KernelBuilder, plan: Backward, plane: Plane, d: Int, h: Int) -> None:
        self.b, self.problem, self.packing, self.plane = b, plan.problem, plan.packing, plane
        self.d, self.h = d, h
        self.real = storage(plan.problem.stage.real).like(plan.packing.shape)
        self.zero = b.constant(self.real, 0)

    @contextmanager
    def _output_rows(self) -> Iterator[tuple[Int, Int, Int]]:
        """Loop over the output rows that hold this one: od, oh, and the offset of its tap 0."""
        b, (depth, height, across), extents = self.b, self.problem.axes, self.problem.extents
        with windows_holding(b, depth, extents[0], self.d) as (od, kd):
            with windows_holding(b, height, extents[1], self.h) as (oh, kh):
                yield od, oh, (kd * height.kernel + kh) * across.kernel

    def _gradient(self, site: Site, offset: Int, real: Operand, padded: Operand) -> State:
        """An output's gradient, with its winner's offset from `offset`, or else divided."""
        b, problem = self.b, self.problem
        dy = to_float(b, site.load(self.plane.dst), problem.dst.dtype, self.real)
        if self.plane.workspace:
            return dy, site.load(self.plane.workspace).to(I32) - b.value(offset, I64).to(I32)
        depth, height = (clip(b, problem.axes[i], site.position[i]) for i in (0, 1))
        return (dy * (1 / Counts(depth, height, real, padded).divisor(problem, self.real.element)),)

    def _store(self, site: Site, dx: Value) -> None:
        site.store(self.plane.src, from_float(self.b, dx, self.problem.src.dtype))

    def pixel(self, w: Int, channel: Int) -> None:
        b, across, lanes = self.b, self.problem.axes[2], self.packing.lanes_of(0)
        total = b.var(self.zero)
        with self._output_rows() as (od, oh, offset):
            with windows_holding(b, across, self.problem.extents[2], w) as (ow, kw):
                site, span = Site(b, self.plane, (od, oh, ow), channel, lanes), clip(b, across, ow)
                dy, *winner = self._gradient(site, offset + kw, span.real, span.padded)
                total.value += b.select(winner[0].eq(0), dy, 0) if winner else dy
        self._store(Site(b, self.plane, (self.d, self.h, w), channel, lanes), total.value)

    def chunk(self, chunk: Chunk, channel: Int) -> None:
        b, packing, across = self.b, self.packing, self.problem.axes[2]
        start = self.plane.src.at(0, self.d, self.h, chunk.shift + chunk.pixels.start)
        look_ahead(
            b, start, self.problem.src, len(chunk.pixels), channel, packing.group, write=True
        )
        holders = {x: self._static_holders(x) for x in chunk.pixels}
        outputs = {o for each in holders.values() for o in each}
        needed = sorted({n for o in outputs for n in packing.vectors(range(o, o + 1))})
        numbers = packing.vectors(chunk.pixels)
        # A lone window stays put while the chunk moves along it.
        shift, taps_passed = (
            (0, chunk.shift) if across.out == 1 else (chunk.shift // across.stride, 0)
        )
        is_routed = self.plane.workspace is not None
        identity = (self.zero, b.constant(packing.shape, -1))[: 1 + is_routed]
        rows = Rows(b, packing, identity, lambda first, second: (first[0] + second[0],))

        def terms(row: Row, weigh: Callable[[State, int, int], Value]) -> Row:
            """For each input, the sum over its first holder, its second, and so on."""

            def term(rank: int) -> Row:
                source = {x: each[rank] for x, each in holders.items() if rank < len(each)}
                moved = rows.remap(row, source.get, chunk.pixels)
                return lambda n: (state := moved(n)) and (weigh(state, n, rank),)

            return rows.merge([term(rank) for rank in range(most_holders(across))])

        def if_winner(state: State, number: int, rank: int) -> Value:
            def tap(x: int) -> int:
                held = rank < len(holders[x])
                return (x - across.start(holders[x][rank])) // across.dilation if held else 0

            taps = per_lane(b, packing.lanes_of(number, chunk.pixels), tap)
            return b.select(state[1].eq(taps), state[0], 0)

        # An average's rows are added first, and spread along the row once.
        totals = {number: b.var(self.zero) for number in (numbers if is_routed else needed)}
        with self._output_rows() as (od, oh, offset):

            @cache
            def gradients(number: int) -> State:
                lanes = packing.lanes_of(number, range(across.out))
                real = per_lane(b, lanes, lambda o: len(across.taps(o)))
                padded = per_lane(b, lanes, across.padded_taps)
                site = Site(b, self.plane, (od, oh, shift), channel, lanes)
                return self._gradient(site, offset + taps_passed, real, padded)

            added = terms(gradients, if_winner) if is_routed else gradients
            for number, total in totals.items():
                if state := added(number):
                    total.value += state[0]

        def summed(number: int) -> State:
            return (totals[number].value,)

        rows = Rows(b, packing, (self.zero,), rows.combine)
        dx = summed if is_routed else terms(summed, lambda state, *_: state[0])
        for number in numbers:
            lanes = packing.lanes_of(number, chunk.pixels)
            site = Site(b, self.plane, (self.d, self.h, chunk.shift), channel, lanes)
            self._store(site, (dx(number) or (self.zero,))[0])

    def _static_holders(self, x: int) -> list[int]:
        """The outputs that hold input `x`, last first."""
        across = self.problem.axes[2]
        first, stop = holders_of(self.b, across, x) if x < across.size else (0, 0)
        assert isinstance(first, int) and isinstance(stop, int)
        return [o for o in range(first, stop) if (x - across.start(o)) % across.dilation == 0][::-1]
