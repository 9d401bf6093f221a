"""The ops of the kernel over rows. A prologue may make their elements of several inputs."""

from __future__ import annotations

from dataclasses import dataclass

from pooldnn.graph.ir.kernels import Windowed
from pooldnn.normalization.desc import NormalizationDesc
from pooldnn.reduction.desc import ReductionDesc
from pooldnn.softmax.desc import SoftmaxDesc


@dataclass(frozen=True, kw_only=True)
class OverRows(Windowed):
    """An op that finds statistics of the elements along some axes."""

    takes_any_strides = True

    @property
    def takes_bytes(self) -> bool:
        return self.prologue is None

    @property
    def is_proportional(self) -> bool:
        return False


@dataclass(frozen=True, kw_only=True)
class Softmax(OverRows):
    """A softmax, or its logarithm, along one axis."""

    descriptor = SoftmaxDesc

    axis: int
    log: bool = False


@dataclass(frozen=True, kw_only=True)
class Normalize(OverRows):
    """A normalisation, with `NormalizationDesc`'s fields."""

    descriptor = NormalizationDesc

    alg: str
    axes: tuple[int, ...] | None = None
    groups: int | None = None
    epsilon: float


@dataclass(frozen=True, kw_only=True)
class Reduce(OverRows):
    """A reduction, with `ReductionDesc`'s fields. It keeps the axes, at the extent 1."""

    descriptor = ReductionDesc

    alg: str
    axes: tuple[int, ...]

    @property
    def is_proportional(self) -> bool:
        return self.alg in ("sum", "mean", "max", "min", "norm")
