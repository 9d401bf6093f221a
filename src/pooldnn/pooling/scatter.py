"""Gradients of max and min where many windows overlap: each output adds to its one winner.

The sums of a tile of diff_src are kept in scratch. A winner outside the tile adds to a spare
slot, so items stay disjoint and no workspace can steer a write. With 3 taps, for inputs 0 to 3:

    output          0   1   2   3
    gradient       10  20  30  40        input    0   1   2   3   spare
    winning tap     0   1   0   2        sum     10   0  50   0      40
    its input       0   2   2   5
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from pooldnn.codegen.caches import spread
from pooldnn.codegen.conversions import storage
from pooldnn.codegen.values import I32, I64, U32, Int, Value
from pooldnn.core.window import Axis, ceil_div
from pooldnn.kernel.plan import KernelBuilder, Refusal
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.split import Split
from pooldnn.pooling.packing import LanePacking, Lanes, VectorPlace
from pooldnn.pooling.plan import PackedPlan
from pooldnn.pooling.problem import Problem
from pooldnn.pooling.windows import is_long, most_taps, windows_holding, windows_over

_CHAINS = 4  # neighbours often share a winner, so they add to different copies of the tile
_TILE_BYTES = 256 * 1024
_TILE_PIXELS = 128  # of a row
_FARTHEST = 2**28  # positions are worked out in 32 bits
_CYCLES_AN_ADDITION, _CYCLES_A_TILE_VECTOR = 6, 8  # the latter to clear, add up and store it


@dataclass(frozen=True)
class Scatter(PackedPlan):
    name = "scatter"
    is_backward = True

    rows: Split
    columns: Split
    copies: int

    def emit(self, b: KernelBuilder) -> None:
        (depth, height, across), extents = self.problem.axes, self.problem.extents
        with self.planes(b) as (plane, (d, band, part)), self.each_channel_group(b) as channel:
            rows, columns = self.rows.bounds(b, band), self.columns.bounds(b, part)
            tile = _Tile(self, b, rows[0], columns[0])
            output_rows, output_columns = _outputs(b, height, rows), _outputs(b, across, columns)
            with windows_holding(b, depth, extents[0], d) as (od, kd), b.loop(*output_rows) as oh:
                for ow, repeated, lanes in self._vectors(b, output_columns, across.out):
                    tile.add(VectorPlace(plane, (channel, od, oh, ow), lanes), kd, repeated)
            with b.loop(*rows) as h:
                for w, _, lanes in self._vectors(b, columns, extents[2]):
                    tile.store(VectorPlace(plane, (channel, d, h, w), lanes))

    def _vectors(
        self, b: KernelBuilder, pixels: tuple[Int, Int], total: int
    ) -> Iterator[tuple[Int, Int, Lanes]]:
        """Runs of whole vectors: the first pixel, how many repeat the last run's, and the lanes."""
        period = self.packing.period
        run = range(min(period, total) if isinstance(total, int) else period)
        with b.loop(*pixels, len(run)) as nominal:
            first = b.min(nominal, total - len(run))
            for number in self.packing.vectors(run):
                yield first, nominal - first, self.packing.lanes_of(number, run)

    @classmethod
    def fitted(cls, problem: Problem) -> Scatter | Refusal:
        if not problem.has_workspace:
            return "It routes the gradients of max and min only."
        if any(a.adaptive or a.extent + a.before + a.stride > _FARTHEST for a in problem.axes):
            return f"It needs evenly spaced windows that reach at most {_FARTHEST} inputs."
        (_, height, width), size = problem.extents, problem.stage.real.size
        packings = LanePacking.of(problem, size, width).and_narrower()
        outputs = problem.axes[2].out if is_long(problem.axes[2]) else math.inf
        packing = next(each for each in packings if each.period <= outputs)
        copies = ceil_div(_CHAINS, packing.group)
        pixels = min(max(_TILE_PIXELS, 2 * problem.axes[2].extent), _TILE_PIXELS**2)
        columns = _nearly_equal(width, pixels, packing.period)
        row_bytes = copies * columns.last * packing.group * size
        rows = _nearly_equal(height, max(_TILE_BYTES // row_bytes, 1), 1)
        if any(map(is_long, problem.axes)):
            rows, columns = (replace(each, size=RunTime(each.size)) for each in (rows, columns))
        return cls(problem, packing, rows, columns, copies)

    @property
    def busy_cycles(self) -> float:
        problem = self.problem
        added = problem.outputs * most_taps(problem.axes[0]) * problem.channels
        vectors = math.prod(problem.extents) * problem.channels / self.packing.lanes
        return _CYCLES_AN_ADDITION * added + _CYCLES_A_TILE_VECTOR * vectors

    @property
    def grid(self) -> list[int]:
        return [self.problem.extents[0], self.rows.count, self.columns.count]

    @property
    def copy_elements(self) -> int:
        """The size of one copy: the tile, then room for a vector to run over."""
        size, packing = self.problem.stage.real.size, self.packing
        elements = self.rows.last * self.columns.last * packing.group + packing.lanes
        return spread(elements * size) // size

    @property
    def scratch_bytes(self) -> int:
        """A vector each of gradients, their slots and spare slots, then the copies."""
        elements = self.copies * self.copy_elements + 3 * self.packing.lanes
        return elements * self.problem.stage.real.size


def _nearly_equal(total: int, most: int, multiple: int) -> Split:
    """A split into nearly equal blocks, since each clears as much scratch as the longest."""
    size = total // ceil_div(total, most) // multiple * multiple
    return Split(total, max(size, multiple), long_last=True)


def _outputs(b: KernelBuilder, axis: Axis, inputs: tuple[Int, Int]) -> tuple[Int, Int]:
    """The range of outputs whose windows reach over a range of inputs."""
    first, last = (b.min(x, axis.size - 1) for x in (inputs[0], inputs[1] - 1))
    return windows_over(b, axis, first)[0], windows_over(b, axis, last)[1]


class _Tile:
    """The sums in scratch, for the inputs from row `top` and column `left` on. They start at 0."""

    def __init__(self, plan: Scatter, b: KernelBuilder, top: Int, left: Int) -> None:
        self.b, self.plan, self.packing, self.top, self.left = b, plan, plan.packing, top, left
        self.real, lanes = storage(plan.problem.stage.real), self.packing.lanes
        self.sums = b.scratch.at(2 * lanes, self.real)  # the spare slots first
        b.zero_bytes(self.sums, (lanes + plan.copies * plan.copy_elements) * self.real.size)
        self.rows, self.columns = self._spread(plan.rows.last), self._spread(plan.columns.last)
        # Worked out here, since nothing would move it out of the loops.
        vectors = self.packing.vectors(range(self.packing.period))
        self.origins = [self._origins(self.packing.lanes_of(number)) for number in vectors]

    def _spread(self, number: Int) -> Value:
        return self.b.value(self.b.value(number, I64).to(U32), self.packing.shape)

    def _each(self, numbers: Iterable[int]) -> Value:
        return self.b.constant(U32.like(self.packing.shape), list(numbers))

    def _origins(self, lanes: Lanes) -> Value:
        """Each lane's slot for the tile's first pixel."""
        plan, pairs = self.plan, list(filter(None, lanes))
        copy = self._each(pixel % plan.copies for pixel, _ in pairs)
        first = self._each(len(lanes) + channel for _, channel in pairs)
        return copy * self._spread(plan.copy_elements) + first

    def add(self, outputs: VectorPlace, kd: Int, repeated: Int) -> None:
        """Add gradients to their winners. Lanes go through memory, which beats extracting them."""
        b, real, lanes = self.b, self.real, self.packing.lanes
        winners = self._slots(outputs, kd, repeated)
        gradients, slots = (b.scratch.at(n * lanes, real) for n in (0, 1))
        b.store(gradients, outputs.load_float(outputs.plane.dst, real))
        b.store(slots, winners)
        for i in (i for i, lane in enumerate(outputs.lanes) if lane):
            total = self.sums.at(b.reload(slots.at(i, I32), I32).to(I64), real)
            b.store(total, b.load(total, real) + b.reload(gradients.at(i, real), real))

    def _slots(self, outputs: VectorPlace, kd: Int, repeated: Int) -> Value:
        """Each lane's element of scratch. This slab is tap `kd` of the windows."""
        b, (_, height, across) = self.b, self.plan.problem.axes
        assert outputs.plane.workspace
        narrow, each = self._spread, self._each
        lanes = [lane or (0, 0) for lane in outputs.lanes]
        pixel, (_, _, oh, ow) = each([lane[0] for lane in lanes]), outputs.at
        offset = outputs.load(outputs.plane.workspace).to(U32)
        window_row = offset // across.kernel
        kh, kw = window_row - narrow(kd * height.kernel), offset - window_row * across.kernel
        y = kh * height.dilation + narrow(height.start(oh) - self.top)
        x = kw * across.dilation + pixel * across.stride + narrow(across.start(ow) - self.left)
        counts = (kh < height.kernel) & (y < self.rows) & (x < self.columns)
        counts &= pixel >= narrow(repeated)
        number = (lanes[0][0] * self.packing.group + lanes[0][1]) // len(lanes)
        slot = (y * self.columns + x) * self.packing.group + self.origins[number]
        return b.select(counts, slot, each(range(len(lanes))))

    def store(self, inputs: VectorPlace) -> None:
        b, plan, real, (_, _, h, w) = self.b, self.plan, self.real, inputs.at
        pixel, channel = next(filter(None, inputs.lanes))
        at = ((h - self.top) * plan.columns.last + (w - self.left)) * self.packing.group
        lane = pixel * self.packing.group + channel
        start = self.sums.at(at, real).at(self.packing.lanes + lane, real)
        kind = real.like(self.packing.shape)
        first, *others = (
            b.load(start.at(copy * plan.copy_elements, real), kind) for copy in range(plan.copies)
        )
        inputs.store_float(inputs.plane.src, sum(others, first))
