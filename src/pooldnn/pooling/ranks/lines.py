"""A ring of src's rows in scratch: as keys, with their borders, and dealt out by the stride.

Each tap of a vector of neighbouring outputs is then one plain load.
"""

from __future__ import annotations

from dataclasses import dataclass

from pooldnn.codegen.caches import CACHE_LINE
from pooldnn.codegen.values import Int, Type, Value
from pooldnn.codegen.vectors import WIDEST_SPAN, ceil_power_of_two
from pooldnn.core.window import ceil_div, round_up
from pooldnn.kernel import borders
from pooldnn.kernel.plan import KernelBuilder
from pooldnn.kernel.view import Tensor
from pooldnn.pooling.ranks.problem import Ranks


@dataclass(frozen=True)
class Lines:
    """A line has a part for each phase of the stride. With holes, as many parts of flags follow."""

    problem: Ranks
    rows: int  # of outputs, in one step
    pixels: int  # of outputs, at most

    @property
    def lanes(self) -> int:
        return self.problem.isa.vector_bytes // self.problem.keys.dtype.size

    @property
    def slots(self) -> int:
        """The lines of the ring, for one tap along D."""
        return ceil_power_of_two(self.problem.axes[1].reach(self.rows))

    @property
    def phases(self) -> int:
        return min(self.problem.axes[2].stride, self.problem.axes[2].extent)

    @property
    def part_bytes(self) -> int:
        """An odd number of cache lines, so that rows spread over the cache's sets."""
        problem, across = self.problem, self.problem.axes[2]
        pixels = self.pixels + ceil_div(across.extent, across.stride)
        used = (pixels * problem.channels + self.lanes) * problem.keys.dtype.size
        return round_up(used, 2 * CACHE_LINE) + CACHE_LINE

    @property
    def line_bytes(self) -> int:
        return self.part_bytes * self.phases * (1 + self.problem.has_holes)

    @property
    def ring_bytes(self) -> int:
        return self.problem.axes[0].kernel * self.slots * self.line_bytes

    @property
    def nbytes(self) -> int:
        """After the ring lies a row that is not yet dealt out, and its flags."""
        stride = self.problem.axes[2].stride
        return self.ring_bytes + (2 * stride * self.part_bytes if stride > 1 else 0)

    def line(self, b: KernelBuilder, depth_tap: Int, row: Int) -> Value:
        return b.scratch.at(((row & self.slots - 1) + depth_tap * self.slots) * self.line_bytes)

    def load(self, b: KernelBuilder, line: Value, at: Int, tap: int, flags: bool = False) -> Value:
        """A tap of the outputs from element `at` on: its keys, or 1 for a value and 0 for a gap."""
        across, element = self.problem.axes[2], self.problem.keys.element
        pixel, phase = divmod(tap * across.dilation, across.stride)
        offset = (flags * self.phases + phase) * self.part_bytes
        offset += pixel * self.problem.channels * element.size
        element = Type("u", element.bits) if flags else element
        return b.load(line.at(at, element).at(offset), element.vector(self.lanes))

    def fill(
        self, b: KernelBuilder, line: Value, row: Tensor, is_held: Value, outputs: tuple[Int, Int]
    ) -> None:
        problem, across, element = self.problem, self.problem.axes[2], self.problem.keys.element
        left, width = across.start(outputs[0]), across.reach(outputs[1] - outputs[0])
        keys = line if across.stride == 1 else b.scratch.at(self.ring_bytes)
        flags = keys.at(across.stride * self.part_bytes)

        for run in borders.runs(b, problem.read_mode, left, width, across.size):
            is_inside = problem.holds(b, across, run.first + left) & is_held
            for at, stored in borders.loads(b, row, run, problem.channels):
                key, is_value = problem.keys.of(b, stored)
                if problem.has_holes:
                    is_value = is_value & is_inside
                    key = b.select(is_value, key, element.bounds[1])
                    b.store(flags.at(at, element), is_value.to(element))
                b.store(keys.at(at, element), key)
        if across.stride > 1:
            for index, whole in enumerate([keys, flags][: 1 + problem.has_holes]):
                parts = line.at(index * self.phases * self.part_bytes)
                self._deal(b, whole, parts, ceil_div(width, across.stride))

    def _deal(self, b: KernelBuilder, whole: Value, parts: Value, pixels: Int) -> None:
        stride, channels = self.problem.axes[2].stride, self.problem.channels
        element = self.problem.keys.element
        shuffles = channels == 1 and stride <= WIDEST_SPAN
        step = self.lanes if shuffles else 1
        with b.loop(0, self.phases) as phase, b.loop(0, pixels, step) as pixel:
            at = whole.at((pixel * stride + phase) * channels, element)
            # Whole powers of two: what is too much is overwritten, or lies in the part's slack.
            if shuffles:
                x = b.load(at, element.vector(step * ceil_power_of_two(stride)))
                x = b.shuffle(x, None, range(0, step * stride, stride))
            else:
                x = b.load(at, element.vector(ceil_power_of_two(channels)))
            b.store(parts.at(phase * self.part_bytes).at(pixel * channels, element), x)
