"""Large windows that overlap, at a cost that barely grows with the window.

Down the columns, a block of output rows is suffixes of the rows above one pivot and prefixes of
those below it (van Herk), and so is a block of slabs in depth. Along the row, each pass makes
windows four times as wide as the last. Nothing is ever subtracted, so a NaN or a huge value stays
in its own windows.

`blocking` sizes the blocks, and `block` emits one.
"""

from __future__ import annotations

from pooldnn.kernel.plan import KernelBuilder
from pooldnn.pooling.reduction import reduction_for, store_state
from pooldnn.pooling.wide.block import Block
from pooldnn.pooling.wide.blocking import Blocking


class Wide(Blocking):
    name = "wide"

    def emit(self, b: KernelBuilder) -> None:
        reduction = reduction_for(self.problem)
        identity = reduction.identity(b, self.packing.shape)
        with b.loop(0, self.line_bytes, self.packing.lanes * reduction.element_bytes) as at:
            store_state(b, b.scratch.at(at), identity, self.part_bytes)
        with self.planes(b) as (plane, item), self.each_channel_group(b) as channel:
            corner = [number * size for number, size in zip(item, self.shape, strict=True)]
            pixels = self.columns.length(b, item[2]) if self.columns.long_last else self.pixels
            for _ in reduction.attempts(b, self.packing.shape):
                Block(self, plane, reduction, (channel, *corner), pixels).emit()
