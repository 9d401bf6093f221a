"""A product in matrix tiles: a band of the left matrix stays cached while panels pass over it.

          a slice              a panel
        ┌───┬─────┬──┐      ┌────┬──┬────┐       ┌────┬──┬────┐
        │   │     │  │      │    │  │    │       │    │  │    │
 a band │   │▒▒▒▒▒│  │  ×   │    │▒▒│    │   =   │    │▓▓│    │ a tile
        │   │▒▒▒▒▒│  │      │    │  │    │       │    │▒▒│    │
        └───┴─────┴──┘      └────┴──┴────┘       └────┴──┴────┘

The panels were packed beforehand, or are copied a slice at a time. Where that copy would not repay
itself, they are read in place.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

from pooldnn.codegen.caches import CACHE_LINE
from pooldnn.core.dtypes import DType
from pooldnn.core.symbols import is_open, same, typical
from pooldnn.core.window import ceil_div, round_up
from pooldnn.kernel.block_tile import BlockTile
from pooldnn.kernel.packing import SPARE_ROWS, packing_cycles
from pooldnn.kernel.plan import Item, KernelBuilder
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.split import Split
from pooldnn.kernel.tile import FEWEST_TILES_PACED, MatrixTile
from pooldnn.matrix_product.blocking import Blocking, Source, sources_of, tile_for
from pooldnn.matrix_product.plan import MatMulPlan, even_split
from pooldnn.matrix_product.problem import Problem
from pooldnn.matrix_product.tile_loops import TileLoops
from pooldnn.matrix_product.weights import PackedLayout

_MOST_FUNCTIONS_IN_REGISTERS = 4
_FEW_TILES = 8  # up to so many, each widens bf16 for itself; f16 costs them nothing
_MOST_HELD_DEPTH = 1 << 15
_SLICE_STEPS = 4  # what it costs to start and to end a tile


@dataclass(frozen=True)
class Tiles(MatMulPlan):
    """Scratch holds the sums that wait, then the copy of a band, then the copies of panels."""

    name = "tiles"

    tile: MatrixTile
    source: Source
    band: int  # rows
    is_sliced: bool
    is_ragged: bool  # the last panel may be short
    has_odd_steps: bool  # a slice's may be no multiple of `UNROLL`
    widens_panels: bool  # into scratch, once for a band
    holds_rows: bool  # a copy of an item's rows is whole, and serves the next items too

    @classmethod
    def variants(cls, problem: Problem) -> Iterator[Self]:
        tile = tile_for(problem)
        for source in sources_of(problem):
            yield cls.cut(problem, tile, source, SPARE_ROWS)

    @classmethod
    def cut(cls, problem: Problem, tile: MatrixTile, source: Source, unit: int, **own: Any) -> Self:
        """The plan whose slices are multiples of `unit`. `own` are a subclass's fields."""
        most = Blocking.of(problem, source, tile)
        rows = even_split(problem.rows, most.rows, tile.rows)
        band = Split.evenly(rows.size, most.band, tile.rows).size
        depth, one_pass = even_split(problem.depth, most.depth, unit), tile.unroll * tile.depth
        is_even = problem.is_packed and not (problem.depth % one_pass or depth.size % one_pass)
        widens = problem.narrow == DType.bf16 and typical(problem.rows) > _FEW_TILES * tile.rows
        return cls(
            problem,
            rows,
            columns=even_split(problem.columns, most.columns, tile.width),
            depth=depth,
            tile=tile,
            source=source,
            band=band if type(problem.rows) is int else RunTime(band),
            is_sliced=is_open(problem.depth) or problem.depth > most.depth,
            is_ragged=is_open(problem.columns) or problem.columns % tile.width > 0,
            has_odd_steps=not is_even,
            widens_panels=widens and not own and problem.rows > FEWEST_TILES_PACED * tile.rows,
            holds_rows=problem.is_packed and problem.depth <= _MOST_HELD_DEPTH,
            **own,
        )

    def loops(self, b: KernelBuilder, work: Item) -> TileLoops:
        return TileLoops(b, self, work)

    def emit(self, b: KernelBuilder) -> None:
        with self.work_items(b) as work:
            item = self.loops(b, work)
            if self.copies_left and self.holds_rows:
                with b.when(work.is_fresh):
                    item.copy_rows(item.left, item.rows, self.depth.total)
            for piece in item.each_slice():
                if self.source == Source.copied:
                    item.copy_panels(piece, 0, item.columns)
                for band in item.each_band(piece):
                    for panel in item.each_panel(piece):
                        item.multiply(piece, band, panel)

    @property
    def cycles(self) -> float:
        problem, tile = self.problem, self.tile
        panels, lanes = ceil_div(problem.columns, tile.width), tile.lanes
        idle = 0 if isinstance(tile, BlockTile) else _SLICE_STEPS  # it counts them for each block
        steps = tile.steps(problem.depth) + idle * self.depth.count
        total = sum(n * tile.cycles(rows, steps) for rows, n in self.rows.lengths) * panels
        if self.source == Source.copied:
            copied = self.rows.count * problem.depth * panels * tile.width
            total += copied * packing_cycles(problem.right, lanes)
        if self.copies_left:
            copied = (1 if self.holds_rows else self.columns.count) * problem.depth * problem.rows
            total += copied * packing_cycles(problem.left, lanes)
        staged = 1 / panels * self.is_ragged if self.has_short_finish else 1
        return total + self.finishing_cycles * staged

    @property
    def layout(self) -> PackedLayout:
        """The layout of the packed weights that it reads."""
        tile, problem = self.tile, self.problem
        sizes = problem.columns, problem.depth, tile.width, tile.depth
        return PackedLayout(problem.stage.real, problem.narrow or problem.stage.real, *sizes)

    @property
    def copies_left(self) -> bool:
        return not self.problem.is_readable(self.problem.left, 1, self.problem.depth)

    @property
    def has_short_finish(self) -> bool:
        """Whether the output stage is worth unrolling over a tile, whose sums then go to dst."""
        problem = self.problem
        steps = (view.strides[1] for view in problem.views[1:-1])
        is_adjacent = all(same(step, 1) or same(step, 0) for step in steps)
        return is_adjacent and problem.stage.formula.function_count <= _MOST_FUNCTIONS_IN_REGISTERS

    def room_for(self, depth: int) -> int:
        return round_up(depth, SPARE_ROWS)

    @property
    def slice_room(self) -> int:
        return self.room_for(self.depth.size)

    @property
    def waiting_rows(self) -> int:
        return self.rows.size + self.tile.rows

    @property
    def band_pitch(self) -> int:
        return self.room_for(self.depth.total if self.holds_rows else self.depth.size) + SPARE_ROWS

    @property
    def scratch_sizes(self) -> list[int]:
        """The elements of each part of scratch."""
        width = self.tile.width
        columns = round_up(self.columns.size, width)
        waiting = round_up(self.waiting_rows * (columns if self.is_sliced else width), CACHE_LINE)
        band = round_up(self.band, SPARE_ROWS) * self.band_pitch if self.copies_left else 0
        copies = {Source.packed: width * self.widens_panels, Source.copied: columns}
        copied = copies.get(self.source, width)
        return [waiting + CACHE_LINE, band, copied * self.slice_room]

    @property
    def scratch_bytes(self) -> int:
        return sum(self.scratch_sizes) * self.problem.real.size
