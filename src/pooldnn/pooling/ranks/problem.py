"""A rank, a quantile or a mode as kernels see it: axes that windows slide over, and free ones."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pooldnn.codegen.isa import Isa
from pooldnn.codegen.values import BOOL, F64, I64, U64, Int, Value
from pooldnn.core.dtypes import DType
from pooldnn.core.window import Axis, PaddingMode
from pooldnn.kernel import borders
from pooldnn.kernel.plan import KernelBuilder
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.view import StridedAxis, View
from pooldnn.pooling.ranks.footprint import Footprint
from pooldnn.pooling.ranks.keys import Keys

SINGLE = StridedAxis(Axis(), 1, (0, 0))


@dataclass(frozen=True)
class Ranks:
    """Each strategy arranges the axes its own way, into planes of (channels, D, H, W)."""

    isa: Isa
    keys: Keys
    mode: PaddingMode
    has_holes: bool  # whether a window may hold fewer values than it has taps
    loose: tuple[StridedAxis, ...]  # before they are arranged, the outermost in src first
    quantile: float = 0.5
    rank: int | None = None  # in its place, where no window has holes
    footprint: Footprint | None = None  # over the axes that slide; once arranged, over D, H and W
    planes: tuple[int, ...] = ()
    channels: int = 1
    axes: tuple[Axis, ...] = ()
    views: tuple[View, ...] = ()

    @classmethod
    def of(cls, axes: Iterable[StridedAxis], **fields: Any) -> Ranks:
        """The problem on all the axes of src. A `footprint` is over those that slide."""
        moving = [axis for axis in axes if not (axis.is_pointwise and axis.extent == 1)]
        loose = sorted(moving, key=lambda axis: -abs(axis.strides[0]))
        problem = cls(loose=tuple(moving), **fields)
        sliding = [axis for axis in loose if not axis.is_pointwise]
        return replace(problem, loose=tuple(loose), footprint=problem.footprint_over(sliding))

    @property
    def sliding(self) -> list[StridedAxis]:
        return [axis for axis in self.loose if not axis.is_pointwise]

    def footprint_over(self, axes: Sequence[StridedAxis]) -> Footprint | None:
        """The footprint with its axes in that order. They include all that slide."""
        if not self.footprint:
            return None
        order = [n for axis in axes for n, own in enumerate(self.sliding) if own is axis]
        shape = [axis.window.kernel for axis in axes]
        return Footprint.of(self.footprint.array.transpose(order).reshape(shape))

    def arranged(self, axes: Sequence[StridedAxis], channels: StridedAxis = SINGLE) -> Ranks:
        """The problem with these as the last of D, H and W. The other axes count planes."""
        planes = [a for a in self.loose if not any(a is used for used in (*axes, channels))]
        inner = channels, *[SINGLE] * (3 - len(axes)), *axes

        def view(index: int, name: str, dtype: DType) -> View:
            strides = [axis.strides[index] for axis in inner]
            by_plane = 0, *(RunTime(axis.strides[index]) for axis in planes)
            is_dense = strides[3] == channels.extent and strides[0] == (channels.extent > 1)
            fixed = View(name, dtype, tuple(strides), by_plane)
            return fixed.with_run_time_strides([1, 2] if is_dense else range(4))

        windows = (axis.window for axis in inner[1:])
        return replace(
            self,
            loose=(),
            footprint=self.footprint_over(inner[1:]),
            planes=(1, *(RunTime(axis.extent) for axis in planes)),
            channels=channels.extent,
            axes=tuple(replace(a, size=RunTime(a.size), out=RunTime(a.out)) for a in windows),
            views=(view(0, "src", self.keys.dtype), view(1, "dst", self.keys.stage.dtype)),
        )

    @property
    def label(self) -> str:
        return f"pool_{'mode' if self.keys.is_mode else 'median'}_{self.keys.dtype}"

    @property
    def taps(self) -> int:
        whole = math.prod(axis.kernel for axis in self.axes)
        return self.footprint.taps if self.footprint else whole

    def ranks_among(self, count: int) -> tuple[int, int]:
        """The two values that the result lies between."""
        position = self.quantile * (count - 1) if self.rank is None else self.rank
        return math.floor(position), math.ceil(position)

    def ranks_at(self, b: KernelBuilder, count: Value) -> tuple[Value, Value]:
        """`ranks_among` in a running kernel. They are one object if they cannot differ."""
        if self.rank is not None:
            return (rank := b.value(self.rank, I64)), rank
        if self.quantile == 0.5:
            return (count - 1) >> 1, count >> 1
        position = (count - 1).to(F64) * self.quantile
        low = position.to(I64)
        return low, low + (low.to(F64) < position).to(I64)

    def result(self, b: KernelBuilder, low: Value, high: Value, count: Value | None) -> Value:
        """The output, from the keys of the two ranks. `count` is None if it is the taps'."""
        if low is high or self.quantile == 0.5:
            return self.keys.result(b, low, high, count)
        values = b.value(self.taps, I64) if count is None else count
        position = (values.to(F64) - 1) * self.quantile
        return self.keys.result(b, low, high, count, position - b.intrinsic("floor", position))

    @property
    def outputs(self) -> int:
        return self.channels * math.prod(axis.out for axis in self.axes)

    @property
    def read_mode(self) -> PaddingMode:
        """How padding is read. For a constant, a kernel reads the nearest and drops it."""
        return PaddingMode.edge if self.mode == "constant" else self.mode

    def holds(self, b: KernelBuilder, axis: Axis, position: Int) -> Value:
        """Whether a position holds the element that is read for it."""
        at = b.value(position, I64)
        if self.mode == "constant":
            return at.view(U64) < axis.size
        return at < axis.size + axis.after if self.has_holes else b.constant(BOOL, True)

    def source(self, b: KernelBuilder, axis: Axis, position: Int) -> tuple[Value, Value]:
        """The element that is read for a position, and whether it holds that."""
        return borders.source(b, self.read_mode, position, axis.size), self.holds(b, axis, position)


def of_any_length(problem: Ranks) -> Ranks:
    """The problem with the windows, the padding and the rank as run-time numbers too."""

    def loosened(axis: Axis) -> Axis:
        before, after = RunTime(axis.before), RunTime(axis.after)
        return replace(axis, kernel=RunTime(axis.kernel), before=before, after=after)

    axes = tuple(axis if axis.kernel == 1 else loosened(axis) for axis in problem.axes)
    return replace(problem, axes=axes, rank=None if problem.rank is None else RunTime(problem.rank))
