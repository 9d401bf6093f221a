"""A window that is no box, as runs of taps along its last axis.

. # # # .       (0, 1, 4)
# # . # #       (1, 0, 2), (1, 3, 5)
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pooldnn.core.dtypes import Array


@dataclass(frozen=True)
class Footprint:
    shape: tuple[int, ...]
    flags: bytes  # one for each element, in C order

    @classmethod
    def of(cls, used: Array) -> Footprint:
        return cls(used.shape, used.tobytes())

    @property
    def array(self) -> Array:
        return np.frombuffer(self.flags, bool).reshape(self.shape)

    @property
    def taps(self) -> int:
        return self.flags.count(1)

    @property
    def runs(self) -> Array:
        """A row for each: its place on the other axes, and then its start and its stop."""
        edges = np.argwhere(np.diff(self.array, prepend=False, append=False))
        return np.column_stack([edges[::2], edges[1::2, -1]]).astype(np.int64)
