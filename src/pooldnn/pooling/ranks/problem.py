"""A median or a mode as kernels see it: axes that windows slide over, and axes that are free."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pooldnn.codegen.isa import Isa
from pooldnn.codegen.values import BOOL, I64, U64, Int, Value
from pooldnn.core.attributes import Attributes
from pooldnn.core.descriptor import axes_of, stage_of
from pooldnn.core.dtypes import DType
from pooldnn.core.window import Axis, PaddingMode
from pooldnn.kernel import borders
from pooldnn.kernel.plan import KernelBuilder, Refusal
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.view import StridedAxis, View, moving_strides
from pooldnn.pooling.desc import PoolingDesc, gaps_of
from pooldnn.pooling.ranks.keys import Keys

SINGLE = StridedAxis(Axis(), 1, (0, 0))


def needs_ranks(desc: PoolingDesc) -> bool:
    return desc.alg in ("median", "mode")


def why_no_ranks(desc: PoolingDesc, isa: Isa) -> Refusal | None:
    if isa.scalable:
        return f"It has no {desc.alg} for scalable vectors."
    if desc.src.block or desc.dst_desc.block:
        return f"It has no {desc.alg} of blocked channels."
    if desc.attr != Attributes(rounding=desc.attr.rounding):
        return f"Its {desc.alg} takes no attribute but rounding."
    if any(axis.adaptive for axis in axes_of(desc)):
        return f"It has no {desc.alg} of uneven bins."
    return None


@dataclass(frozen=True)
class Ranks:
    """Each strategy arranges the axes its own way, into planes of (channels, D, H, W)."""

    isa: Isa
    keys: Keys
    mode: PaddingMode
    has_holes: bool  # whether a window may hold fewer values than it has taps
    loose: tuple[StridedAxis, ...]  # before they are arranged, the outermost in src first
    planes: tuple[int, ...] = ()
    channels: int = 1
    axes: tuple[Axis, ...] = ()
    views: tuple[View, ...] = ()

    @classmethod
    def of(cls, desc: PoolingDesc, isa: Isa) -> Ranks:
        src, dst, gaps, windows = desc.src, desc.dst_desc, gaps_of(desc), axes_of(desc)
        strides = zip(moving_strides(src), moving_strides(dst), strict=True)
        axes = map(StridedAxis, (*(Axis(n, n) for n in src.dims[:2]), *windows), src.dims, strides)
        moving = (axis for axis in axes if not (axis.is_pointwise and axis.extent == 1))
        if desc.padding_mode != "constant":
            windows = tuple(axis.over_padding for axis in windows)
        is_clipped = any(axis.is_clipped for axis in windows)
        is_edge = desc.padding_mode == "constant" and not is_clipped  # which no window reads
        return cls(
            isa=isa,
            keys=Keys(src.dtype, desc.alg == "mode", gaps, stage_of(desc)),
            mode=PaddingMode.edge if is_edge else desc.padding_mode,
            has_holes=is_clipped or gaps.in_src or gaps.fewest > 0,
            loose=tuple(sorted(moving, key=lambda axis: -abs(axis.strides[0]))),
        )

    def arranged(self, axes: Sequence[StridedAxis], channels: StridedAxis = SINGLE) -> Ranks:
        """With these as the last of D, H and W. The other axes count planes."""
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
        return math.prod(axis.kernel for axis in self.axes)

    @property
    def outputs(self) -> int:
        return self.channels * math.prod(axis.out for axis in self.axes)

    def source(self, b: KernelBuilder, axis: Axis, position: Int) -> tuple[Value, Value]:
        """An element that may be read for a position, and whether the position holds it."""
        at = b.value(position, I64)
        if self.mode == "constant":
            return borders.source(b, PaddingMode.edge, at, axis.size), at.view(U64) < axis.size
        is_held = at < axis.size + axis.after if self.has_holes else b.constant(BOOL, True)
        return borders.source(b, self.mode, at, axis.size), is_held


def span(axis: Axis, outputs: Any) -> Any:
    """The positions that neighbouring outputs reach over, as an integer or a run-time value."""
    return (outputs - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1


def of_any_length(axis: Axis) -> Axis:
    """With the window and the padding as run-time numbers too."""
    if axis.kernel == 1:
        return axis
    before, after = RunTime(axis.before), RunTime(axis.after)
    return replace(axis, kernel=RunTime(axis.kernel), before=before, after=after)
