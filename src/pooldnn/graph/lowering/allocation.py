"""Many constants in one allocation, which the system can give large pages."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Sequence
from typing import IO, NamedTuple

import numpy as np

from pooldnn.core.cpus import shared_out
from pooldnn.core.dtypes import Array
from pooldnn.core.mapped import let_go
from pooldnn.core.memory import ALIGNMENT, aligned_bytes
from pooldnn.core.window import round_up
from pooldnn.runtime.float_mode import default_mode
from pooldnn.runtime.implementation import Packing

_BYTES_A_THREAD, _MOST_THREADS = 4 << 20, 4
_Part = tuple[int, Packing, Sequence[Array]]


class Copy(NamedTuple):
    """The packing that only copies an array, in C order."""

    array: Array

    @property
    def nbytes(self) -> int:
        return self.array.nbytes

    def write(self, out: Array) -> None:
        np.ndarray(self.array.shape, self.array.dtype, out)[...] = self.array


class Allocation:
    """Constants that will lie side by side. Each is written once, straight into its place."""

    def __init__(self) -> None:
        self._parts: list[_Part] = []
        self.nbytes = 0

    def append(self, part: Packing, sources: Sequence[Array] = ()) -> int:
        """Add a part, and give its offset. Its `sources` may leave memory once it is written."""
        start, self.nbytes = self.nbytes, round_up(self.nbytes + part.nbytes, ALIGNMENT)
        self._parts.append((start, part, sources))
        return start

    def written(self) -> Array:
        """Write it all to new memory. Each part is freed once it is written."""
        whole = aligned_bytes(self.nbytes)
        parts = (self._parts.pop() for _ in range(len(self._parts)))
        self._write(parts, lambda start, part: part.write(whole[start : start + part.nbytes]))
        return whole

    def write_to(self, file: IO[bytes]) -> None:
        """Write it all to a file, with only a few parts in memory at a time."""
        turn = threading.Lock()

        def write(start: int, part: Packing) -> None:
            part.write(out := aligned_bytes(round_up(part.nbytes, ALIGNMENT)))
            with turn:
                file.seek(start)
                file.write(out.data)

        self._write(self._parts, write)

    def _write(self, parts: Iterable[_Part], write: Callable[[int, Packing], None]) -> None:
        @default_mode()
        def write_one(each: _Part) -> None:
            start, part, sources = each
            write(start, part)
            let_go(sources)

        shared_out(write_one, parts, min(self.nbytes // _BYTES_A_THREAD, _MOST_THREADS))
