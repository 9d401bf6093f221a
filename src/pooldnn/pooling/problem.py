"""A pooling problem as kernels see it: planes of (channels, D, H, W).

A plane has one channel in a planar layout, all of them in channels-last, and else a block of them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pooldnn.codegen.caches import CACHE_LINE, CACHED_BYTES
from pooldnn.codegen.isa import Isa
from pooldnn.codegen.values import I64, Int, Value
from pooldnn.codegen.vectors import ceil_power_of_two
from pooldnn.core.attributes import operand_descs
from pooldnn.core.descriptor import axes_of, stage_of
from pooldnn.core.lazy import cached_property
from pooldnn.core.memory_desc import MemoryDesc, is_channels_last
from pooldnn.core.output_stage import OutputStage
from pooldnn.core.symbols import is_open, least, same
from pooldnn.core.window import Axis, ceil_div
from pooldnn.kernel.plan import Item, KernelBuilder
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.view import DEPTH, StridedAxis, Tensor, View, merged, moving_strides
from pooldnn.pooling.desc import Algorithm, PoolingDesc, algorithm_of, gaps_of, src_quant_of
from pooldnn.pooling.gaps import Gaps
from pooldnn.pooling.windows import LongAxis, is_long, most_taps

_TRAINING_SHARE = 3 / 4  # of the caches: the other pass has tensors there too
_MERGED_BACKWARD_WIDTH = 128  # backward unrolls a whole-row window, so rows must stay short
_BYTES_A_CYCLE = 40 / 3
# Axes up to this long stay constants. Unrolled, a row of a few vectors shares every load between
# its windows, which makes planar ones that overlap a quarter faster.
_SHORT_AXIS, _SHORT_AXIS_OF_VECTORS, _SHORT_PLANAR_ROW = 64, 32, 128
_VECTOR_CHANNELS = 8
_WIDEST_EVEN_BIN = 4  # that is still worth a kernel of its own
# Longer f32 sums lose digits, so they run in f64. Rows are added one by one, so fewer will do.
F32_SUM_TAPS, F32_SUM_ROWS = 1 << 14, 512
I16_SUM_TAPS, _I32_SUM_TAPS = 1 << 8, 1 << 23  # of bytes


@dataclass(frozen=True)
class Problem:
    isa: Isa
    alg: Algorithm
    p: float
    divisor_override: int | None
    ddof: int
    gaps: Gaps
    zero_point: int  # of src
    stage: OutputStage
    backward: bool  # src and dst are then diff_src and diff_dst
    planes: tuple[int, int]  # the batch, and the planes of one image
    channels: int  # of one plane
    ragged_channels: int | None  # C, if the last block has lanes past it
    axes: tuple[Axis, ...]
    extents: tuple[int, ...]  # of src, cropped elements included
    taps: int  # a bound on those of one window, padding included
    real_taps: int  # a bound on the elements that it holds
    window_rows: int  # and on the rows
    has_small_positions: bool  # so that arithmetic on them fits in 32 bits
    views: tuple[View, ...]  # src, dst, any workspace, then the operands
    is_far: int  # 1 if the problem is too large for the caches
    streams: int  # 1 if its result should then go past them

    def __hash__(self) -> int:
        """Of a few fields, since each strategy looks its plan up by it."""
        return hash((self.alg, self.channels, self.extents, self.taps, self.src.dtype))

    @property
    def label(self) -> str:
        return f"pool_{self.alg}_{self.src.dtype}"

    @property
    def src(self) -> View:
        return self.views[0]

    @property
    def dst(self) -> View:
        return self.views[1]

    @property
    def written(self) -> View:
        return self.src if self.backward else self.dst

    @cached_property
    def has_workspace(self) -> bool:
        return any(view.name == "workspace" for view in self.views)

    @property
    def outputs(self) -> int:
        """The pixels of one plane of dst."""
        return math.prod(axis.out for axis in self.axes)

    @property
    def pixel_bytes(self) -> int:
        return self.channels * self.src.dtype.size

    def with_fixed_row(self) -> Problem:
        """The problem for code that has the row's length built in."""
        *outer, across = self.axes
        size, out, kernel = int(across.size), int(across.out), int(across.kernel)
        rest = across.stride, across.dilation, across.before, across.after, across.adaptive
        fixed = Axis(size, out, kernel, *rest)
        extents = *self.extents[:2], int(self.extents[2])
        return replace(self, axes=(*outer, fixed), extents=extents)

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
    windows = _with_long_axes(desc, axes, per_plane, isa)
    innermost_long = max((i for i, axis in enumerate(windows) if is_long(axis)), default=0)

    def view(index: int, name: str, md: MemoryDesc) -> View:
        by_image, by_channel, *_ = moving_strides(md)
        by_lane = int(md.dims[1] == channels) if md.block else by_channel
        by_plane = by_channel * (1 if md.block else per_plane)
        strides = by_lane * (per_plane > 1), *(axis.strides[index] for axis in axes)
        fixed = View(name, md.dtype, strides, (RunTime(by_image), RunTime(by_plane)))
        return fixed.with_run_time_strides(range(DEPTH, DEPTH + innermost_long))

    views = tuple(view(index, *pair) for index, pair in enumerate(named.items()))
    traffic = sum(math.prod(md.dims) * md.dtype.size for md in named.values())
    cached = int(CACHED_BYTES * (1 if desc.prop == "forward_inference" else _TRAINING_SHARE))
    is_far = least((traffic - 1) // cached if cached else 1, 1) if traffic else 0
    return Problem(
        isa=isa,
        alg=algorithm_of(desc),
        p=desc.p if desc.alg == "lp" else 2,
        divisor_override=desc.divisor_override,
        ddof=desc.ddof,
        gaps=gaps_of(desc),
        zero_point=src_quant_of(desc)[1],
        stage=stage_of(desc),
        backward=backward,
        planes=(RunTime(batch), 1 if is_one_plane else RunTime(ceil_div(channels, per_plane))),
        channels=per_plane,
        ragged_channels=RunTime(channels) if channels % per_plane else None,
        axes=windows,
        extents=tuple(
            RunTime(axis.extent) if is_long(window) else axis.extent
            for axis, window in zip(axes, windows, strict=True)
        ),
        **_bounds(windows, src.dtype.size == 1 and not desc.alg.is_extremum),
        has_small_positions=all(
            2 * a.size + a.before + a.after + a.extent + a.stride < 2**30 for a in windows
        ),
        views=views,
        is_far=RunTime(is_far),
        streams=RunTime(is_far * _starts_lines(views[0 if backward else 1])),
    )


def _starts_lines(view: View) -> bool:
    """Whether every pixel starts a cache line, if the first does."""
    steps = *view.strides[DEPTH:], *view.plane_strides
    return all(same(step * view.dtype.size % CACHE_LINE, 0) for step in steps)


def _with_long_axes(
    desc: PoolingDesc, axes: Sequence[StridedAxis], channels: int, isa: Isa
) -> tuple[Axis, ...]:
    """Scalable kernels are only ever exported, each for one size."""
    short = [_SHORT_AXIS_OF_VECTORS if channels >= _VECTOR_CHANNELS else _SHORT_AXIS] * 3
    _, height, across = (axis.window for axis in axes)
    if (
        channels == 1
        and height.size > 1
        and (desc.src.dtype.size == 1 or across.extent > across.stride)
    ):
        short[2] = _SHORT_PLANAR_ROW
    # Bins that happen to be even must not cost a compilation for each width that they have.
    are_bins = bool(desc.output_size) and desc.prop != "backward_data"
    are_bins &= any(a.window.adaptive or a.window.kernel > _WIDEST_EVEN_BIN for a in axes)

    def sized(strided: StridedAxis, longest_fixed: int) -> Axis:
        axis = strided.window
        if isa.scalable or (not is_open(axis.size) and axis.size <= longest_fixed):
            return axis
        size, out = RunTime(axis.size), RunTime(axis.out) if axis.out > 1 else 1
        if axis.adaptive or strided.is_whole or (are_bins and axis.kernel > 1):
            return LongAxis(size, out, RunTime(axis.kernel), adaptive=True)
        if (
            axis.out == 1
            or axis.size < 2 * axis.extent
            or axis.extent <= max(axis.before, axis.after)
        ):
            return axis
        past = min(axis.after + (axis.stride - 1) * desc.ceil_mode, axis.extent - 1)
        window = axis.kernel, axis.stride, axis.dilation, axis.before, axis.after
        return LongAxis(size, out, *window, most_overhang=past)

    return tuple(map(sized, axes, short))


def _bounds(axes: Sequence[Axis], sums_bytes: bool) -> dict[str, int]:
    """Windows that grow with the size are rounded up to where the type of a sum may change."""
    taps = math.prod(axis.kernel for axis in axes)
    real = [min(axis.kernel, most_taps(axis)) for axis in axes]
    rows = math.prod(real[:2])
    if not any(is_long(axis) and axis.adaptive for axis in axes):
        return {"taps": taps, "real_taps": rows * real[2], "window_rows": rows}
    limits = (I16_SUM_TAPS,) * sums_bytes + (F32_SUM_TAPS, _I32_SUM_TAPS)
    taps = next((n for n in limits if taps <= n), None) or ceil_power_of_two(taps)
    rows = F32_SUM_ROWS if rows <= F32_SUM_ROWS else taps
    return {"taps": taps, "real_taps": taps, "window_rows": rows}


def _merged_axes(desc: PoolingDesc, tensors: Sequence[MemoryDesc]) -> list[StridedAxis]:
    strides = zip(*(moving_strides(md)[2:] for md in tensors), strict=True)
    axes = map(StridedAxis, axes_of(desc), desc.src.dims[2:], strides)
    widest = _MERGED_BACKWARD_WIDTH if desc.prop == "backward_data" else math.inf
    return merged(list(map(_normalized, axes)), 3, widest)


def _normalized(axis: StridedAxis) -> StridedAxis:
    """The axis without what a lone window makes no use of."""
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
    streams: Value | None = None  # whether whole vectors of the result go past the caches

    @classmethod
    def of(cls, b: KernelBuilder, problem: Problem, item: Item) -> Plane:
        (src, dst, *others), left = item.tensors, None
        workspace = others.pop(0) if problem.has_workspace else None
        if problem.ragged_channels is not None:
            left = b.value(problem.ragged_channels - item.plane[1] * problem.channels, I64)
        return cls(b, src, dst, workspace, others, left)

    def with_outputs_at(self, od: Int, oh: Int) -> Plane:
        """Every tensor but src starts at this row, so a loop along it need not look for it."""
        dst, *operands = (each.shifted(0, od, oh, 0) for each in (self.dst, *self.operands))
        workspace = self.workspace and self.workspace.shifted(0, od, oh, 0)
        return replace(self, dst=dst, workspace=workspace, operands=operands)
