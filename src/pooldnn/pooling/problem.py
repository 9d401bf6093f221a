"""A pooling problem as kernels see it: planes of (channels, D, H, W).

A plane has one channel in a planar layout, all of them in channels-last, and else a block of them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pooldnn.codegen.isa import Isa
from pooldnn.codegen.values import I64, Value
from pooldnn.core.attributes import operand_descs
from pooldnn.core.descriptor import axes_of, stage_of
from pooldnn.core.lazy import cached_property
from pooldnn.core.memory_desc import MemoryDesc, is_channels_last
from pooldnn.core.output_stage import OutputStage
from pooldnn.core.window import Axis, ceil_div
from pooldnn.kernel.plan import Item, KernelBuilder
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.view import StridedAxis, Tensor, View, merged, moving_strides
from pooldnn.pooling.desc import Algorithm, PoolingDesc, src_quant_of
from pooldnn.pooling.windows import most_taps

_CACHED_BYTES = 20 * 2**20  # larger problems come from main memory on every run
_MERGED_BACKWARD_WIDTH = 128  # backward unrolls a whole-row window, so rows must stay short
_BYTES_A_CYCLE = 40 / 3


@dataclass(frozen=True)
class Problem:
    isa: Isa
    alg: Algorithm
    p: float
    divisor_override: int | None
    zero_point: int  # of src
    stage: OutputStage
    backward: bool  # src and dst are then diff_src and diff_dst
    planes: tuple[int, int]  # the batch, and the planes of one image
    channels: int  # of one plane
    ragged_channels: int | None  # C, if the last block has lanes past it
    axes: tuple[Axis, ...]
    extents: tuple[int, ...]  # of src, cropped elements included
    views: tuple[View, ...]  # src, dst, any workspace, then the operands
    is_far: int  # 1 if the problem is too large for the caches

    @property
    def label(self) -> str:
        return f"pool_{self.alg}_{self.src.dtype}"

    @property
    def src(self) -> View:
        return self.views[0]

    @property
    def dst(self) -> View:
        return self.views[1]

    @cached_property
    def has_workspace(self) -> bool:
        return any(view.name == "workspace" for view in self.views)

    @property
    def taps(self) -> int:
        return math.prod(axis.kernel for axis in self.axes)

    @property
    def real_taps(self) -> int:
        """The most elements that a window can hold."""
        return math.prod(map(most_taps, self.axes))

    @property
    def window_rows(self) -> int:
        """The most rows that a window can hold."""
        return math.prod(map(most_taps, self.axes[:2]))

    @property
    def outputs(self) -> int:
        """The pixels of one plane of dst."""
        return math.prod(axis.out for axis in self.axes)

    @property
    def pixel_bytes(self) -> int:
        return self.channels * self.src.dtype.size

    @cached_property
    def memory_cycles(self) -> float:
        """The time to move one plane of each tensor."""
        written = self.outputs * sum(view.dtype.size for view in self.views[1:])
        read = math.prod(self.extents) * self.src.dtype.size
        return self.channels * (read + written) / _BYTES_A_CYCLE


def problem_of(desc: PoolingDesc, isa: Isa) -> Problem:
    src, backward = desc.src, desc.prop == "backward_data"
    batch, channels = src.dims[:2]
    block = src.block or desc.dst_desc.block
    is_one_plane = not block and is_channels_last(src) and channels > 1
    per_plane = block or (channels if is_one_plane else 1)
    prefix = "diff_" * backward
    named = {f"{prefix}src": src, f"{prefix}dst": desc.dst_desc}
    named |= {"workspace": desc.workspace_desc} if desc.workspace_desc else {}
    named |= operand_descs(desc.attr)
    axes = _merged_axes(desc, list(named.values()))

    def view(index: int, name: str, md: MemoryDesc) -> View:
        by_image, by_channel, *_ = moving_strides(md)
        by_lane = int(md.dims[1] == channels) if md.block else by_channel
        by_plane = by_channel * (1 if md.block else per_plane)
        strides = by_lane * (per_plane > 1), *(axis.strides[index] for axis in axes)
        return View(name, md.dtype, strides, (RunTime(by_image), RunTime(by_plane)))

    traffic = sum(math.prod(md.dims) * md.dtype.size for md in named.values())
    return Problem(
        isa=isa,
        alg=desc.alg,
        p=desc.p if desc.alg == "lp" else 2,
        divisor_override=desc.divisor_override,
        zero_point=src_quant_of(desc)[1],
        stage=stage_of(desc),
        backward=backward,
        planes=(RunTime(batch), 1 if is_one_plane else RunTime(ceil_div(channels, per_plane))),
        channels=per_plane,
        ragged_channels=RunTime(channels) if channels % per_plane else None,
        axes=tuple(axis.window for axis in axes),
        extents=tuple(axis.extent for axis in axes),
        views=tuple(view(index, *pair) for index, pair in enumerate(named.items())),
        is_far=RunTime(traffic > _CACHED_BYTES),
    )


def _merged_axes(desc: PoolingDesc, tensors: Sequence[MemoryDesc]) -> list[StridedAxis]:
    strides = zip(*(moving_strides(md)[2:] for md in tensors), strict=True)
    axes = map(StridedAxis, axes_of(desc), desc.src.dims[2:], strides)
    widest = _MERGED_BACKWARD_WIDTH if desc.prop == "backward_data" else math.inf
    return merged(list(map(_normalized, axes)), 3, widest)


def _normalized(axis: StridedAxis) -> StridedAxis:
    """Without what a lone window makes no use of."""
    if axis.is_whole:
        return replace(axis, window=Axis(axis.extent, 1, axis.extent))
    return replace(axis, window=replace(axis.window, stride=1)) if axis.window.out == 1 else axis


@dataclass(frozen=True)
class Plane:
    """A work item's tensors, in a running kernel."""

    b: KernelBuilder
    src: Tensor
    dst: Tensor
    workspace: Tensor | None
    operands: list[Tensor]
    channels_left: Value | None  # from this block's first to C, where the last block is ragged

    @classmethod
    def of(cls, b: KernelBuilder, problem: Problem, item: Item) -> Plane:
        (src, dst, *others), left = item.tensors, None
        workspace = others.pop(0) if problem.has_workspace else None
        if problem.ragged_channels is not None:
            left = b.value(problem.ragged_channels - item.plane[1] * problem.channels, I64)
        return cls(b, src, dst, workspace, others, left)
