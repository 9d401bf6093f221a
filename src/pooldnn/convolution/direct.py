"""Direct convolution: a patch of inputs stays in the cache while panels of weights pass over it.

A 3×3 layer from 16 channels to 64, with items of 3×6 positions and tiles of 5 by 32 channels:

    A A A A A B     copy the item's patch of 5×8×16 inputs, with its padding
    B B B B C C     for each of 2 panels, of 32 channels:
    C C C D D D         for each tile A to D, whose sums are in registers:
                            for each of 9 taps and 16 inputs:
                                5×32 sums += 5 broadcast inputs × 32 weights
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from pooldnn.codegen.values import Int, Value
from pooldnn.convolution.image import Image, Outputs
from pooldnn.convolution.panels import FEWEST_RUN_TIME_CHANNELS, Panel, Panels
from pooldnn.convolution.plan import ConvolutionPlan
from pooldnn.convolution.problem import Problem
from pooldnn.convolution.staging import (
    Channels,
    Patch,
    StagedSums,
    pitch_for,
    scatters_once,
    staging_cycles,
)
from pooldnn.convolution.tables import Part
from pooldnn.convolution.windows import Taps, Windows, consecutive, each_tap
from pooldnn.core.dtypes import Array
from pooldnn.core.window import ceil_div
from pooldnn.kernel.plan import KernelBuilder, Refusal
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.split import Split
from pooldnn.kernel.tile import MatrixTile, Stream, Sums, WeightsShape
from pooldnn.kernel.view import CHANNELS, WIDTH, Place

# A patch and two slices of weights share the second-level cache.
_PATCH_BYTES, _SLICE_BYTES = 192 << 10, 128 << 10
MOST_ROWS = 8  # each row of a tile keeps its address in a register
_FEW_INPUTS = 32
_MOST_OUTPUTS = 256  # pixels of an item
_FEWEST_POSITIONS = 48  # fewer do not repay fetching the weights

_Position = tuple[Int, Int]  # a row and a column within an item


class _Slice(NamedTuple):
    """A share of a panel's input channels, whose weights fit the cache."""

    number: Int
    inputs: Value
    weights: Value
    ahead: Stream  # fetches the next one's weights


class _Pass(NamedTuple):
    """One slice of one panel, over the positions of one phase of an item."""

    panel: Panel
    piece: _Slice
    taps: Sequence[Taps]
    corner: Sequence[Int]  # the item's first position
    origin: Place  # and its first output
    phase: _Position


