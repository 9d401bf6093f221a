"""Asking for memory before it is needed."""

from __future__ import annotations

from typing import Any

from pooldnn.codegen.caches import CACHE_LINE
from pooldnn.codegen.values import Int
from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.kernel.view import CHANNELS, WIDTH, Tensor

AHEAD_BYTES = 2048
_MOST_BYTES = 16384  # at a time, or the code would grow with the stride


def look_ahead(
    b: VectorBuilder, run: Tensor, pixels: int, channel: Int, group: int, **hint: Any
) -> None:
    """Prefetch a run of pixels like the one that starts `run`, further along its row.

    A loop over the channels hops from pixel to pixel. Each of its steps asks for an equal part
    of the later run instead, so that memory is still asked for in order. `hint` is `prefetch`'s.
    """
    size, strides = run.view.dtype.size, run.view.strides
    if not isinstance(strides[CHANNELS], int):
        return  # planes that lie far apart
    if not 0 < strides[WIDTH] * size < 2**20 or strides[CHANNELS] > 1:
        return
    part = run.address.at(channel * (pixels * size))
    distance = max(AHEAD_BYTES, pixels * strides[WIDTH] * size)
    for at in range(distance, distance + min(pixels * group * size, _MOST_BYTES), CACHE_LINE):
        b.prefetch(part.at(at), **hint)
