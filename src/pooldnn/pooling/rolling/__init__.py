"""Windows at every step of one axis, at a cost that does not grow with the window.

Outputs go in chunks. A window is a suffix of its chunk's first inputs, the totals of some whole
chunks, and a prefix of the chunk's last inputs (van Herk). With 11 taps and chunks of 4:

    inputs      0 1 2 3 4 5 | 6 7 8 9 | 10 11 12 13
    output 0    ----------- |  total  | --
    output 1      --------- |  total  | -----
    output 3          ----- |  total  | -----------

Chunks are longer than the root of the window, so adding up those totals costs less than a step an
output. Nothing is subtracted.

`chunking` sizes the chunks, `tracks` says what the lanes stand for, and `scan` emits the walk.
"""

from __future__ import annotations

from pooldnn.codegen.loops import covering
from pooldnn.kernel.plan import KernelBuilder
from pooldnn.pooling.rolling.chunking import Chunking
from pooldnn.pooling.rolling.scan import Scan
from pooldnn.pooling.rolling.tracks import Channels, Stretches


class Rolling(Chunking):
    name = "rolling"

    def emit(self, b: KernelBuilder) -> None:
        tracks = Stretches if self.is_series else Channels
        with self.planes(b) as (plane, (od, oh, part, segment)):
            channels, outputs = self.slices.bounds(b, part), self.segments.bounds(b, segment)
            with covering(b, *channels, self.slices.size, self.problem.channels) as channel:
                Scan(self, tracks(self, plane, (channel, od, oh)), *outputs).emit()
