"""Large windows that overlap, at a cost that barely grows with the window.

A 20×20 maximum goes in blocks of 20 output rows. Running windows down the columns make a line for
each of those from about two rows of src, and a ladder along that line gives its outputs. In depth,
the same runs over pooled slabs. `kernel.running` has a diagram of both steps.

`blocking` sizes the blocks, and `block` emits one.
"""

from __future__ import annotations

from pooldnn.kernel.plan import KernelBuilder
from pooldnn.kernel.reducer import Scratch
from pooldnn.kernel.running.down import EMPTY
from pooldnn.pooling.reduction import reduction_for
from pooldnn.pooling.wide.block import Block
from pooldnn.pooling.wide.blocking import Blocking


class Wide(Blocking):
    name = "wide"

    def emit(self, b: KernelBuilder) -> None:
        reduction = reduction_for(self.problem)
        scratch = Scratch(b, reduction, self.packing.shape, self.part_bytes)
        elements = self.line_bytes // reduction.element_bytes
        scratch.clear(b.scratch.at(EMPTY * self.line_bytes), 0, elements)
        with self.planes(b) as (plane, item), self.each_channel_group(b) as channel:
            corner = [number * size for number, size in zip(item, self.shape, strict=True)]
            pixels = self.columns.length(b, item[2]) if self.columns.long_last else self.pixels
            for _ in reduction.attempts(b, self.packing.shape):
                Block(self, plane, scratch, (channel, *corner), pixels).emit()
