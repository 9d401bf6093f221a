"""Gradients of max and min where many windows overlap: each output adds to its one winner.

The sums of a tile of diff_src are kept in scratch. A winner outside the tile adds to a spare
slot, so items stay disjoint and no workspace can steer a write.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from pooldnn.codegen.caches import spread
from pooldnn.codegen.conversions import from_float, storage, to_float
from pooldnn.codegen.loops import covering
from pooldnn.codegen.values import I32, I64, U32, Int, Value
from pooldnn.core.window import ceil_div
from pooldnn.kernel.plan import KernelBuilder, Plan, Refusal
from pooldnn.kernel.split import Split
from pooldnn.pooling.kernels.holders import holders_of, most_holders, windows_holding
from pooldnn.pooling.kernels.problem import Plane, Problem
from pooldnn.pooling.kernels.site import Lanes, Packing, Site

_HOLDERS_A_LANE = 3  # with fewer, gathering whole vectors beats adding lane by lane
_CHAINS = 4  # neighbours often share a winner, so they add to different copies of the tile
_TILE_BYTES = 256 * 1024
_STRIP_PIXELS = 128
_FARTHEST = 2**28  # positions are worked out in 32 bits


def _evenly(total: int, most: int, multiple: int) -> Split:
    """Bands of about one size, since each clears as much scratch as the widest."""
    return Split(
        total, max(total // ceil_div(total, most) // multiple, 1) * multiple, long_last=True
    )


@dataclass(frozen=True)
class Scatter(Plan):
    name = "scatter"

    problem: Problem
    packing: Packing
    bands: Split
    strips: Split
    copies: int

    @classmethod
    def of(cls, problem: Problem) -> Scatter | Refusal:
        if not problem.backward:
            return "It runs backward only."
        if problem.isa.scalable:
            return "It needs fixed vectors."
        isa = problem.isa
        (_, height, across), size = problem.axes, problem.stage.real.size
        holders = most_holders(height) * most_holders(across)
        if not problem.has_workspace or holders < _HOLDERS_A_LANE * isa.vector_bytes // size:
            return "It is for max and min with many overlapping windows."
        if any(a.adaptive or a.extent + a.before + a.stride > _FARTHEST for a in problem.axes):
            return "It is for max and min with many overlapping windows."
        packing = Packing.of(problem, isa, size, problem.extents[2])
        copies = ceil_div(_CHAINS, packing.group)
        pixels = min(max(_STRIP_PIXELS, 2 * across.extent), _STRIP_PIXELS**2)
        strips = _evenly(problem.extents[2], pixels, packing.period)
        row_bytes = copies * strips.last * packing.group * size
        bands = _evenly(problem.extents[1], max(_TILE_BYTES // row_bytes, 1), 1)
        return cls(problem, packing, bands, strips, copies)

    @property
    def cycles(self) -> float:
        return self.problem.memory_cycles * (1)

    @property
    def grid(self) -> list[int]:
        return [self.problem.extents[0], self.bands.count, self.strips.count]

    @property
    def copy_elements(self) -> int:
        """The tile, then room for a vector to run over."""
        size, packing = self.problem.stage.real.size, self.packing
        elements = self.bands.last * self.strips.last * packing.group + packing.lanes
        return spread(elements * size) // size

    @property
    def scratch_bytes(self) -> int:
        """The copies, then a vector each of spare slots, gradients and their places."""
        return (
            self.copies * self.copy_elements + 3 * self.packing.lanes
        ) * self.problem.stage.real.size

    def emit(self, b: KernelBuilder) -> None:
        inner = self.problem.inner
        with self.work_items(b) as work:
            plane, item = Plane.of(self.problem, work), work.coordinates
            with covering(b, 0, inner, self.packing.group, inner) as channel:
                _Tile(b, self, plane, item, channel).emit()


class _Tile:
    def __init__(
        self, b: KernelBuilder, plan: Scatter, plane: Plane, item: list[Int], channel: Int
    ) -> None:
        self.b, self.plan, self.plane, self.channel = b, plan, plane, channel
        self.problem, self.packing, self.d = plan.problem, plan.packing, item[0]
        self.rows, self.pixels = plan.bands.bounds(b, item[1]), plan.strips.bounds(b, item[2])
        self.real = storage(plan.problem.stage.real)
        self.spare = plan.copies * plan.copy_elements

    def emit(self) -> None:
        b, (depth, height, across) = self.b, self.problem.axes
        b.zero_bytes(b.scratch, (self.spare + self.packing.lanes) * self.real.size)
        rows, pixels = self._holders(1, self.rows), self._holders(2, self.pixels)
        with windows_holding(b, depth, self.problem.extents[0], self.d) as (od, kd):
            with b.loop(*rows) as oh:
                for ow, repeated, lanes in self._vectors(pixels, across.out):
                    site = Site(b, self.plane, (od, oh, ow), self.channel, lanes)
                    self._add(site, self._places(site, kd * height.kernel, repeated))
        with b.loop(*self.rows) as h:
            for w, _, lanes in self._vectors(self.pixels, self.problem.extents[2]):
                self._store(Site(b, self.plane, (self.d, h, w), self.channel, lanes))

    def _holders(self, index: int, inputs: tuple[Int, Int]) -> tuple[Int, Int]:
        b, axis = self.b, self.problem.axes[index]
        first, last = (b.min(x, axis.size - 1) for x in (inputs[0], inputs[1] - 1))
        return holders_of(b, axis, first)[0], holders_of(b, axis, last)[1]

    def _vectors(self, pixels: tuple[Int, Int], total: int) -> Iterator[tuple[Int, Int, Lanes]]:
        """Runs of whole vectors: the first pixel, how many repeat the last run's, and the lanes."""
        run = range(min(self.packing.period, total))
        with self.b.loop(*pixels, len(run)) as nominal:
            first = self.b.min(nominal, total - len(run))
            for number in self.packing.vectors(run):
                yield first, nominal - first, self.packing.lanes_of(number, run)

    def _places(self, site: Site, first_row: Int, repeated: Int) -> Value:
        """Each lane's element of scratch. `first_row` is this slab's, within a window."""
        b, plan, (_, height, across) = self.b, self.plan, self.problem.axes
        assert self.plane.workspace

        def narrow(number: Int) -> Value:
            return b.value(number, I64).to(U32)

        def each(numbers: list[int]) -> Value:
            return b.constant(U32.vector(len(numbers)), numbers)

        lanes = [lane or (0, 0) for lane in site.lanes]
        pixel, (_, oh, ow) = each([lane[0] for lane in lanes]), site.position
        offset = site.load(self.plane.workspace).to(U32)
        window_row = offset // across.kernel
        kh, kw = window_row - narrow(first_row), offset - window_row * across.kernel
        y = kh * height.dilation + narrow(height.start(oh) - self.rows[0])
        x = kw * across.dilation + pixel * across.stride + narrow(across.start(ow) - self.pixels[0])
        counts = (kh < height.kernel) & (y < plan.bands.last) & (x < plan.strips.last)
        counts &= pixel >= narrow(repeated)
        in_copy = each([at % plan.copies * plan.copy_elements + channel for at, channel in lanes])
        place = (y * plan.strips.last + x) * self.packing.group + in_copy
        return b.select(counts, place, each([self.spare + i for i in range(len(lanes))]))

    def _add(self, site: Site, places: Value) -> None:
        """Lanes go through memory, which is cheaper than taking them out of a register."""
        b, real, lanes = self.b, self.real, self.packing.lanes
        dy = to_float(b, site.load(self.plane.dst), self.problem.dst.dtype, real)
        gradients, targets = (b.scratch.at(self.spare + n * lanes, real) for n in (1, 2))
        b.store(gradients, dy)
        b.store(targets, places)
        for i in (i for i, lane in enumerate(site.lanes) if lane):
            total = b.scratch.at(b.reload(targets.at(i, I32), I32).to(I64), real)
            b.store(total, b.load(total, real) + b.reload(gradients.at(i, real), real))

    def _store(self, site: Site) -> None:
        b, plan, real, (_, h, w) = self.b, self.plan, self.real, site.position
        pixel, channel = next(filter(None, site.lanes))
        at = ((h - self.rows[0]) * plan.strips.last + (w - self.pixels[0])) * self.packing.group
        start = b.scratch.at(at, real).at(pixel * self.packing.group + channel, real)
        kind = real.like(self.packing.shape)
        first, *others = (
            b.load(start.at(copy * plan.copy_elements, real), kind) for copy in range(plan.copies)
        )
        site.store(self.plane.src, from_float(b, sum(others, first), self.problem.src.dtype))
