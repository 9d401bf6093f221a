"""Between our workspace, a tap's number in its window, and LIBXSMM's `(h·W + w)·B + lane`."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pooldnn.codegen.isa import Isa
from pooldnn.compat.errors import NativeError
from pooldnn.compat.libxsmm.mask_kernel import MaskPlan, Masks
from pooldnn.compat.libxsmm.types import Err
from pooldnn.core.dtypes import Array, DType
from pooldnn.core.lazy import cached_property
from pooldnn.core.memory import Memory
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.core.pointers import address_of
from pooldnn.core.window import Axis
from pooldnn.kernel.program import KernelProgram
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.view import View
from pooldnn.runtime.call import KernelCall, Launch, Place
from pooldnn.runtime.native import load

_ELEMENTS_AT_A_TIME = 1 << 15  # NumPy's temporaries then stay in the cache


class MaskCodec:
    """Each window's corner, by which masks and workspaces, both (planes, OH, OW, B), convert.

    int32 may wrap on the way, harmlessly.
    """

    def __init__(self, rows: Axis, columns: Axis, block: int) -> None:
        self.rows, self.columns, self.block = rows, columns, block
        top, left, lane = np.indices((rows.out, columns.out, block))
        top, left = rows.start(top), columns.start(left)
        self.top, self.left = top.astype(np.int32), left.astype(np.int32)
        self.lane = lane.astype(np.int32)
        self.corner = ((top * columns.size + left) * block + lane).astype(np.int32)

    def pieces(self, planes: int) -> Iterator[tuple[slice, slice]]:
        rows = max(1, _ELEMENTS_AT_A_TIME // self.corner[0].size)
        together = max(1, rows // self.rows.out)
        for plane in range(0, planes, together):
            for row in range(0, self.rows.out, rows):
                yield slice(plane, plane + together), slice(row, row + rows)

    def decode(self, mask: Array, rows: slice) -> Array:
        """The taps of a mask's rows. One outside its window is refused; LIBXSMM would follow it."""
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

    def __init__(self, codec: MaskCodec, desc: MemoryDesc, isa: Isa) -> None:
        self.codec, self.workspace, self._isa = codec, Memory(desc), isa
        self._taps = self.workspace.array.reshape(-1, *codec.corner.shape)
        self._differs, self._is_known = np.zeros(1, np.uint8), False

    def write(self, mask: Array) -> None:
        self._encode(address_of(mask))
        self._is_known = True

    def read(self, mask: Array) -> None:
        self._differs[0] = 0
        self._compare(address_of(mask))
        # Taps that no forward wrote may point into the padding, which only decoding refuses.
        if self._differs[0] or not self._is_known:
            for at in self.codec.pieces(len(mask)):
                self._taps[at] = self.codec.decode(mask[at], at[1])
        self._is_known = True

    @cached_property
    def _encode(self) -> KernelCall:
        return self._call()

    @cached_property
    def _compare(self) -> KernelCall:
        return self._call(View("differs", DType.u8))

    def _call(self, *flag: View) -> KernelCall:
        codec, plane = self.codec, (RunTime(self.codec.corner.size),)
        views = (
            View("taps", self.workspace.desc.dtype, (), plane),
            View("corners", DType.s32),
            View("mask", DType.s32, (), plane),
        )
        steps = RunTime(codec.columns.size * codec.block), codec.block
        planes = (RunTime(len(self._taps)),)
        masks = Masks(self._isa, planes, views + flag, plane[0], codec.columns.kernel, *steps)
        (kernel,) = load([KernelProgram.of(MaskPlan.of(masks), self._isa)])
        arrays = {"taps": self._taps, "corners": codec.corner, "differs": self._differs}
        return KernelCall([Launch(kernel, {"mask": Place(0), **arrays})], threads=1, buffers=1)
