"""A convolution as the strategies see it: images of three spatial axes, in plain strides."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pooldnn.codegen.caches import PAGE
from pooldnn.codegen.conversions import storage
from pooldnn.codegen.isa import Isa
from pooldnn.codegen.strips import GROUPED_REGISTERS, shape_for
from pooldnn.codegen.values import I16, Type
from pooldnn.convolution.blocked import BlockedView, with_blocks
from pooldnn.convolution.desc import (
    BaseConvolutionDesc,
    DeconvolutionDesc,
    padding_mode_of,
    src_quant,
    sums_bytes,
    sums_dtype,
)
from pooldnn.convolution.windows import Band, PhasedWindows, Windows
from pooldnn.core.checks import LIMIT
from pooldnn.core.descriptor import axes_of, stage_of, tensors_of
from pooldnn.core.dtypes import DType
from pooldnn.core.formula import Argument
from pooldnn.core.output_stage import Arithmetic, OutputStage
from pooldnn.core.symbols import typical
from pooldnn.core.window import Axis, PaddingMode, round_up
from pooldnn.kernel.registers import narrowest_vector
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.view import CHANNELS, DEPTH, HEIGHT, StridedAxis, View, merged, moving_strides

_MOST_STEPS_IN_REGISTERS = 4
_WIDEST_FLIPPED = 2  # outputs for each input, over the dilated axes


@dataclass(frozen=True)
class Problem:
    isa: Isa
    planes: tuple[int, ...]  # the batch
    axes: tuple[Axis, ...]
    transposed: bool
    flips_kernel: bool  # it stands for a deconvolution of stride 1
    groups: int
    inputs: int  # channels of one group
    outputs: int
    factor: Type  # what a matrix tile multiplies
    src_zero_point: int  # is taken off src as it is read
    views: tuple[View, ...]  # src, dst, the operands, the weights
    stage: OutputStage
    winograd_unit: int | None
    sums: DType  # the floats that kernels sum in, if they sum floats
    border: PaddingMode
    padding: int = 0  # the factor that stands for a real 0
    flags_bytes: int = 0  # in packed weights, between the tables and the filters

    @classmethod
    def of(cls, desc: BaseConvolutionDesc, isa: Isa) -> Problem:
        tensors = tensors_of(desc)
        batch, channels, *spatial = zip(*map(moving_strides, tensors.values()), strict=True)
        windows, transposed = axes_of(desc), isinstance(desc, DeconvolutionDesc)
        is_sparse = not sums_bytes(desc) and _is_mostly_holes(windows)
        if flips := transposed and not is_sparse and all(map(_can_flip, windows)):
            windows = tuple(map(_flipped, windows))
        each_axis = zip(windows, spatial, strict=True)
        axes = merged([StridedAxis(axis, axis.size, strides) for axis, strides in each_axis], 3)
        views = [
            View(name, md.dtype, (channels[i], *(a.strides[i] for a in axes)), (RunTime(batch[i]),))
            for i, (name, md) in enumerate(tensors.items())
        ]
        views = list(map(with_blocks, views, tensors.values()))
        return cls(
            isa=isa,
            planes=(RunTime(desc.src.dims[0]),),
            axes=tuple(axis.window for axis in axes),
            transposed=transposed and not flips,
            flips_kernel=flips,
            groups=desc.groups,
            inputs=desc.src.dims[1] // desc.groups,
            outputs=desc.out_channels // desc.groups,
            factor=I16 if sums_bytes(desc) else storage(sums_dtype(desc)),
            src_zero_point=src_quant(desc)[1],
            views=(*views, View("weights", DType.u8)),
            stage=_with_tables(_stage(desc), desc.src.dtype),
            sums=sums_dtype(desc),
            border=padding_mode_of(desc),
            winograd_unit=desc.winograd_unit,
        )

    @property
    def label(self) -> str:
        return f"{'deconv' if self.transposed else 'conv'}_{self.src.dtype}"

    @property
    def src(self) -> View:
        return self.views[0]

    @property
    def dst(self) -> View:
        return self.views[1]

    @property
    def is_integer(self) -> bool:
        """Whether it sums 8-bit products."""
        return not self.factor.is_float

    @property
    def has_bias_excess(self) -> bool:
        return self.is_integer and self.stage.arithmetic == Arithmetic.real

    @property
    def real(self) -> Type:
        return storage(self.sums)

    @property
    def lanes(self) -> int:
        return self.isa.vector_bytes // self.real.size

    def at_any_size(self) -> Problem:
        """The problem with run-time numbers for the picture's sizes and the strides they set."""

        def sized(axis: Axis, is_row: bool) -> Axis:
            if axis.size == axis.out == 1:
                return axis
            before = axis.before if is_row or self.transposed else RunTime(axis.before)
            size, out = RunTime(axis.size), RunTime(axis.out)
            return replace(axis, size=size, out=out, before=before, after=0)

        def strided(view: View) -> View:
            is_planar = view.strides and not view.is_channels_last
            return view.with_run_time_strides([DEPTH, HEIGHT, *[CHANNELS] * bool(is_planar)])

        axes = tuple(sized(axis, index == 2) for index, axis in enumerate(self.axes))
        return replace(self, axes=axes, views=tuple(map(strided, self.views)))

    def shape(self, element_bytes: int = 0, grouped: int = GROUPED_REGISTERS) -> Type:
        """The widest vector. A scalable one is a group of so many registers."""
        return shape_for(self.isa, element_bytes or self.real.size, LIMIT, grouped)

    def narrowed(self, lanes: int) -> Problem:
        """The problem with the narrowest vectors that have so many lanes."""
        width = narrowest_vector(self.isa, lanes * self.real.size)
        return replace(self, isa=replace(self.isa, vector_bytes=width))

    @property
    def finishes_in_registers(self) -> bool:
        """Whether the output stage is short enough to repeat for every sum of a tile."""
        is_plain = self.stage.arithmetic != Arithmetic.fixed_point
        is_plain &= not any(isinstance(view, BlockedView) for view in self.views[1:])
        return is_plain and self.stage.formula.function_count <= _MOST_STEPS_IN_REGISTERS

    def is_readable(self, along: int) -> bool:
        """Whether a tile may read src as it is, in runs along this axis."""
        if isinstance(self.src, BlockedView):
            return False
        is_factor = self.src.element == self.factor and not self.src_zero_point
        return is_factor and self.src.strides[along] == 1

    def collides(self, axis: int, period: int = PAGE) -> bool:
        """Whether src's steps on this axis are whole periods, and so meet few sets of the cache."""
        return self.src.strides[axis] * self.real.size % period == 0

    @property
    def src_sizes(self) -> tuple[int, ...]:
        return tuple(axis.out if self.transposed else axis.size for axis in self.axes)

    @property
    def dst_sizes(self) -> tuple[int, ...]:
        return tuple(axis.size if self.transposed else axis.out for axis in self.axes)

    @property
    def kernel(self) -> tuple[int, ...]:
        return tuple(axis.kernel for axis in self.axes)

    @property
    def products(self) -> int:
        """The multiplications of one image, by the definition."""
        windows = math.prod(axis.out * axis.kernel for axis in self.axes)
        return windows * self.groups * self.inputs * self.outputs

    def windows(self, axis: int, count: int = 1) -> Windows:
        return (PhasedWindows if self.transposed else Windows).of(self.axes[axis], count)

    def plane_windows(self, rows: int, columns: int) -> tuple[Windows, ...]:
        """Each axis's windows, for so many positions at one depth."""
        return self.windows(0), self.windows(1, rows), self.windows(2, columns)

    def src_steps(self, windows: Sequence[Windows]) -> tuple[int, ...]:
        """The strides between the elements of each band, where they lie in src."""
        each = zip(self.src.strides[1:], windows, strict=True)
        return tuple(stride * along.band.step for stride, along in each)

    def dealt_row(self, columns: int) -> Band:
        """The inputs of so many outputs, for vectors along the row. A strided row is dealt into
        one run for each remainder, so that every tap is a plain load."""
        axis = self.axes[2]
        length = round_up(columns + (axis.extent - 1) // axis.stride, self.lanes)
        return Band(length, axis.stride, min(axis.stride, axis.extent), 1, is_dealt=True)


def _is_mostly_holes(windows: Sequence[Axis]) -> bool:
    """Whether a deconvolution is dilated so far that most taps of an output read nothing."""
    dilated = [axis for axis in windows if axis.dilation > 1]
    return math.prod(typical(a.size) / max(typical(a.out), 1) for a in dilated) > _WIDEST_FLIPPED


def _can_flip(axis: Axis) -> bool:
    return axis.stride == 1 and _flipped(axis).before >= 0 and _flipped(axis).after >= 0


def _flipped(axis: Axis) -> Axis:
    """The convolution that, with its taps reversed, is this deconvolution of stride 1."""
    before = axis.extent - 1 - axis.before
    after = axis.size + axis.extent - 1 - axis.out - before
    return replace(axis, size=axis.out, out=axis.size, before=before, after=after)


def _stage(desc: BaseConvolutionDesc) -> OutputStage:
    """The output stage. Whole numbers that were summed as f64 need no integer steps."""
    stage = stage_of(desc)
    if stage.arithmetic == Arithmetic.exact and not sums_bytes(desc):
        in_f64 = Argument(0, DType.f64)
        return replace(stage, arithmetic=Arithmetic.real, real=DType.f64, formula=in_f64)
    return stage


def _with_tables(stage: OutputStage, src: DType) -> OutputStage:
    """The stage less the numbers that packed weights hold, so that more layers share a kernel."""
    if stage.arithmetic == Arithmetic.fixed_point:
        shift = () if np.any(stage.left_shift) else 0
        multiplier = None if stage.multiplier is None else ()
        return replace(stage, left_shift=shift, multiplier=multiplier, right_shift=())
    is_scaled = stage.arithmetic == Arithmetic.real and not src.is_float
    return replace(stage, unit=()) if is_scaled else stage
