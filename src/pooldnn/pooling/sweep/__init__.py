"""Small and middling windows: down the columns first, then along the row.

A 3×3 maximum, in a tile of two output rows. Both need rows 1 and 2, which are combined once:

    row 0   1 5 2 0              down the columns    along the row
    row 1   4 0 3 1    rows 0-2      4 5 3 6             5 6
    row 2   2 1 0 6    rows 1-3      4 2 7 6             7 7
    row 3   0 2 7 1

`sizing` shapes the tiles, and `tiling` makes a plan of them. `tile` keeps the reduced columns in
registers, and `staged` in scratch.
"""

from __future__ import annotations

from pooldnn.codegen.loops import covering
from pooldnn.kernel.plan import KernelBuilder
from pooldnn.pooling.reduction import reduction_for
from pooldnn.pooling.sweep.staged import LoopedStagedTile, StagedTile
from pooldnn.pooling.sweep.tile import LoopedTile, UnrolledTile
from pooldnn.pooling.sweep.tiling import TiledPlan


class Sweep(TiledPlan):
    name = "sweep"

    def emit(self, b: KernelBuilder) -> None:
        reduction = reduction_for(self.problem)
        tile, looped = (StagedTile, LoopedStagedTile) if self.stage else (UnrolledTile, LoopedTile)
        if self.zeros:
            b.zero_bytes(b.scratch.at(self.stage_bytes), self.scratch_bytes - self.stage_bytes)
        with self.streamed_planes(b) as (plane, item):
            od, number, band = self.depth_first(item)
            segment = self.row.segment_at(b, number)
            with covering(b, *self.bands.bounds(b, band), self.height, self.bands.total) as oh:
                for is_redo in reduction.attempts(b, self.packing.shape):
                    if self.rows.are_unrolled and not is_redo:
                        tile(self, plane, reduction, od, oh).emit(segment)
                    else:
                        with b.loop(0, self.height) as i:
                            looped(self, plane, reduction, od, oh + i).emit(segment)
