"""Small and middling windows: down the columns first, then along the row.

`tiling` sizes the tiles, and `tile` or `staged` emits one.
"""

from __future__ import annotations

from pooldnn.codegen.loops import covering
from pooldnn.kernel.plan import KernelBuilder
from pooldnn.pooling.reduction import reduction_for
from pooldnn.pooling.sweep.staged import LoopedStagedTile, StagedTile
from pooldnn.pooling.sweep.tile import LoopedTile, UnrolledTile
from pooldnn.pooling.sweep.tiling import Tiling


class Sweep(Tiling):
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
                    if self.rows and not is_redo:
                        tile(self, plane, reduction, od, oh).emit(segment)
                    else:
                        with b.loop(0, self.height) as i:
                            looped(self, plane, reduction, od, oh + i).emit(segment)
