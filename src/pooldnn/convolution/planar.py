"""Direct convolution with vectors along the row and broadcast weights, which transposes nothing.

Planar layers with few inputs or few outputs have too little arithmetic to repay a transposition.
A tile of 2 vectors of 4 lanes by 3 channels, for a row of 3 taps:

    tap    loads inputs    broadcasts          and adds to 6 sums
    0      0-3 and 4-7     w[0..2, tap 0]      each vector × each weight
    1      1-4 and 5-8     w[0..2, tap 1]      likewise
    2      2-5 and 6-9     w[0..2, tap 2]      likewise, and so on for each row and input channel
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pooldnn.codegen.builder import Var
from pooldnn.codegen.loops import blocks, unrolled
from pooldnn.codegen.strips import Strip
from pooldnn.codegen.values import Int, Value
from pooldnn.convolution.image import Image, Outputs, Shift
from pooldnn.convolution.plan import ConvolutionPlan
from pooldnn.convolution.problem import Problem
from pooldnn.convolution.staging import Channels, Patch
from pooldnn.convolution.windows import Taps, Windows, consecutive, each_tap
from pooldnn.core.dtypes import Array
from pooldnn.core.symbols import greatest, typical
from pooldnn.core.window import ceil_div, round_up
from pooldnn.kernel.plan import KernelBuilder, Refusal
from pooldnn.kernel.registers import most_rows, step_cycles
from pooldnn.kernel.split import Split
from pooldnn.kernel.view import CHANNELS, WIDTH, Place

_PATCH_BYTES = 24 << 10  # every panel reads it again, from the first-level cache
_LARGEST_PATCH_BYTES = 320 << 10
_FEWEST_COLUMNS = 64  # shorter runs of src are slow to fetch
_MOST_COLUMNS = 512
_MOST_VECTORS = 6  # each keeps its address in a register
_MOST_PHASES = 8
_UNROLL, _FEW_OUTPUTS = 4, 2  # more outputs make a step long enough as it is
_MOST_TAPS_UNROLLED = 11
_MOST_PHASED_TAPS = 32  # a deconvolution's row of taps is always unrolled
_CYCLES_OVER_DIRECT, _CYCLES_A_SHUFFLE, _WAIT_A_BYTE = 1.03, 0.7, 1 / 110  # fitted to timings
_FINISHING_TAPS = 2  # what a tile's stores cost

_Uses = Sequence[tuple[int, Int]]  # the phases and taps that meet one input
_Sums = dict[tuple[int, int], list[Var]]  # the vectors of each channel and phase
_Position = tuple[Int, Int]  # a row and a column within an item


class _Factors(NamedTuple):
    """What one phase of an item's rows multiplies."""

    inputs: Value
    weights: Value
    taps: Sequence[Taps]  # in depth and height


