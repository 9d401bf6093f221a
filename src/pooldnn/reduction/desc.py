"""The reduction problem."""

from __future__ import annotations

from enum import StrEnum

from pooldnn.core.lazy import cached_property
from pooldnn.core.memory_desc import MemoryDesc, resolve_dst
from pooldnn.core.real_desc import RealDesc


class Algorithm(StrEnum):
    sum = "sum"
    mean = "mean"
    product = "product"
    max = "max"
    min = "min"
    norm = "norm"  # Euclid's
    log_sum_exp = "log_sum_exp"
    # These take one axis. NaN is both the greatest and the least.
    first_max = "first_max"
    first_min = "first_min"
    last_max = "last_max"
    last_min = "last_min"
    running_sum = "running_sum"
    sum_before = "sum_before"  # the running sum, less each element itself

    @property
    def is_running(self) -> bool:
        """Whether it has a result for each element."""
        return self in ("running_sum", "sum_before")

    @property
    def finds_a_position(self) -> bool:
        return self.startswith(("first_", "last_"))


class ReductionDesc(RealDesc):
    """One result for all the elements along `axes`, which have the extent 1 in dst.

    Where the prologue gives integers they stay exact, and meet no output stage.
    """

    _is_internal = True

    alg: Algorithm
    axes: tuple[int, ...]

    @cached_property
    def dst_desc(self) -> MemoryDesc:
        """The output, with its dims and layout resolved."""
        reduced = () if self.alg.is_running else self.axes
        dims = [1 if axis in reduced else n for axis, n in enumerate(self.src.dims)]
        return resolve_dst(self.src, self.dst, dims)
