"""Many constants in one allocation, which the system can give large pages."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pooldnn.core.cpus import shared_out
from pooldnn.core.dtypes import Array
from pooldnn.core.memory import ALIGNMENT, aligned_bytes
from pooldnn.core.window import round_up
from pooldnn.runtime.float_mode import default_mode
from pooldnn.runtime.implementation import Packing

_BYTES_A_THREAD, _MOST_THREADS = 4 << 20, 4


class Copy(NamedTuple):
    """An array, in C order."""

    array: Array

    @property
    def nbytes(self) -> int:
        return self.array.nbytes

    def write(self, out: Array) -> None:
        np.ndarray(self.array.shape, self.array.dtype, out)[...] = self.array


class Allocation:
    """Each part is written once, straight into its place."""

    def __init__(self) -> None:
        self._parts: list[tuple[slice, Packing]] = []
        self._end = 0

    def append(self, part: Packing) -> slice:
        """Where it will lie."""
        place = slice(self._end, self._end + part.nbytes)
        self._end = round_up(place.stop, ALIGNMENT)
        self._parts.append((place, part))
        return place

    def written(self) -> Array:
        whole = aligned_bytes(self._end)

        @default_mode()
        def write(each: tuple[slice, Packing]) -> None:
            place, part = each
            part.write(whole[place])

        parts = (self._parts.pop() for _ in range(len(self._parts)))  # each is freed once written
        shared_out(write, parts, min(self._end // _BYTES_A_THREAD, _MOST_THREADS))
        return whole
