"""Direct convolution with vectors along the row and broadcast weights, which transposes nothing.

Planar layers with few inputs or few outputs have too little arithmetic to repay a transposition.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pooldnn.codegen.builder import Var
from pooldnn.codegen.caches import CACHE_LINE
from pooldnn.codegen.loops import blocks, unrolled
from pooldnn.codegen.strips import Strip
from pooldnn.codegen.values import Int, Value
from pooldnn.convolution.image import Image, Outputs
from pooldnn.convolution.plan import ConvolutionPlan
from pooldnn.convolution.problem import Problem
from pooldnn.convolution.staging import Channels, Patch
from pooldnn.convolution.windows import Taps, Windows, each_tap
from pooldnn.core.dtypes import Array
from pooldnn.core.lazy import cached_property
from pooldnn.core.window import ceil_div, round_up
from pooldnn.kernel.plan import KernelBuilder, Refusal
from pooldnn.kernel.split import Split
from pooldnn.kernel.tile import most_rows, step_cycles
from pooldnn.kernel.view import CHANNELS, WIDTH, Place

_PATCH_BYTES = 24 << 10  # every panel reads it again, from the first-level cache
_LARGEST_PATCH_BYTES = 256 << 10
_FEWEST_COLUMNS = 64  # shorter runs of src are slow to fetch
_MOST_COLUMNS = 512
_MOST_VECTORS = 8
_UNROLL = 4
_PREFETCH_BYTES = 128
_MOST_TAPS_UNROLLED = 11
_MOST_PHASED_TAPS = 64  # a deconvolution's row of taps is always unrolled
_MOST_SINGLE_ACCESSES = 1024
_CYCLES_OVER_DIRECT, _CYCLES_A_STORE, _WAIT_A_BYTE = 1.03, 1.5, 1 / 110  # fitted to timings

_Uses = Sequence[tuple[int, Int]]  # the phases and taps that meet one input
_Tile = dict[tuple[int, int], list[Var]]  # the sums of each channel and phase


class _Factors(NamedTuple):
    """What one row of outputs multiplies."""

    inputs: Value
    weights: Value
    taps: Sequence[Taps]  # in depth and height


@dataclass(frozen=True)
class Planar(ConvolutionPlan):
    """An item is `rows` by `columns` positions of one plane, for all the channels of a group.

    A tile is `vectors` along a row, for a panel of `channels` outputs. In a deconvolution it also
    holds some `phases` of the row, which share its loads as the channels do.
    """

    name = "planar"

    vectors: int
    channels: int
    phases: Split

    @classmethod
    def variants(cls, problem: Problem) -> list[Planar] | Refusal:
        phases, plans = problem.windows(2).phases, []
        if problem.src.is_channels_last or problem.dst.is_channels_last:
            return "It needs src and dst planar."
        if problem.is_integer or not (problem.dst.dtype.is_float and problem.finishes_in_registers):
            return "It needs floats, and a short output stage."
        if problem.transposed and max(phases, problem.kernel[2]) > _MOST_PHASED_TAPS:
            return f"It unrolls at most {_MOST_PHASED_TAPS} taps or phases of a row."
        for vectors in range(1, _MOST_VECTORS + 1):
            if most := most_rows(problem.isa, problem.real, vectors):
                together = Split.evenly(phases, most)
                channels = Split.evenly(problem.outputs, most // together.size).size
                plan = cls(problem, vectors, channels, together)
                if plan.scratch_bytes <= _LARGEST_PATCH_BYTES and plan._compiles_quickly:
                    plans.append(plan)
        return plans or "Its patch would not fit the cache, or its code would be too long."

    @property
    def _compiles_quickly(self) -> bool:
        """Each output of a phase has its own store, and its own load of each operand."""
        outputs, tensors = self._width * self.channels * self.phases.total, self.problem.views[1:-1]
        return self.phases.total == 1 or outputs * len(tensors) <= _MOST_SINGLE_ACCESSES

    @property
    def _width(self) -> int:
        """The positions of a tile."""
        return self.vectors * self.problem.lanes

    @property
    def _panels(self) -> Split:
        return Split(self.problem.outputs, self.channels)

    def _input_bytes(self, rows: int) -> int:
        """For one column of so many rows of positions."""
        problem, across = self.problem, self.problem.axes[2]
        lines = problem.windows(0).band.total * problem.windows(1, rows).band.total
        runs = 1 if problem.transposed else min(across.stride, across.extent)
        return lines * runs * problem.inputs * problem.real.size

    @cached_property
    def _columns(self) -> Split:
        fewest = round_up(_FEWEST_COLUMNS, self._width)
        most = min(max(_PATCH_BYTES // self._input_bytes(1), fewest), _MOST_COLUMNS)
        return Split.evenly(self.problem.windows(2).positions, most, self._width)

    @cached_property
    def _rows(self) -> Split:
        """Enough that the rows which two items both read are at most half of the patch."""
        each = self._input_bytes(2) - self._input_bytes(1)
        overlap = ceil_div(self._input_bytes(1), each) - 1
        most = max(_PATCH_BYTES // each // self._columns.size - overlap, 2 * overlap, 1)
        return Split.evenly(self.problem.windows(1).positions, most)

    @cached_property
    def _windows(self) -> tuple[Windows, ...]:
        return self.problem.plane_windows(
            self._rows.size, round_up(self._columns.size, self.problem.lanes)
        )

    @cached_property
    def _patch(self) -> Patch:
        problem, (deep, down, right) = self.problem, self._windows
        row = right.band if problem.transposed else problem.dealt_row(self._columns.size)
        return Patch((deep.band, down.band, row), 1, problem.real, problem.inputs)

    @cached_property
    def _reads_in_place(self) -> bool:
        is_pointwise = all(along.is_pointwise for along in self._windows)
        is_dense = self._patch.bands[2].step == 1
        is_ready = self.problem.is_readable(WIDTH)
        # Planes that collide are evicted before a second panel could read them.
        is_kept = self._panels.count == 1 or not self.problem.collides(CHANNELS)
        return is_pointwise and is_dense and is_ready and is_kept

    @cached_property
    def _strides(self) -> tuple[int, ...]:
        """Between the inputs' channels, and between the elements of each band."""
        if self._reads_in_place:
            return self.problem.src.strides[CHANNELS], *self.problem.src_steps(self._windows)
        return self._patch.plane_bytes // self.problem.real.size, *self._patch.strides

    @cached_property
    def _phase_groups(self) -> list[range]:
        phases = range(self.phases.total)
        return [phases[first : first + self.phases.size] for first in phases[:: self.phases.size]]

    def _uses_by_column(self, phases: range) -> dict[int, list[tuple[int, Int]]]:
        """A deconvolution's taps along the row, by the element of the band that they meet."""
        along, uses = self._windows[2], dict[int, list[tuple[int, Int]]]()
        for tap in range(along.axis.kernel):
            position, phase = divmod(tap * along.axis.dilation - along.axis.before, along.phases)
            if phase in phases:
                uses.setdefault(-position - along.origin(0), []).append((phase, tap))
        return uses

    def _row_cycles(self, vectors: int) -> float:
        """An estimate for one row of taps."""
        if not self.problem.transposed:
            return self.problem.kernel[2] * step_cycles(self.channels, vectors)
        steps = (
            uses for each in self._phase_groups for uses in self._uses_by_column(each).values()
        )
        return sum(step_cycles(self.channels * len(uses), vectors) for uses in steps)

    @property
    def cycles(self) -> float:
        problem, (deep, down, right), isa = self.problem, self._windows, self.problem.isa
        row = sum(
            tiles * self._row_cycles(ceil_div(columns, problem.lanes))
            for columns, tiles in Split(right.positions, self._width).lengths
        )
        if self._patch.nbytes > 2 * _PATCH_BYTES:  # each panel waits for the second-level cache
            row += ceil_div(right.positions, problem.lanes) * isa.vector_bytes * _WAIT_A_BYTE
        finishing = 2 / problem.kernel[2]  # a tile's stores cost about two taps
        rows = problem.kernel[0] * problem.kernel[1] * problem.inputs + finishing
        products = row * rows * self._panels.count * deep.positions * down.positions
        # The outputs of a phase lie apart, and are stored one by one.
        stores = math.prod(problem.dst_sizes) * problem.outputs * (right.phases > 1)
        step = self._patch.bands[2].step
        copies = math.prod(self.grid) * self.scratch_bytes / isa.vector_bytes * (1 + step)
        return (_CYCLES_OVER_DIRECT * products + _CYCLES_A_STORE * stores) * problem.groups + copies

    @property
    def grid(self) -> tuple[int, ...]:
        return (
            self.problem.groups,
            self._windows[0].positions,
            self._rows.count,
            self._columns.count,
        )

    @property
    def scratch_bytes(self) -> int:
        return 0 if self._reads_in_place else self._patch.nbytes

    def pack(self, filters: Array) -> list[Array]:
        """(groups, panels, inputs and taps, channels)."""
        groups, outputs = filters.shape[:2]
        missing = (0, 0), (0, self.channels - self._panels.last), (0, 0)
        padded = np.pad(filters.reshape(groups, outputs, -1), missing)
        return [padded.reshape(groups, self._panels.count, self.channels, -1).swapaxes(2, 3)]

    def emit(self, b: KernelBuilder) -> None:
        problem, real, panels = self.problem, self.problem.real, self._panels
        deep, down, right = self._windows
        panel_size = self.channels * problem.inputs * math.prod(problem.kernel)
        with self.work_items(b) as item:
            image, (group, plane, band, strip) = Image(b, problem, item), item.coordinates
            top = band * self._rows.size
            origin = deep.origin(plane), down.origin(top), right.origin(strip * self._columns.size)
            if self._reads_in_place:
                inputs = image.src.at(group * problem.inputs, *origin)
            else:
                inputs = b.scratch
                self._patch.gather(image, inputs, origin, Channels(group * problem.inputs, 1, 1))
            with b.loop(0, panels.count) as panel, b.loop(0, self._rows.length(b, band)) as row:
                weights = image.filters.at((group * panels.count + panel) * panel_size, real)
                c, channels = group * problem.outputs + panel * panels.size, panels.length(b, panel)
                x = inputs.at(row * (down.advance * self._strides[2]), real)
                for d, depth_taps in deep.each_output(b, plane):
                    for h, row_taps in down.each_output(b, top + row):
                        factors = _Factors(x, weights, (depth_taps, row_taps))
                        self._row(image, factors, (c, d, h), strip, channels)

    def _row(self, image: Image, factors: _Factors, row: Place, strip: Int, channels: Int) -> None:
        """One row of an item's outputs, for one panel."""
        b, stride, real = image.b, self.phases.total, self.problem.real
        outputs = Split(self.problem.dst_sizes[2], self._columns.size * stride)
        widths = [size for size, _ in outputs.lengths]
        for w, width in blocks(b, outputs.length(b, strip), self._width * stride, widths):
            place = *row, strip * outputs.size + w
            for phases in self._phase_groups:
                shifted = factors._replace(inputs=factors.inputs.at(w // stride, real))
                tile = self._multiply(b, shifted, phases, ceil_div(width, stride))
                self._finish(image, tile, place, channels, width)

    def _row_steps(self, b: KernelBuilder, phases: range) -> Iterator[tuple[Int, _Uses]]:
        """Emit the body for each place in a row of the patch that the first position reads."""
        across = self.problem.axes[2]
        if self.problem.transposed:
            yield from self._uses_by_column(phases).items()
            return
        for tap in unrolled(b, across.kernel, _MOST_TAPS_UNROLLED):
            yield self._patch.dealt(tap * across.dilation), [(0, tap)]

    def _multiply(
        self, b: KernelBuilder, factors: _Factors, phases: range, positions: int
    ) -> _Tile:
        inputs, weights, taps = factors
        problem, real, (plane, *strides, _) = self.problem, self.problem.real, self._strides
        kind, starts = real.vector(problem.lanes), range(0, positions, problem.lanes)
        readable = positions if self._reads_in_place else len(starts) * problem.lanes
        channels, kernel = range(self.channels), math.prod(problem.kernel)
        tile = {(c, phase): [b.var(0, kind) for _ in starts] for c in channels for phase in phases}

        def step(x: Value, w: Value, uses: _Uses) -> None:
            vectors = [
                Strip(b, kind, readable - start).load(x.at(start, real), real) for start in starts
            ]
            if self._reads_in_place and problem.collides(CHANNELS):  # the CPU's prefetcher gives up
                for at in range(0, positions * real.size, CACHE_LINE):
                    b.prefetch(x.at(at + _PREFETCH_BYTES))
            for phase, tap in uses:
                for c in channels:
                    weight = b.value(b.load(w.at(tap * self.channels + c, real), real), kind)
                    for total, vector in zip(tile[c, phase], vectors, strict=True):
                        total.value = b.fma(vector, weight, total.value)

        together = max(1, _UNROLL // problem.kernel[2])
        for first, count in blocks(b, problem.inputs, together, [problem.inputs]):
            tap_strides = problem.kernel[1] * problem.kernel[2], problem.kernel[2]
            with each_tap(b, taps, strides, tap_strides) as (element, tap):
                x = inputs.at(first * plane + element, real)
                w = weights.at((first * kernel + tap) * self.channels, real)
                for i in range(count):
                    for column, uses in self._row_steps(b, phases):
                        own = w.at(i * kernel * self.channels, real)
                        step(x.at(i * plane, real).at(column, real), own, uses)
        return tile

    def _finish(self, image: Image, tile: _Tile, place: Place, channels: Int, width: int) -> None:
        lanes, stride = self.problem.lanes, self.phases.total
        for (channel, phase), sums in tile.items():
            whole, rest = divmod(len(range(phase, width, stride)), lanes)
            with image.b.when(channel < self._panels.last or channels > channel):
                for vectors, length in (range(whole), lanes), ([whole], rest):
                    if vectors and length:
                        columns = {i * lanes * stride + phase: sums[i].value for i in vectors}
                        outputs = Outputs(place, WIDTH, length, stride)
                        image.store({(channel, 0, 0, w): x for w, x in columns.items()}, outputs)