@dataclass(frozen=True)
class Direct(ConvolutionPlan):
    """An item is a block of positions at one depth, for some output channels.

    Tiles take its positions in order, across the ends of rows, so any size fills them.
    """

    name = "direct"
    takes_scalable_vectors = True

    panels: Panels
    windows: tuple[Windows, ...]  # of one item
    patch: Patch | None  # or else tiles read src in place
    slices: int  # a deep panel is cut across its inputs, and its sums wait in scratch between
    joined_taps: int  # of a row, that read one run of adjacent inputs; it helps few channels
    skips_padding: bool

    @classmethod
    def variants(cls, problem: Problem) -> list[Self] | Refusal:
        return [cls.in_plain_tiles(problem)]

    @classmethod
    def in_plain_tiles(cls, problem: Problem) -> Self:
        shape = WeightsShape(problem.outputs, math.prod(problem.kernel), problem.inputs)
        tile = MatrixTile.best(problem.isa, problem.factor, shape, MOST_ROWS)
        return cls.around(problem, tile, reads_pixels=False)

    @classmethod
    def around(cls, problem: Problem, tile: MatrixTile, *, reads_pixels: bool) -> Self:
        """The plan for a tile. With `reads_pixels`, it takes single pixels, only from a patch."""
        inputs, row = problem.inputs, problem.axes[2]
        groups = Panels.of(problem, tile).groups.size
        windows = _item_windows(problem, tile, groups * inputs * tile.input.size)
        pitch = pitch_for(groups * inputs, tile.input)
        are_adjacent = pitch == inputs and not problem.transposed and row.dilation == 1
        joins = are_adjacent and inputs < _FEW_INPUTS and row.kernel >= row.stride
        joined, slices = row.kernel if joins and not reads_pixels else 1, _slices(problem, tile)
        if joined > 1:
            windows = *windows[:2], replace(windows[2], is_sparse=False)
        in_place = all(along.is_pointwise for along in windows) and problem.is_readable(CHANNELS)
        in_place &= inputs % tile.depth == 0  # or the last step would read past src
        in_place &= not reads_pixels
        problem = _at_any_channels(problem.at_any_size(), tile, may_vary_inputs=joined == 1)
        windows = tuple(map(Windows.at_any_size, windows, problem.axes))
        number = type(problem.inputs)  # a `RunTime`, or not
        bands = tuple(along.band.at_any_length() for along in windows)
        patch = None if in_place else Patch(bands, number(pitch), tile.input)
        skips = inputs >= _FEW_INPUTS and not in_place and problem.border == "constant"
        return cls(problem, Panels.of(problem, tile), windows, patch, number(slices), joined, skips)

    def emit(self, b: KernelBuilder) -> None:
        panels, (deep, down, right) = self.panels, self.windows
        with self.work_items(b) as item:
            image = Image(b, self.problem, item)
            depth, band, strip, groups, some_panels = item.coordinates
            corner = depth, band * down.count, strip * right.count
            inputs = self._inputs(image, corner, panels.item_inputs(b, groups), item.is_fresh)
            outputs = panels.item_outputs(b, groups, some_panels)
            top, left = corner[1] * down.phases, corner[2] * right.phases
            for d, depth_taps in deep.each_output(b, depth):
                origin = outputs.first, d, top, left
                for panel in panels.each(b, groups, some_panels):
                    for piece in self._each_slice(image, panel, inputs):
                        for i, rows, row_taps in down.each_phase(b, corner[1]):
                            for j, columns, column_taps in right.each_phase(b, corner[2]):
                                taps = depth_taps, row_taps, column_taps
                                one_pass = _Pass(panel, piece, taps, corner, origin, (i, j))
                                self._pass(image, one_pass, (rows, columns))
                if not _finishes_in_registers(self.problem):
                    self._staged.scatter(image, self._sums(b), origin[1:], outputs)

    def _pass(self, image: Image, one_pass: _Pass, extents: _Position) -> None:
        b, (_, down, right), (i, j) = image.b, self.windows, one_pass.phase
        panel, part, origin = one_pass.panel, one_pass.piece.number, one_pass.origin
        for first, positions in self._each_tile(b, *extents):
            pixels = [(h * down.phases + i, w * right.phases + j) for h, w in positions]
            self._prefetch(image, panel, origin, pixels)
            for sums in self.panels.tile.zeros(b, len(pixels), self.panels.outputs_of(b, panel)):
                self._resume(b, part, first, sums)
                self._multiply(b, sums, one_pass, positions)
                with b.when(self._suspend(b, part, first, sums)):
                    self._finish(image, sums, panel, origin, pixels)

    @property
    def cycles(self) -> float:
        problem, (deep, down, right) = self.problem, self.windows
        steps: float = math.prod(problem.kernel) // self.joined_taps * self._run_steps * self.slices
        if self.skips_padding:
            steps *= deep.real_share * down.real_share
        phases = deep.phases * down.phases * right.phases
        slab = sum(
            items * across * self.panels.cycles(rows * columns, steps / phases)
            for rows, items in Split(down.positions, down.count).lengths
            for columns, across in Split(right.positions, right.count).lengths
        )
        return slab * phases * problem.groups * deep.positions + staging_cycles(problem)

    @property
    def grid(self) -> tuple[int, ...]:
        blocks = (ceil_div(along.positions, along.count) for along in self.windows)
        return *blocks, *self.panels.grid

    @property
    def scratch_bytes(self) -> int:
        staged = 0 if _finishes_in_registers(self.problem) else self._staged.nbytes
        return self._patch_bytes + self._waiting_bytes + staged

    @property
    def writes_once(self) -> bool:
        return _finishes_in_registers(self.problem) or scatters_once(self.problem)

    @property
    def packing(self) -> Hashable:
        return self.panels, self.slices, self.joined_taps

    def in_runs(self, filters: Array) -> Array:
        """The filters as (groups, outputs, 1, runs, inputs), where the runs are (slices, taps)."""
        channels, inputs = filters.shape[:2], self.problem.inputs // self.slices
        by_slice = filters.reshape(*channels, self.slices, inputs, -1).swapaxes(3, 4)
        return by_slice.reshape(*channels, 1, -1, self.joined_taps * inputs)

    def pack(self, filters: Array) -> list[Part]:
        runs, padding = self.in_runs(filters), self.problem.padding
        if self.problem.factor.size > 1:
            return [self.panels.pack(runs)]
        if padding:  # a step that begins each run holds what the inputs' zero point adds to it
            excess = np.ascontiguousarray(runs.sum(-1, np.int32, keepdims=True) * -padding)
            runs = np.concatenate([excess.view(np.int8), runs], -1)
        return [self.panels.pack(runs.astype(np.int8))]

    # Scratch holds the patch, the sums that wait for the next slice, and the finished sums.

    @property
    def _patch_bytes(self) -> int:
        return self.patch.nbytes if self.patch else 0

    @property
    def _waiting_bytes(self) -> int:
        tile, (_, down, right) = self.panels.tile, self.windows
        return (down.count * right.count + tile.rows) * tile.row_bytes if self._is_sliced else 0

    @property
    def _staged(self) -> StagedSums:
        (_, down, right), element = self.windows, self.panels.tile.sum
        pitch = self.panels.sums_pitch(self.problem.isa.vector_bytes // element.size)
        return StagedSums(down.count * down.phases, right.count * right.phases, pitch, element)

    def _sums(self, b: KernelBuilder) -> Value:
        return b.scratch.at(self._patch_bytes + self._waiting_bytes)

    @property
    def _is_sliced(self) -> bool:
        return type(self.slices) is not int or self.slices > 1

    @property
    def _run_steps(self) -> int:
        return self.panels.tile.steps(self.joined_taps * self.problem.inputs // self.slices)

    @property
    def _run_bytes(self) -> int:
        return (self._run_steps + bool(self.problem.padding)) * self.panels.tile.step_bytes

    # The steps of `emit`

    def _inputs(
        self, image: Image, corner: Sequence[Int], channels: Channels, is_fresh: Value
    ) -> Value:
        origin = [along.origin(at) for along, at in zip(self.windows, corner, strict=True)]
        if not self.patch:
            return image.src.at(channels.first, *origin)
        with image.b.when(is_fresh):
            self.gather(image, self.patch, origin, channels)
        return image.b.scratch

    def gather(self, image: Image, patch: Patch, origin: Sequence[Int], channels: Channels) -> None:
        patch.gather(image, image.b.scratch, origin, channels)

    def _each_slice(self, image: Image, panel: Panel, inputs: Value) -> Iterator[_Slice]:
        b, tile, (_, down, right) = image.b, self.panels.tile, self.windows
        runs = math.prod(self.problem.kernel) // self.joined_taps
        nbytes = runs * self._run_bytes
        with b.loop(0, self.slices) as part:
            x = inputs.at(panel.first_input + part * (self._run_steps * tile.depth), tile.input)
            weights = image.filters.at((panel.number * self.slices + part) * nbytes)
            ahead = tile.following(b, weights.at(nbytes), down.count * right.count)
            yield _Slice(part, x, weights, ahead)

    def _each_tile(
        self, b: KernelBuilder, rows: Int, columns: Int
    ) -> Iterator[tuple[Int, list[_Position]]]:
        """Emit the body for each tile's positions. The last tile's spare rows repeat the last."""
        count, (_, down, right) = rows * columns, self.windows
        for first, height in self.panels.tile.each(b, count):
            is_line = 1 in (down.count, right.count)
            places = consecutive(b, first, height, count, None if is_line else columns)
            yield first, [(w, h) for h, w in places] if right.count == 1 else places

    def _prefetch(
        self, image: Image, panel: Panel, origin: Place, pixels: Sequence[_Position]
    ) -> None:
        if _finishes_in_registers(self.problem):
            place = origin[CHANNELS] + panel.first_output, *origin[1:]
            image.prefetch(place, pixels, self.panels.tile.width)

    def _waiting(self, b: KernelBuilder, first: Int) -> Value:
        return b.scratch.at(self._patch_bytes + first * self.panels.tile.row_bytes)

    def _resume(self, b: KernelBuilder, part: Int, first: Int, sums: Sums) -> None:
        if self._is_sliced:
            with b.when(part > 0):
                for total, address in self.panels.tile.spilled(sums, self._waiting(b, first)):
                    total.value = sums.strip.load(address, self.panels.tile.sum)

    def _suspend(self, b: KernelBuilder, part: Int, first: Int, sums: Sums) -> Value | bool:
        """Put the sums aside if slices remain, and tell whether none does."""
        if not self._is_sliced:
            return True
        with b.when(part < self.slices - 1):
            for total, address in self.panels.tile.spilled(sums, self._waiting(b, first)):
                sums.strip.store(address, total.value)
        return part >= self.slices - 1

    def _multiply(
        self, b: KernelBuilder, sums: Sums, one_pass: _Pass, positions: Sequence[_Position]
    ) -> None:
        tile, (_, down, right), joined = self.panels.tile, self.windows, self.joined_taps
        strides = self.patch.strides if self.patch else self.problem.src_steps(self.windows)
        _, kernel_rows, kernel_columns = self.problem.kernel
        run_strides = kernel_rows * kernel_columns // joined, kernel_columns // joined, 1
        row, column = down.advance * strides[1], right.advance * strides[2]
        starts = [one_pass.piece.inputs.at(h * row + w * column, tile.input) for h, w in positions]
        taps = self._needed_taps(b, one_pass, positions[0], positions[-1])
        streams = [one_pass.piece.ahead]
        if not self.patch:  # the inputs of the tile after the next
            later = starts[0].at(2 * len(starts) * column, tile.input)
            pace = len(starts) * tile.depth * tile.input.size
            streams.append(Stream(b.var(later), pace, pace))
        weights = one_pass.piece.weights
        if self.problem.padding:
            excess = [b.var(0, total.value.type) for total in sums.rows[0]]
            with each_tap(b, taps, strides, run_strides) as (_, run):
                first_step = weights.at(run * self._run_bytes)
                for total, address in tile.spilled(sums._replace(rows=[excess]), first_step):
                    total.value += b.load(address, total.value.type)
            for own in sums.rows:
                for total, shared in zip(own, excess, strict=True):
                    total.value += shared.value
            weights = weights.at(tile.step_bytes)
        with each_tap(b, taps, strides, run_strides) as (element, run):
            panel = weights.at(run * self._run_bytes)
            rows = [start.at(element, tile.input) for start in starts]
            tile.accumulate(sums, rows, panel, self._run_steps, *streams)

    def _needed_taps(
        self, b: KernelBuilder, one_pass: _Pass, first: _Position, last: _Position
    ) -> list[Taps]:
        taps, (depth, top, left) = list(one_pass.taps), one_pass.corner
        if self.joined_taps > 1:
            taps[2] = taps[2].within(0, 1)
        if not self.skips_padding:
            return taps
        in_one_row = b.compare("eq", first[0], last[0])
        columns = (
            b.select(in_one_row, first[1], 0),
            b.select(in_one_row, last[1], self.windows[2].count - 1),
        )
        ends = (depth, depth), (top + first[0], top + last[0]), [left + at for at in columns]
        return [
            along.real_taps(b, own, *span) if along.axis.kernel > along.phases else own
            for along, own, span in zip(self.windows, taps, ends, strict=True)
        ]

    def _finish(
        self, image: Image, sums: Sums, panel: Panel, origin: Place, pixels: Sequence[_Position]
    ) -> None:
        b, tile = image.b, self.panels.tile
        if not _finishes_in_registers(self.problem):
            rows = [self._staged.at(self._sums(b), h, w, panel.first_output) for h, w in pixels]
            tile.store(sums, rows)
            return
        place = origin[CHANNELS] + panel.first_output + sums.first, *origin[1:]
        for vector, length in self.panels.real_vectors(sums, panel):
            totals = zip(pixels, (tile.total(b, row[vector]) for row in sums.rows), strict=True)
            outputs = Outputs(place, CHANNELS, length)
            image.store({(vector * tile.lanes, 0, *pixel): x for pixel, x in totals}, outputs)


def _finishes_in_registers(problem: Problem) -> bool:
    """Whether sums go from their registers to dst, with no stop in scratch."""
    return problem.finishes_in_registers and problem.dst.is_channels_last


def _item_windows(problem: Problem, tile: MatrixTile, pixel_bytes: int) -> tuple[Windows, ...]:
    down, right = problem.windows(1), problem.windows(2)
    reach = math.prod(problem.windows(axis, 8).band.total / 8 for axis in (1, 2))
    fitting = _PATCH_BYTES // (problem.windows(0).band.total * reach * pixel_bytes)
    most = max(int(min(fitting, _MOST_OUTPUTS // down.phases // right.phases)), _FEWEST_POSITIONS)
    columns = Split.evenly(right.positions, most * 5 // 4, tile.rows).size
    rows = Split.evenly(down.positions, ceil_div(most, columns)).size
    return problem.plane_windows(rows, columns)


def _slices(problem: Problem, tile: MatrixTile) -> int:
    """As few even slices as fit the cache, if the inputs divide so."""
    panel_bytes = math.prod(problem.kernel) * tile.steps(problem.inputs) * tile.step_bytes
    fewest = 1 if problem.transposed else ceil_div(panel_bytes, _SLICE_BYTES)
    counts = range(fewest, min(2 * fewest, problem.inputs // _FEW_INPUTS) + 1)
    return next((n for n in counts if problem.inputs % (n * tile.unroll * tile.depth) == 0), 1)


def _at_any_channels(problem: Problem, tile: MatrixTile, *, may_vary_inputs: bool) -> Problem:
    """The problem with run-time channels, if they fill steps and panels: layers share kernels."""
    views = list(problem.views)
    inputs, outputs = problem.inputs, problem.outputs
    if problem.groups > 1 or not (problem.src.is_channels_last and _finishes_in_registers(problem)):
        return problem
    if may_vary_inputs and inputs >= FEWEST_RUN_TIME_CHANNELS:
        inputs = inputs if inputs % (tile.unroll * tile.depth) else RunTime(inputs)
    for index, view in enumerate(views[:-1]):
        if view.is_channels_last and (index or type(inputs) is RunTime):
            views[index] = view.with_run_time_strides([WIDTH])
    outputs = outputs if outputs % tile.width else RunTime(outputs)
    return replace(problem, inputs=inputs, outputs=outputs, views=tuple(views))
