"""A pooling problem as kernels see it: planes of (D, H, W, inner), less what is known at run time.

`inner` is 1 for a planar layout, C for channels-last, and the block for a blocked one.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from pooldnn.codegen.conversions import storage
from pooldnn.codegen.epilogue import Step, steps_of
from pooldnn.codegen.program import KernelBuilder
from pooldnn.codegen.values import Int, Value
from pooldnn.core.attributes import FixedPoint, Rounding, fixed_point_of, operand_descs
from pooldnn.core.dtypes import DType
from pooldnn.core.memory_desc import MemoryDesc, is_channels_last
from pooldnn.core.window import Axis, ceil_div
from pooldnn.pooling.desc import Algorithm, PoolingDesc

_CACHED_BYTES = 20 * 2**20  # larger problems come from main memory on every run
_MERGED_BACKWARD_WIDTH = 128  # backward unrolls a whole-row window, so rows must stay short


@dataclass(frozen=True)
class Layout:
    """A tensor within one plane. Steps count elements, and are 0 where it broadcasts."""

    dtype: DType
    steps: tuple[int, ...]  # of D, H and W
    channel_step: int

    def offset(self, position: Sequence[Int], channel: Int = 0) -> Int:
        terms = (at * step for at, step in zip(position, self.steps, strict=True) if step)
        return sum(terms, channel * self.channel_step if self.channel_step else 0)


@dataclass(frozen=True)
class Problem:
    alg: Algorithm
    p: float
    backward: bool  # src and dst are then diff_src and diff_dst
    axes: tuple[Axis, ...]
    extents: tuple[int, ...]  # of src, cropped elements included
    inner: int
    one_group: bool  # channels-last: a plane holds all the channels
    has_tail: bool  # the last block has lanes past C
    src: Layout
    dst: Layout
    workspace: Layout | None
    operands: tuple[Layout, ...]
    divisor_override: int | None
    src_quant: tuple[float, int]
    dst_quant: tuple[float, int]
    is_exact: bool
    real: DType
    rounding: Rounding
    post_ops: tuple[Step, ...]
    fixed_point: FixedPoint | None

    @property
    def layouts(self) -> list[Layout]:
        return [self.src, self.dst, *filter(None, [self.workspace]), *self.operands]

    @property
    def taps(self) -> int:
        return math.prod(axis.kernel for axis in self.axes)

    @property
    def real_taps(self) -> int:
        """The most elements that a window can hold."""
        return math.prod(map(most_taps, self.axes))


def most_taps(axis: Axis) -> int:
    return min(axis.kernel, ceil_div(axis.size, axis.dilation))


@dataclass(frozen=True)
class Folded:
    """A problem, and the numbers that its code does not depend on."""

    problem: Problem
    tensors: tuple[str, ...]
    planes: int
    groups: int  # planes of one image
    channels: int
    traffic: int  # in bytes
    batch_steps: tuple[int, ...]  # for each tensor, in elements
    group_steps: tuple[int, ...]

    @property
    def sizes(self) -> tuple[int, ...]:
        """What `work_items` reads at run time."""
        is_far = int(self.traffic > _CACHED_BYTES)
        return self.groups, self.channels, is_far, *self.batch_steps, *self.group_steps


def _is_whole(axis: Axis, extent: int) -> bool:
    spans_it = axis.kernel == axis.extent == axis.size == extent  # a dilated window skips some
    return axis.out == 1 and axis.before == 0 and spans_it


def _simplify(desc: PoolingDesc) -> list[tuple[int, Axis, int]]:
    """Each axis that matters: its index in dims, its window and its extent, padded to three.

    Neighbouring axes that one window covers whole become a single long one.
    """
    kept: list[tuple[int, Axis, int]] = []
    widest = _MERGED_BACKWARD_WIDTH if desc.prop == "backward_data" else math.inf
    for index, axis in enumerate(desc._axes, 2):
        extent = desc.src.dims[index]
        if _is_whole(axis, extent):
            if extent == 1:
                continue
            adjoins = kept and desc.src.strides[kept[-1][0]] == desc.src.strides[index] * extent
            if adjoins and _is_whole(*kept[-1][1:]) and kept[-1][2] * extent <= widest:
                extent *= kept.pop()[2]
            axis = Axis(extent, 1, extent)
        elif axis.out == 1:
            axis = replace(axis, stride=1)
        kept.append((index, axis, extent))
    return [(2, Axis(), 1)] * (3 - len(kept)) + kept


def fold(desc: PoolingDesc) -> Folded:
    src, backward = desc.src, desc.prop == "backward_data"
    batch, channels = src.dims[:2]
    block = src.block or desc.dst_desc.block
    one_group = not block and is_channels_last(src) and channels > 1
    inner = block or (channels if one_group else 1)
    groups = ceil_div(channels, inner)
    named = {"diff_src" if backward else "src": src}
    named["diff_dst" if backward else "dst"] = desc.dst_desc
    named |= {"workspace": desc.workspace_desc} if desc.workspace_desc else {}
    named |= operand_descs(desc.attr)
    kept = _simplify(desc)

    def step(md: MemoryDesc, index: int) -> int:
        return md.strides[index] if md.dims[index] > 1 else 0

    def layout(md: MemoryDesc) -> Layout:
        steps = tuple(step(md, index) if extent * a.out > 1 else 0 for index, a, extent in kept)
        lane_step = int(md.dims[1] == channels) if md.block else step(md, 1)
        return Layout(md.dtype, steps, lane_step if inner > 1 else 0)

    problem = Problem(
        alg=desc.alg,
        p=desc.p if desc.alg == "lp" else 2,
        backward=backward,
        axes=tuple(axis for _, axis, _ in kept),
        extents=tuple(extent for _, _, extent in kept),
        inner=inner,
        one_group=one_group,
        has_tail=channels % inner > 0,
        src=layout(src),
        dst=layout(desc.dst_desc),
        workspace=layout(desc.workspace_desc) if desc.workspace_desc else None,
        operands=tuple(map(layout, operand_descs(desc.attr).values())),
        divisor_override=desc.divisor_override,
        src_quant=desc._src_quant,
        dst_quant=desc._dst_quant,
        is_exact=desc._is_exact,
        real=desc._real_dtype,
        rounding=desc.attr.rounding,
        post_ops=steps_of(desc.attr.post_ops),
        fixed_point=fixed_point_of(desc.attr),
    )
    return Folded(
        problem=problem,
        tensors=tuple(named),
        planes=batch * groups,
        groups=groups,
        channels=channels,
        traffic=sum(math.prod(md.dims) * md.dtype.size for md in named.values()),
        batch_steps=tuple(step(md, 0) for md in named.values()),
        group_steps=tuple(step(md, 1) * (1 if md.block else inner) for md in named.values()),
    )


@dataclass(frozen=True)
class Tensor:
    """One plane of a tensor, in a running kernel."""

    base: Value
    layout: Layout

    def at(self, position: Sequence[Int], channel: Int = 0) -> Value:
        return self.base.at(self.layout.offset(position, channel), storage(self.layout.dtype))


@dataclass(frozen=True)
class Plane:
    src: Tensor
    dst: Tensor
    workspace: Tensor | None
    operands: list[Tensor]
    channels_left: Value | None  # from this block's first to C, where the last block has a tail
    is_far: Value  # the problem is too large for the caches


@contextmanager
def work_items(
    b: KernelBuilder, problem: Problem, extents: Sequence[int]
) -> Iterator[tuple[Plane, list[Int]]]:
    """Walk this call's items: each plane is cut into a grid of `extents`."""
    count = len(problem.layouts)
    groups, channels, far, *steps = map(b.size, range(3 + 2 * count))
    is_far = far.ne(0)
    grid: list[Int] = [0, 1 if problem.one_group else groups, *extents]
    with b.grid(b.begin, b.end, grid) as (batch, group, *coordinates):
        src, dst, *others = (
            Tensor(base.at(by_batch * batch + by_group * group, storage(layout.dtype)), layout)
            for base, layout, by_batch, by_group in zip(
                b.tensors, problem.layouts, steps[:count], steps[count:], strict=True
            )
        )
        workspace = others.pop(0) if problem.workspace else None
        left = channels - group * problem.inner if problem.has_tail else None
        yield Plane(src, dst, workspace, others, left, is_far), coordinates
