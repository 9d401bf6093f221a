"""Many constants in one allocation, which the system can give large pages."""

from __future__ import annotations

from contextlib import suppress
from queue import Empty, LifoQueue
from typing import NamedTuple

import numpy as np

from pooldnn.core import system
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
        self._parts: LifoQueue[tuple[slice, Packing]] = LifoQueue()
        self._end = 0

    def append(self, part: Packing) -> slice:
        """Where it will lie."""
        place = slice(self._end, self._end + part.nbytes)
        self._end = round_up(place.stop, ALIGNMENT)
        self._parts.put((place, part))
        return place

    def written(self) -> Array:
        whole = aligned_bytes(self._end)

        @default_mode()
        def write_some() -> None:
            with suppress(Empty):
                while True:
                    place, part = self._parts.get_nowait()  # each is freed once it is written
                    part.write(whole[place])

        threads = min(self._end // _BYTES_A_THREAD, system.usable_cpus(), _MOST_THREADS)
        if threads <= 1:
            write_some()
            return whole
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(threads) as workers:  # NumPy copies without the GIL
            for future in [workers.submit(write_some) for _ in range(threads)]:
                future.result()
        return whole
