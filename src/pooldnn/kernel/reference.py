"""The kernel of a reference that computes whole tensors in NumPy, and so on one thread."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pooldnn.core.dtypes import Array

Compute = Callable[[Any, Mapping[str, Array]], None]  # takes a descriptor, and writes its dst


@dataclass(frozen=True)
class _FirstShare:
    compute: Compute
    desc: Any

    @np.errstate(all="ignore")
    def __call__(self, tensors: Mapping[str, Array], thread_id: int, num_threads: int) -> None:
        if not thread_id and 0 not in self.desc.dst_desc.dims:
            self.compute(self.desc, tensors)


def unshared(compute: Compute) -> Callable[[Any], _FirstShare]:
    """What builds the kernel for a descriptor. `compute` never meets an empty dst."""
    return partial(_FirstShare, compute)
