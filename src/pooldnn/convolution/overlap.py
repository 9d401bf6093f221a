"""Deconvolution as it is defined: a matrix product, and an overlap-add of its rows.

Vectors hold a row's taps together with the outputs, so a few outputs still fill them, and only real
inputs are multiplied, however far a dilation spreads them. The taps 1 10 100, at a stride of 2:

    input 1     1  10  100
    input 2              2  20  200
    input 3                       3  30  300
    outputs     1  10  102  20  203  30  300
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pooldnn.codegen.loops import blocks, steps_below, steps_within
from pooldnn.codegen.strips import Strip
from pooldnn.codegen.values import I64, U64, Int, Value
from pooldnn.convolution.direct import MOST_ROWS
from pooldnn.convolution.image import Image
from pooldnn.convolution.plan import ConvolutionPlan
from pooldnn.convolution.problem import Problem
from pooldnn.convolution.staging import Channels, StagedSums, staging_cycles
from pooldnn.convolution.windows import consecutive
from pooldnn.core.dtypes import Array
from pooldnn.core.memory import ALIGNMENT
from pooldnn.core.symbols import least
from pooldnn.core.window import ceil_div, round_up
from pooldnn.kernel.plan import KernelBuilder, Refusal
from pooldnn.kernel.registers import most_rows
from pooldnn.kernel.split import Split
from pooldnn.kernel.tile import MatrixTile, Sums

_SUMS_BYTES = 128 << 10
_MOST_POSITIONS = 192  # inputs whose first taps land in one item
_MOST_VECTORS = 4
_UNROLL = 2
# Fitted to timings. An addition stalls where it partly overlaps the one before.
_CYCLES_OVER_DIRECT, _CYCLES_AN_ADDITION, _CYCLES_A_STALL, _CYCLES_A_ROW = 1.05, 1.2, 8, 2.5
_CYCLES_A_VISIT = 6  # of one group to one pixel of dst


class _Pass(NamedTuple):
    """One panel, over the inputs from which it reaches an item."""

    weights: Value
    length: Int  # the panel's real lanes
    first: Sequence[Int]  # the first input's place in src
    rows: Int
    columns: Int
    sums: Value  # where the first input's products belong


@dataclass(frozen=True)
class OverlapAdd(ConvolutionPlan):
    """An item is a block of outputs at one depth, for one group. It reads src in place."""

    name = "overlap_add"

    tile: MatrixTile
    run_taps: int  # of a row, whose outputs are adjacent: all of them, or one if it is dilated
    rows: Split
    columns: Split

    @classmethod
    def variants(cls, problem: Problem) -> list[OverlapAdd] | Refusal:
        if not problem.transposed or problem.is_integer:
            return "It takes only deconvolutions of floats."
        _, down, right = problem.axes
        run_taps = right.kernel if right.dilation == 1 else 1
        problem = problem.narrowed(run_taps * problem.outputs)
        needed = ceil_div(run_taps * problem.outputs, problem.lanes)
        most = _MOST_VECTORS if problem.isa.registers > 16 else _MOST_VECTORS // 2
        vectors = Split.evenly(needed, most).size
        height = min(MOST_ROWS, most_rows(problem.isa, problem.real, vectors))
        tile = MatrixTile(problem.real, problem.lanes, 1, vectors, height, 1, problem.shape())
        pixels = _SUMS_BYTES // (problem.outputs * problem.real.size)
        columns = Split.evenly(right.size, min(pixels, _MOST_POSITIONS * right.stride))
        positions = ceil_div(least(columns.size, right.out * right.stride), right.stride)
        most = least(pixels // columns.size, ceil_div(_MOST_POSITIONS, positions) * down.stride)
        splits = Split.evenly(down.size, most).at_any_size(), columns.at_any_size()
        return [cls(problem.at_any_size(), tile, run_taps, *splits)]

    def emit(self, b: KernelBuilder) -> None:
        problem, sums = self.problem, b.scratch.at(self._spare_bytes)
        with self.work_items(b) as item:
            image, (group, d, band, strip) = Image(b, problem, item), item.coordinates
            corner = d, band * self.rows.size, strip * self.columns.size
            outputs = Channels(group * problem.outputs, problem.outputs, problem.outputs)
            is_reached: Value | bool = True
            # A dilation may step over whole items, whose zeros need no transposing.
            if problem.axes[1].dilation > 1 and not problem.dst.is_channels_last:
                is_reached = self._is_reached(image, group, corner)
                with b.when(~is_reached):
                    self._staged.scatter_zeros(image, corner, outputs)
            with b.when(is_reached):
                self._sum(image, sums, group, corner)
                self._staged.scatter(image, sums, corner, outputs)

    def _sum(self, image: Image, sums: Value, group: Int, corner: Sequence[Int]) -> None:
        b = image.b
        self._staged.clear(b, sums)
        for one_pass in self._each_pass(image, group, corner):
            count = one_pass.rows * one_pass.columns
            with b.loop(0, count, self.tile.rows) as first:
                positions = consecutive(b, first, self.tile.rows, count, one_pass.columns)
                products = self._multiply(image, one_pass, positions)
                self._add(b, products, one_pass, positions, count - first)

    def _is_reached(self, image: Image, group: Int, corner: Sequence[Int]) -> Value:
        passes = image.b.var(0)
        for _ in self._each_pass(image, group, corner):
            passes.value += 1
        return passes.value.ne(0)

    @property
    def cycles(self) -> float:
        problem, tile, (deep, down, right) = self.problem, self.tile, self.problem.axes
        passes = deep.out * deep.kernel * down.kernel * self._runs * self._panels.count
        # The items that a pass meets, and its inputs in each.
        bands, strips = (
            min(axis.out, split.count, ceil_div(axis.out * axis.stride, split.size) + 1)
            for axis, split in ((down, self.rows), (right, self.columns))
        )
        inputs = ceil_div(down.out, bands) * ceil_div(right.out + strips - 1, strips)
        overlaps = right.stride * problem.outputs < min(tile.width, self._panels.total)
        stalls = overlaps and right.stride * problem.outputs % tile.lanes != 0
        adding = tile.vectors * _CYCLES_AN_ADDITION + stalls * _CYCLES_A_STALL + _CYCLES_A_ROW
        one = tile.cycles(tile.rows, problem.inputs) * _CYCLES_OVER_DIRECT + tile.rows * adding
        tiles = passes * bands * strips * ceil_div(inputs, tile.rows)
        moving = math.prod(problem.dst_sizes) * problem.outputs / problem.lanes
        if problem.dst.is_channels_last and problem.groups > 1:  # each group visits every pixel
            moving += math.prod(problem.dst_sizes) * _CYCLES_A_VISIT
        return (tiles * one + moving) * problem.groups + staging_cycles(problem)

    @property
    def grid(self) -> tuple[int, ...]:
        return self.problem.groups, self.problem.axes[0].size, self.rows.count, self.columns.count

    @property
    def scratch_bytes(self) -> int:
        return self._spare_bytes + self._staged.nbytes

    @property
    def packing(self) -> Hashable:
        return self.tile.width, self.run_taps

    def pack(self, filters: Array) -> list[Array]:
        """The filters as (groups, runs, panels, inputs, width). A run is taps by outputs."""
        groups, _, inputs = filters.shape[:3]
        runs = filters.transpose(0, 2, 3, 4, 5, 1).reshape(groups, inputs, -1, self._panels.total)
        padded = np.pad(runs, [(0, 0)] * 3 + [(0, self.tile.width - self._panels.last)])
        return [np.moveaxis(padded.reshape(*runs.shape[:3], -1, self.tile.width), 1, 3)]

    @property
    def _runs(self) -> int:
        """How many runs one row of taps has."""
        return self.problem.kernel[2] // self.run_taps

    @property
    def _panels(self) -> Split:
        """The lanes of one run, cut into panels."""
        return Split(self.run_taps * self.problem.outputs, self.tile.width)

    @property
    def _staged(self) -> StagedSums:
        """An item's sums, with margins, since a panel may hang over either end of a row."""
        outputs = self.problem.outputs
        margin = ceil_div(self.tile.width, outputs) + 1
        return StagedSums(self.rows.size, self.columns.size, outputs, self.problem.real, margin)

    @property
    def _spare_bytes(self) -> int:
        """The room before the sums: the first row's margin, where a tile's spare rows go too."""
        return round_up(self._staged.margin * self._staged.pitch * self.tile.sum.size, ALIGNMENT)

    def _each_pass(self, image: Image, group: Int, corner: Sequence[Int]) -> Iterator[_Pass]:
        b, problem, panels, (d, top, left) = image.b, self.problem, self._panels, corner
        (deep, down, right), real, outputs = problem.axes, problem.real, problem.outputs
        with b.loop(0, deep.kernel) as kd:
            spread = b.value(d + deep.before - kd * deep.dilation, I64)
            slab, is_near = spread // deep.stride, spread.view(U64) < deep.out * deep.stride
            with b.when(is_near & (spread % deep.stride).eq(0)), b.loop(0, down.kernel) as kh:
                y = kh * down.dilation - down.before - top
                h, bottom = steps_within(b, y, down.stride, down.out, self.rows.size)
                line = ((group * deep.kernel + kd) * down.kernel + kh) * self._runs
                with b.when(h < bottom), b.loop(0, self._runs) as run:
                    with b.loop(0, panels.count) as panel:
                        x = run * right.dilation - right.before - left
                        lane, length = panel * panels.size, panels.length(b, panel)
                        near, far = x + lane // outputs, x + (lane + length - 1) // outputs
                        w = steps_below(b, far, right.stride, right.out, 0)
                        stop = steps_below(b, near, right.stride, right.out, self.columns.size)
                        number = (line + run) * panels.count + panel
                        weights = image.filters.at(number * (problem.inputs * panels.size), real)
                        place = y + h * down.stride, x + w * right.stride, lane
                        sums = self._staged.at(b.scratch.at(self._spare_bytes), *place)
                        first = group * problem.inputs, slab, h, w
                        yield _Pass(weights, length, first, bottom - h, stop - w, sums)

    def _multiply(
        self, image: Image, one_pass: _Pass, positions: Sequence[tuple[Int, Int]]
    ) -> Sums:
        b, tile, real, inputs = image.b, self.tile, self.problem.real, self.problem.inputs
        kind, (sums,) = real.vector(tile.lanes), tile.zeros(b, len(positions), tile.width)
        pixels = [image.src.shifted(*one_pass.first).shifted(0, 0, *at) for at in positions]
        for first, count in blocks(b, inputs, _UNROLL, [inputs]):
            for i in range(count):
                step = one_pass.weights.at(first * tile.width, real).at(i * tile.width, real)
                weights = [b.load(step.at(c, real), kind) for c in range(0, tile.width, tile.lanes)]
                for row, pixel in zip(sums.rows, pixels, strict=True):
                    stored = b.load(pixel.at(first + i, 0, 0, 0), pixel.view.element)
                    x = b.value(image.as_input(stored, real), kind)
                    for total, vector in zip(row, weights, strict=True):
                        total.value = b.fma(x, vector, total.value)
        return sums

    def _add(
        self,
        b: KernelBuilder,
        products: Sums,
        one_pass: _Pass,
        positions: Sequence[tuple[Int, Int]],
        count: Int,
    ) -> None:
        """Add the first `count` rows to the sums, without the unused lanes, which may be NaN."""
        (_, down, right), real, lanes = self.problem.axes, self.problem.real, self.tile.lanes
        kind = real.vector(lanes)
        for index, (row, (h, w)) in enumerate(zip(products.rows, positions, strict=True)):
            to = self._staged.at(one_pass.sums, h * down.stride, w * right.stride)
            to = b.select(b.compare("lt", index, count), to, b.scratch)
            for c, total in zip(range(0, self.tile.width, lanes), row, strict=True):
                used = lanes if c + lanes <= self._panels.last else one_pass.length - c
                x = Strip(b, kind, used).over(total.value, b.constant(kind, 0))
                b.store(to.at(c, real), b.reload(to.at(c, real), kind) + x)
