"""Between our workspace, a tap's number in its window, and LIBXSMM's `(h·W + w)·B + lane`."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pooldnn.compat.errors import NativeError
from pooldnn.compat.libxsmm.types import Err
from pooldnn.core.dtypes import Array
from pooldnn.core.memory import Memory
from pooldnn.core.memory_desc import MemoryDesc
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

    def pieces(self, planes: int) -> Iterator[tuple[slice, slice]]:
        rows = max(1, _ELEMENTS_AT_A_TIME // self.corner[0].size)
        together = max(1, rows // self.rows.out)
        for plane in range(0, planes, together):
            for row in range(0, self.rows.out, rows):
                yield slice(plane, plane + together), slice(row, row + rows)

    def encode(self, workspace: Array, rows: slice, out: Array) -> Array:
        tap = workspace.astype(np.int32)
        skipped = tap // self.columns.kernel
        skipped *= self.row_gap
        tap *= self.block
        tap += skipped
        return np.asarray(np.add(tap, self.corner[rows], out=out))

    def decode(self, mask: Array, rows: slice) -> Array:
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


class Winners:
    """One thread's workspace, with the mask that it stands for.

    Backward is usually given the last forward's mask, and comparing costs far less than decoding.
    """

    def __init__(self, codec: MaskCodec, desc: MemoryDesc) -> None:
        self.codec, self.workspace = codec, Memory(desc)
        self._taps = self.workspace.array.reshape(-1, *codec.corner.shape)
        self._mask, self._is_known = np.empty(self._taps.shape, np.int32), False

    def write(self, mask: Array) -> None:
        for at in self.codec.pieces(len(mask)):
            self._mask[at] = self.codec.encode(self._taps[at], at[1], out=mask[at])
        self._is_known = True

    def read(self, mask: Array) -> None:
        for at in self.codec.pieces(len(mask)):
            if not (self._is_known and np.array_equal(self._mask[at], mask[at])):
                self._taps[at], self._mask[at] = self.codec.decode(mask[at], at[1]), mask[at]
        self._is_known = True
