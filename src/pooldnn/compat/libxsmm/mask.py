"""Between our workspace, a tap's number in its window, and LIBXSMM's `(h·W + w)·B + lane`."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pooldnn.compat.errors import NativeError
from pooldnn.compat.libxsmm.types import Err
from pooldnn.core.dtypes import Array
from pooldnn.core.window import Axis

_ELEMENTS_AT_A_TIME = 1 << 15  # NumPy's temporaries then stay in the cache


class MaskCodec:
    """Masks and workspaces are both (planes, OH, OW, B). int32 may wrap on the way, harmlessly."""

    def __init__(self, rows: Axis, columns: Axis, block: int) -> None:
        self.rows, self.columns, self.block = rows, columns, block
        top, left, lane = np.indices((rows.out, columns.out, block))
        top, left = rows.start(top), columns.start(left)
        self.top, self.left = top.astype(np.int32), left.astype(np.int32)
        self.lane = lane.astype(np.int32)
        self.corner = ((top * columns.size + left) * block + lane).astype(np.int32)
        self.row_gap = np.array((columns.size - columns.kernel) * block).astype(np.int32)

    def _pieces(self, planes: int) -> Iterator[tuple[slice, slice]]:
        rows = max(1, _ELEMENTS_AT_A_TIME // self.corner[0].size)
        together = max(1, rows // self.rows.out)
        for plane in range(0, planes, together):
            for row in range(0, self.rows.out, rows):
                yield slice(plane, plane + together), slice(row, row + rows)

    def _encoded(self, workspace: Array, rows: slice, out: Array | None = None) -> Array:
        tap = workspace.astype(np.int32)
        skipped = tap // self.columns.kernel
        skipped *= self.row_gap
        tap *= self.block
        tap += skipped
        return np.asarray(np.add(tap, self.corner[rows], out=tap if out is None else out))

    def _decoded(self, mask: Array, rows: slice) -> Array:
        """A value that points outside its own window is refused; LIBXSMM would follow it."""
        height, width = self.rows.size, self.columns.size
        offset = mask - self.lane[rows]
        pixel = offset // self.block
        h = pixel // width
        tap_row, tap_column = h - self.top[rows], pixel - h * width - self.left[rows]
        ranges = (h, height), (tap_row, self.rows.kernel), (tap_column, self.columns.kernel)
        outside = any(index.view(np.uint32).max() >= stop for index, stop in ranges)
        if outside or not np.array_equal(pixel * self.block, offset):
            cause = "POOLING_MASK points outside a window or its channel; run FWD first"
            raise NativeError(Err.INVALID_TENSOR, cause)
        return np.asarray(tap_row * self.columns.kernel + tap_column)

    def encode(self, workspace: Array, mask: Array) -> None:
        for planes, rows in self._pieces(len(mask)):
            self._encoded(workspace[planes, rows], rows, out=mask[planes, rows])

    def decode(self, mask: Array, workspace: Array, *, holds_winners: bool) -> None:
        """The mask is usually the last forward's, and checking that costs a fraction as much."""
        for planes, rows in self._pieces(len(mask)):
            theirs, ours = mask[planes, rows], workspace[planes, rows]
            if not (holds_winners and np.array_equal(self._encoded(ours, rows), theirs)):
                ours[...] = self._decoded(theirs, rows)
