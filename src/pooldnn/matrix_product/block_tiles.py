"""The product in tiles, for weights in blocks: those that came so, or floats that are rounded.

One output's sum over two blocks of two weights. Each block is summed apart, and then scaled:

    inputs      1  2  |  3  4
    weights     5 -1  |  2  0     as integers, with the scales 0.5 and 0.25
    the sum     3 × 0.5  +  6 × 0.25  =  3

`IntegerTiles` rounds the inputs too, so each of their blocks brings a second scale.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from pooldnn.codegen.values import F32, I8, I16, I32, Int, Type, Value
from pooldnn.core.blocks import Blocks
from pooldnn.core.symbols import typical
from pooldnn.core.window import ceil_div, round_up
from pooldnn.kernel.block_panels import SCALE, ZERO_POINT, BlockPanel
from pooldnn.kernel.block_tile import FEWEST_INPUTS, INPUT_HEAD, LEAST_GAIN, BlockTile
from pooldnn.kernel.packing import pack
from pooldnn.kernel.plan import Item, KernelBuilder
from pooldnn.kernel.scaling import scale_columns, scale_row, scaling_cycles
from pooldnn.kernel.tile import MatrixTile
from pooldnn.kernel.view import Tensor
from pooldnn.matrix_product.blocking import Source, for_rows, most_tile_rows, tile_for
from pooldnn.matrix_product.problem import Problem
from pooldnn.matrix_product.tile_loops import Slice, TileLoops
from pooldnn.matrix_product.tiles import Tiles
from pooldnn.matrix_product.weights import PackedLayout

_FEW_ROWS = 4  # of a tile that widens each weight as it loads it
_MANY_ROWS = 256


@dataclass(frozen=True)
class BlockTiles(Tiles):
    """Weights in blocks, by floats. A tall band first widens each panel into scratch."""

    name = "block_tiles"

    panel: BlockPanel

    @classmethod
    def variants(cls, problem: Problem) -> Iterator[Self]:
        assert problem.blocks
        tile = _block_tile(problem, problem.blocks, F32)
        if problem.rows <= 2 * _FEW_ROWS:
            yield cls._packed(problem, replace(tile, rows=min(tile.rows, _FEW_ROWS)), tile.panel)
        else:
            yield replace(cls._packed(problem, tile.inner, tile.panel), widens_panels=True)

    @classmethod
    def _packed(cls, problem: Problem, tile: MatrixTile, panel: BlockPanel) -> Self:
        problem = replace(problem, depth=+problem.depth)
        tile = for_rows(tile, problem)
        return cls.cut(problem, tile, Source.packed, panel.blocks.size, panel=panel)

    def loops(self, b: KernelBuilder, work: Item) -> TileLoops:
        return _Loops(b, self, work)

    @property
    def layout(self) -> PackedLayout:
        return super().layout._replace(form=self.panel, step=self.panel.blocks.size)

    @property
    def copies_left(self) -> bool:
        return super().copies_left or self.problem.depth % self.tile.depth > 0

    def room_for(self, depth: int) -> int:
        return super().room_for(round_up(depth, self.panel.blocks.size))


@dataclass(frozen=True)
class IntegerTiles(BlockTiles):
    """Tiles of integers. The inputs are scaled as they are copied, and so are copied panels."""

    name, rounds_inputs = "integer_tiles", True

    tile: BlockTile

    @classmethod
    def variants(cls, problem: Problem) -> Iterator[Self]:
        inputs = max(+typical(problem.depth), FEWEST_INPUTS)
        blocks = problem.blocks or Blocks.of_words(inputs)
        in_bytes = problem.in_bytes and BlockTile.takes_bytes(problem.isa, blocks)
        tile = _block_tile(problem, blocks, I8 if in_bytes else I16)
        if problem.is_packed:
            yield cls._packed(problem, tile, tile.panel)
        else:
            yield cls.cut(problem, tile, Source.copied, blocks.size, panel=tile.panel)

    def loops(self, b: KernelBuilder, work: Item) -> TileLoops:
        return _IntegerLoops(b, self, work)

    @property
    def cycles(self) -> float:
        problem, tile = self.problem, self.tile
        scaling = scaling_cycles(tile, problem.depth, problem.isa.vector_bytes // F32.size)
        if not problem.is_packed:
            scaled = self.columns.count * problem.rows + self.rows.count * problem.columns
            return (super().cycles + scaled * scaling) * LEAST_GAIN
        # The number of rows has no say, since one packing must serve them all.
        tall = replace(problem, rows=_MANY_ROWS)
        floats = next((BlockTiles if problem.blocks else Tiles).variants(problem))
        ours = _cycles_a_row(_block_tile(tall, tile.panel.blocks, tile.inner.input), tall) + scaling
        return floats.cycles * ours / _cycles_a_row(tile_for(tall), tall) * LEAST_GAIN

    @property
    def copies_left(self) -> bool:
        return True

    @property
    def scratch_sizes(self) -> list[int]:
        """The parts, with a panel more: each is scaled into the place of the one before it."""
        *others, copies = super().scratch_sizes
        return [*others, copies + self.tile.width * self.slice_room * (not self.problem.is_packed)]


def _block_tile(problem: Problem, blocks: Blocks, factor: Type) -> BlockTile:
    columns = +typical(problem.columns)
    return BlockTile.of(problem.isa, blocks, factor, columns, most_tile_rows(problem))


def _cycles_a_row(tile: MatrixTile, problem: Problem) -> float:
    panels = ceil_div(problem.columns, tile.width)
    return panels * tile.cycles(tile.rows, tile.steps(problem.depth)) / tile.rows


class _Loops(TileLoops):
    plan: BlockTiles

    def copy_rows(self, src: Tensor, rows: Int, depth: Int) -> None:
        """Copy them, and fill a last block up with zeros, since what was there may be NaN."""
        super().copy_rows(src, rows, depth)
        with self.b.when((spare := round_up(depth, self.tile.depth) - depth) > 0):
            with self.b.loop(0, rows, never_empty=True) as row:
                self.b.zero_bytes(self.band.at(row, depth), spare * F32.size)

    def widen(self, packed: Value, piece: Slice) -> None:
        b, tile, panel = self.b, self.tile, self.plan.panel
        size, rows = panel.blocks.size, self.matrix(self.copies.address, tile.width)
        with b.loop(0, ceil_div(piece.depth, size), never_empty=True) as number:
            block = packed.at(number * panel.block_bytes)
            for lane, strip in tile.across(b, tile.width):
                columns = tile.columns_from(lane)
                scales, zeros = (
                    [panel.number(strip, block, which, column) for column in columns]
                    for which in (SCALE, ZERO_POINT)
                )
                with b.loop(0, size, panel.shared_steps, never_empty=True) as first:
                    stored, to = block.at(first * panel.step_bytes), number * size + first
                    for column, scale, zero in zip(columns, scales, zeros, strict=True):
                        loaded = strip.load(stored.at(column), panel.element)
                        for step in range(panel.shared_steps):
                            weights = (panel.integers(loaded, step, I32).to(F32) - zero) * scale
                            strip.store(rows.shifted(to, 0).at(step, column), weights)


class _IntegerLoops(TileLoops):
    plan: IntegerTiles
    tile: BlockTile

    def copy_rows(self, src: Tensor, rows: Int, depth: Int) -> None:
        problem = self.plan.problem
        if not problem.is_readable(problem.left, 1, problem.depth):
            super().copy_rows(src, rows, depth)
            src = self.band
        with self.b.loop(0, rows, never_empty=True) as row:
            scale_row(self.b, self.tile, src.at(row, 0), self.band.at(row, 0), depth)
            if problem.blocks:  # their last block is filled up with any integers
                self._clear_rest(self.band.at(row, 0), depth)

    def _clear_rest(self, row: Value, depth: Int) -> None:
        size, factor = self.tile.depth, self.tile.inner.input
        with self.b.when((rest := depth % size) > 0):
            first = row.at(depth - rest + INPUT_HEAD, F32).at(rest, factor)
            self.b.zero_bytes(first, (size - rest) * factor.size)

    def copy_panels(self, piece: Slice, first: Int, columns: Int) -> None:
        b, tile, room = self.b, self.tile, self.plan.slice_room
        floats = replace(self.copies, address=self.copies.address.at(tile.width * room, F32))
        pack(b, self.right.shifted(piece.first, first), piece.depth, columns, floats)
        with b.loop(0, columns, tile.width, never_empty=True) as column:
            src = self.matrix(floats.address.at(column * room, F32), tile.width)
            with b.when((spare := tile.depth - piece.depth) > 0):
                b.zero_bytes(src.at(piece.depth, 0), spare * (tile.width * F32.size))
            dst = self.copies.address.at(column * room, F32)
            for lane, strip in tile.across(b, b.min(columns - column, tile.width)):
                scale_columns(strip, tile.panel, src, dst, tile.depth, tile.columns_from(lane))