@dataclass(frozen=True)
class _Tile:
    """`vectors` of positions, for a panel of `channels` outputs.

    In a deconvolution it holds each phase of the row, and these share its loads as channels do.
    """

    vectors: int
    channels: int

    @classmethod
    def best(cls, problem: Problem) -> _Tile:
        """The quickest tile whatever the picture's size, so that packed weights fit any."""
        tiles = [
            cls(vectors, Split.evenly(problem.outputs, most).size)
            for vectors in range(1, _MOST_VECTORS + 1)
            if (most := most_rows(problem.isa, problem.real, vectors) // problem.windows(2).phases)
        ]
        return min(tiles, key=lambda tile: tile.row_cycles(problem) / tile.vectors)

    def row_cycles(self, problem: Problem) -> float:
        """An estimate for one row of taps, in every panel."""
        panels = ceil_div(problem.outputs, self.channels)
        if not problem.transposed:
            return panels * problem.kernel[2] * step_cycles(self.channels, self.vectors)
        steps = _uses_by_column(problem.windows(2)).values()
        return panels * sum(step_cycles(self.channels * len(uses), self.vectors) for uses in steps)


@dataclass(frozen=True)
class Planar(ConvolutionPlan):
    """An item is `rows` by `columns` positions of one plane, for all the channels of a group.

    Tiles take its vectors in order, across the ends of rows. A row's last vector backs up.
    """

    name = "planar"

    tile: _Tile
    rows: Split
    columns: Split
    length: int  # the positions of a vector
    missing: int  # the phases that a row's last position lacks
    reads_in_place: bool

    @classmethod
    def variants(cls, problem: Problem) -> list[Planar] | Refusal:
        right, lanes = problem.windows(2), problem.lanes
        if problem.src.is_channels_last or problem.dst.is_channels_last:
            return "It needs src and dst planar."
        if problem.is_integer or not (problem.dst.dtype.is_float and problem.finishes_in_registers):
            return "It needs floats, and a short output stage."
        is_long = right.phases > _MOST_PHASES or right.axis.kernel > _MOST_PHASED_TAPS
        if problem.transposed and is_long:
            return (
                f"It unrolls at most {_MOST_PHASES} phases and {_MOST_PHASED_TAPS} taps of a row."
            )
        tile, length = _Tile.best(problem), min(lanes, right.positions)
        rows, columns = (split.at_any_size() for split in _item_shape(problem, tile))
        is_pointwise = all(problem.windows(axis).is_pointwise for axis in range(3))
        is_dense = problem.transposed or right.axis.stride == 1
        in_place = is_pointwise and is_dense and problem.is_readable(WIDTH)
        # Planes that collide are evicted before a second panel could read them.
        in_place = in_place and (tile.channels == problem.outputs or not problem.collides(CHANNELS))
        missing = -right.outputs % right.phases
        plan = cls(problem.at_any_size(), tile, rows, columns, length, missing, in_place)
        if plan.scratch_bytes > _LARGEST_PATCH_BYTES:
            return "Its patch would not fit the cache."
        return [plan]

    def emit(self, b: KernelBuilder) -> None:
        problem, real, panels = self.problem, self.problem.real, self._panels
        deep, down, right = self._windows
        panel_size = panels.size * problem.inputs * math.prod(problem.kernel)
        with self.work_items(b) as item:
            image, (group, plane, band, strip) = Image(b, problem, item), item.coordinates
            top, left = band * self.rows.size, strip * self.columns.size
            origin = deep.origin(plane), down.origin(top), right.origin(left)
            inputs = self._inputs(image, group * problem.inputs, origin)
            with b.loop(0, panels.count) as panel:
                weights = image.filters.at((group * panels.count + panel) * panel_size, real)
                c, channels = group * problem.outputs + panel * panels.size, panels.length(b, panel)
                for d, depth_taps in deep.each_output(b, plane):
                    for phase, rows, row_taps in down.each_phase(b, top):
                        factors = _Factors(inputs, weights, (depth_taps, row_taps))
                        for positions in self._each_tile(b, rows, self.columns.length(b, strip)):
                            sums = self._multiply(b, factors, positions)
                            corner = c, d, top * down.phases + phase, left * right.phases
                            self._finish(image, sums, corner, channels, positions)

    @property
    def cycles(self) -> float:
        problem, (deep, _, right), isa = self.problem, self._windows, self.problem.isa
        tiles = sum(
            bands * strips * ceil_div(rows * ceil_div(columns, problem.lanes), self.tile.vectors)
            for rows, bands in self.rows.lengths
            for columns, strips in self.columns.lengths
        )
        row = self.tile.row_cycles(problem)
        if self._patch.nbytes > 2 * _PATCH_BYTES:  # each panel waits for the second-level cache
            row += self.tile.vectors * self._panels.count * isa.vector_bytes * _WAIT_A_BYTE
        finishing = _FINISHING_TAPS / problem.kernel[2]
        rows = problem.kernel[0] * problem.kernel[1] * problem.inputs + finishing
        products = row * rows * tiles * deep.positions
        vectors = math.prod(problem.dst_sizes) * problem.outputs / self.length
        shuffles = vectors * (right.phases - 1) * _CYCLES_A_SHUFFLE
        loads_and_stores = 1 + self._patch.bands[2].step  # for each vector of the patch
        copies = math.prod(self.grid) * self.scratch_bytes / isa.vector_bytes * loads_and_stores
        return (_CYCLES_OVER_DIRECT * products + shuffles) * problem.groups + copies

    @property
    def grid(self) -> tuple[int, ...]:
        return self.problem.groups, self._windows[0].positions, self.rows.count, self.columns.count

    @property
    def scratch_bytes(self) -> int:
        return 0 if self.reads_in_place else self._patch.nbytes

    @property
    def packing(self) -> Hashable:
        return self.tile.channels

    def pack(self, filters: Array) -> list[Array]:
        """The filters as (groups, panels, inputs and taps, channels)."""
        (groups, outputs), panels = filters.shape[:2], self._panels
        missing = (0, 0), (0, panels.size - panels.last), (0, 0)
        padded = np.pad(filters.reshape(groups, outputs, -1), missing)
        return [padded.reshape(groups, panels.count, panels.size, -1).swapaxes(2, 3)]

    @property
    def _panels(self) -> Split:
        return Split(self.problem.outputs, self.tile.channels)

    @property
    def _windows(self) -> tuple[Windows, ...]:
        deep, down, right = map(self.problem.windows, range(3))
        columns = round_up(self.columns.size, self.problem.lanes)
        down = replace(down, count=self.rows.size, is_sparse=down.axis.stride > down.axis.extent)
        return deep, down, replace(right, count=columns)

    @property
    def _patch(self) -> Patch:
        problem, (deep, down, right) = self.problem, self._windows
        row = right.band if problem.transposed else problem.dealt_row(self.columns.size)
        return Patch((deep.band, down.band, row), 1, problem.real, problem.inputs)

    @property
    def _strides(self) -> tuple[int, ...]:
        """The strides between the inputs' channels, and between the elements of each band."""
        if self.reads_in_place:
            return self.problem.src.strides[CHANNELS], *self.problem.src_steps(self._windows)
        return self._patch.plane_bytes // self.problem.real.size, *self._patch.strides

    # The steps of `emit`

    def _inputs(self, image: Image, channel: Int, origin: Sequence[Int]) -> Value:
        if self.reads_in_place:
            return image.src.at(channel, *origin)
        self._patch.gather(image, image.b.scratch, origin, Channels(channel, 1, 1))
        return image.b.scratch

    def _each_tile(self, b: KernelBuilder, rows: Int, columns: Int) -> Iterator[list[_Position]]:
        across = (columns + (self.length - 1)) // self.length
        with b.loop(0, rows * across, self.tile.vectors) as first:
            wrap = None if self.rows.total == 1 else across
            places = consecutive(b, first, self.tile.vectors, rows * across, wrap)
            yield [(h, b.min(w * self.length, columns - self.length)) for h, w in places]

    def _row_steps(self, b: KernelBuilder) -> Iterator[tuple[Int, _Uses]]:
        """Emit the body for each place in a row of the patch that the first position reads."""
        across = self.problem.axes[2]
        if self.problem.transposed:
            yield from _uses_by_column(self._windows[2]).items()
            return
        for tap in unrolled(b, across.kernel, _MOST_TAPS_UNROLLED):
            yield self._patch.dealt(tap * across.dilation), [(0, tap)]

    def _multiply(
        self, b: KernelBuilder, factors: _Factors, positions: Sequence[_Position]
    ) -> _Sums:
        (inputs, weights, taps), (_, down, right) = factors, self._windows
        problem, real, (plane, *strides, _) = self.problem, self.problem.real, self._strides
        kind, width = real.vector(problem.lanes), self.tile.channels
        strip = Strip(b, kind, self.length if self.reads_in_place else problem.lanes)
        starts = [inputs.at(h * (down.advance * strides[1]) + w, real) for h, w in positions]
        kernel, phases = math.prod(problem.kernel), range(right.phases)
        sums = {(c, j): [b.var(0, kind) for _ in starts] for c in range(width) for j in phases}

        def step(addresses: Sequence[Value], w: Value, uses: _Uses) -> None:
            vectors = [strip.load(address, real) for address in addresses]
            for phase, tap in uses:
                for c in range(width):
                    weight = b.value(b.load(w.at(tap * width + c, real), real), kind)
                    for total, vector in zip(sums[c, phase], vectors, strict=True):
                        total.value = b.fma(vector, weight, total.value)

        together = max(1, _UNROLL // problem.kernel[2]) if width <= _FEW_OUTPUTS else 1
        for first, count in blocks(b, problem.inputs, together, [problem.inputs]):
            tap_strides = problem.kernel[1] * problem.kernel[2], problem.kernel[2]
            with each_tap(b, taps, strides, tap_strides) as (element, tap):
                w = weights.at((first * kernel + tap) * width, real)
                for i in range(count):
                    lines = [start.at((first + i) * plane + element, real) for start in starts]
                    for column, uses in self._row_steps(b):
                        own = w.at(i * kernel * width, real)
                        step([line.at(column, real) for line in lines], own, uses)
        return sums

    def _finish(
        self, image: Image, sums: _Sums, corner: Place, channels: Int, positions: list[_Position]
    ) -> None:
        b, lanes, (_, down, right) = image.b, self.problem.lanes, self._windows
        stride, span = right.phases, self.length * right.phases
        pixels = [(h * down.phases, w * stride) for h, w in positions]
        for c in range(self.tile.channels):
            with b.when(c < self._panels.last or channels > c):
                for at in range(0, span, lanes):
                    order = [divmod(at + lane, stride) for lane in range(lanes)]
                    vectors: dict[Shift, Value] = {
                        (c, 0, h, w + at): b.pick([(sums[c, j][v].value, i) for i, j in order])
                        for v, (h, w) in enumerate(pixels)
                    }
                    whole, short = (min(lanes, span - at - less) for less in (0, self.missing))
                    if whole == short:
                        image.store(vectors, Outputs(corner, WIDTH, whole))
                        continue
                    for shift, x in vectors.items():
                        w = shift[WIDTH]
                        fits = b.compare("le", corner[WIDTH] + w + whole, right.outputs)
                        for condition, length in (fits, whole), (~fits, short):
                            if length > 0:
                                with b.when(condition):
                                    image.store({shift: x}, Outputs(corner, WIDTH, length))


def _uses_by_column(along: Windows) -> dict[int, list[tuple[int, Int]]]:
    """A deconvolution's taps along the row, by the element of the band that they meet."""
    uses: dict[int, list[tuple[int, Int]]] = {}
    for tap in range(along.axis.kernel):
        position, phase = divmod(tap * along.axis.dilation - along.axis.before, along.phases)
        uses.setdefault(-position - along.origin(0), []).append((phase, tap))
    return uses


def _item_shape(problem: Problem, tile: _Tile) -> tuple[Split, Split]:
    """An item's rows and columns. The rows that two items both read are at most half the patch."""
    across, width = problem.axes[2], tile.vectors * problem.lanes
    runs = 1 if problem.transposed else min(across.stride, across.extent)
    line_bytes = problem.windows(0).band.total * runs * problem.inputs * problem.real.size
    down = problem.windows(1)
    lines = down.band.total if problem.transposed else down.axis.extent
    each = 1 if problem.transposed else min(down.axis.stride, lines)  # more for each further row
    fewest = round_up(_FEWEST_COLUMNS, width)
    most = min(max(_PATCH_BYTES // (lines * line_bytes), fewest), _MOST_COLUMNS)
    positions = problem.windows(2).positions
    columns = Split.evenly(positions, most, width).with_last(min(positions, problem.lanes))
    overlap = ceil_div(lines, each) - 1
    most = _PATCH_BYTES // (each * line_bytes * columns.size) - overlap
    most = greatest(most, max(2 * overlap, 1))
    vectors = ceil_div(typical(columns.size), problem.lanes)
    whole_tiles = tile.vectors // math.gcd(tile.vectors, vectors)
    return Split.evenly(down.positions, round_up(most, whole_tiles), whole_tiles), columns
