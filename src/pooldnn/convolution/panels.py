"""How work items share the channels, and the order in which they read the weights."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pooldnn.codegen.builder import Builder
from pooldnn.codegen.values import Int
from pooldnn.convolution.problem import Problem
from pooldnn.convolution.staging import Channels
from pooldnn.core.dtypes import Array
from pooldnn.core.window import ceil_div, round_up
from pooldnn.kernel.block_tile import BlockTile
from pooldnn.kernel.split import Split
from pooldnn.kernel.tile import MatrixTile, Sums

FEWEST_RUN_TIME_CHANNELS = 16
_ITEM_CHANNELS = 64


class Panel(NamedTuple):
    number: Int  # within the packed weights
    first_input: Int  # within the item
    first_output: Int
    in_group: Int  # its number there


@dataclass(frozen=True)
class Panels:
    """A panel is the weights of one tile's outputs.

    A work item has some panels of one group, or all the panels of some groups.
    """

    tile: MatrixTile
    inputs: int  # channels of one group
    outputs: int
    groups: Split
    panels: Split  # of one group

    @classmethod
    def of(cls, problem: Problem, tile: MatrixTile) -> Panels:
        inputs, outputs = problem.inputs, problem.outputs
        groups = Split.evenly(problem.groups, _ITEM_CHANNELS // max(outputs, inputs))
        count = type(outputs)(ceil_div(outputs, tile.width))  # a `RunTime` if the outputs are
        return cls(tile, inputs, outputs, groups, Split.evenly(count, _ITEM_CHANNELS // tile.width))

    @property
    def block_tile(self) -> BlockTile:
        """The tile of a strategy that scales floats to integers."""
        assert isinstance(self.tile, BlockTile)
        return self.tile

    @property
    def grid(self) -> tuple[int, int]:
        return self.groups.count, self.panels.count

    @property
    def per_item(self) -> int:
        """The panels of one work item that packed weights have room for."""
        return self.groups.size * self.panels.size

    def cycles(self, rows: int, steps: float) -> float:
        """An estimate for so many rows of every panel of a group."""
        return self.tile.cycles(rows, steps) * self.panels.total

    def sums_pitch(self, lanes: int) -> int:
        """The elements of a pixel's sums. A last panel spills into the next group's."""
        channels = (self.groups.size - 1) * self.outputs + self.panels.size * self.tile.width
        return round_up(channels, lanes)

    def _of_groups(self, b: Builder, block: Int, each: int) -> Channels:
        first, number = block * self.groups.size, self.groups.length(b, block)
        fewest = self.groups.last * each if isinstance(each, int) else FEWEST_RUN_TIME_CHANNELS
        return Channels(first * each, number * each, fewest)

    def item_inputs(self, b: Builder, groups: Int) -> Channels:
        return self._of_groups(b, groups, self.inputs)

    def item_outputs(self, b: Builder, groups: Int, panels: Int) -> Channels:
        whole = self._of_groups(b, groups, self.outputs)
        if self.panels.count == 1:
            return whole
        part = Split(self.outputs, self.panels.size * self.tile.width)
        return Channels(whole.first + panels * part.size, part.length(b, panels), part.last)

    def pack(self, filters: Array) -> Array:
        """From (groups, outputs, matrices, runs, inputs) to the order in which items read them:

        (item's groups, item's panels, matrices, group, panel, runs, steps, width, inputs a step).
        """
        tile, groups, panels = self.tile, self.groups, self.panels
        *_, matrices, runs, inputs = filters.shape
        blocks = groups.count, groups.size, panels.count, panels.size, tile.width
        steps = tile.steps(inputs), tile.depth
        shape = blocks[0] * blocks[1], np.prod(blocks[2:]), matrices, runs, steps[0] * steps[1]
        padded = filters
        if shape != filters.shape:
            padded = np.zeros_like(filters, shape=shape)
            padded[tuple(map(slice, filters.shape))] = filters
        return padded.reshape(*blocks, matrices, runs, *steps).transpose(0, 2, 5, 1, 3, 6, 7, 4, 8)

    def each(
        self, b: Builder, groups: Int, panels: Int, matrix: Int = 0, matrices: int = 1
    ) -> Iterator[Panel]:
        """Emit the body for each panel of an item."""
        with b.loop(0, self.groups.length(b, groups)) as group:
            yield from self.of_group(b, groups, panels, group, matrix, matrices)

    def of_group(
        self, b: Builder, groups: Int, panels: Int, group: Int, matrix: Int, matrices: int
    ) -> Iterator[Panel]:
        """Emit the body for each panel of one of the item's groups."""
        first = ((groups * self.panels.count + panels) * matrices + matrix) * self.groups.size
        with b.loop(0, self.panels.length(b, panels)) as panel:
            output = group * self.outputs + panel * self.tile.width
            number = (first + group) * self.panels.size + panel
            yield Panel(number, group * self.inputs, output, panels * self.panels.size + panel)

    def outputs_of(self, b: Builder, panel: Panel) -> Int:
        """How many of a panel's outputs are real."""
        return Split(self.outputs, self.tile.width).length(b, panel.in_group)

    def real_vectors(self, sums: Sums, panel: Panel) -> Iterator[tuple[int, Int]]:
        """Emit the body for each vector of a row that holds outputs, and how many."""
        if sums.strip.shape.scalable:
            yield 0, sums.strip.length
            return
        for width in self._widths(sums.strip.b, panel):
            for vector, first in enumerate(range(0, width, self.tile.lanes)):
                yield vector, min(self.tile.lanes, width - first)

    def _widths(self, b: Builder, panel: Panel) -> Iterator[int]:
        """Emit the body for each number of real outputs that a panel can have."""
        split = Split(self.outputs, self.tile.width)
        if not isinstance(self.outputs, int):  # they then fill whole panels
            yield split.size
            return
        if len(split.lengths) == 1:
            yield split.last
            return
        is_last = b.compare("eq", panel.in_group, self.panels.total - 1)
        for condition, width in (~is_last, split.size), (is_last, split.last):
            with b.when(condition):
                yield width
