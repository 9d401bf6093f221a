"""Asking for memory before it is needed."""

from __future__ import annotations

from enum import Enum, auto

from pooldnn.codegen.caches import CACHE_LINE
from pooldnn.codegen.values import Int, Value
from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.kernel.view import CHANNELS, WIDTH, View

AHEAD_BYTES = 2048
_MOST_BYTES = 16384  # at a time, or the code would grow with the stride


class When(Enum):
    NEVER = auto()
    FAR = auto()  # only in a problem too large for the caches
    ALWAYS = auto()


def look_ahead(
    b: VectorBuilder, start: Value, layout: View, pixels: int, channel: Int, group: int,
    *, write: bool = False,
) -> None:  # fmt: skip
    """Prefetch a run of pixels like the one at `start`, further along its row.

    A loop over the channels hops from pixel to pixel. Each of its steps asks for an equal part
    of the later run instead, so that memory is still asked for in order.
    """
    size, pixel_step = layout.dtype.size, layout.strides[WIDTH]
    if not 0 < pixel_step * size < 2**20 or layout.strides[CHANNELS] > 1:
        return
    part = start.at(channel * (pixels * size))
    distance = max(AHEAD_BYTES, pixels * pixel_step * size)
    for at in range(distance, distance + min(pixels * group * size, _MOST_BYTES), CACHE_LINE):
        b.prefetch(part.at(at), write=write)
