"""The time to stream a pooling case's bytes once, on one thread."""

from __future__ import annotations

import numpy as np

from tools.bench.cases import Case
from tools.bench.runners import Prepared
from tools.bench.tensors import buffers


def floor(case: Case, x: np.ndarray, threads: int) -> Prepared:
    """Copy as many bytes as the smaller tensor holds, then read the rest of the larger."""
    if case.filters:
        return None
    src, dst = (a.reshape(-1).view(np.uint8) for a in buffers(case, x))
    small, large = sorted((src, dst), key=len)
    head, rest = large[: len(small)], large[len(small) :]
    rest = rest[: len(rest) // 4 * 4].view(np.uint32)

    def stream() -> None:
        for _ in range(1 + case.training):
            np.copyto(small, head)
            rest.max(initial=0)

    return stream, lambda: x
