"""A problem as the generators see it: three spatial axes, plain strides and no batch size."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pooldnn.codegen.caches import PAGE
from pooldnn.codegen.conversions import storage
from pooldnn.codegen.epilogue import Step, steps_of
from pooldnn.codegen.isa import Isa
from pooldnn.codegen.values import Int, Type, Value
from pooldnn.codegen.vectors import ceil_power_of_two
from pooldnn.convolution.desc import FilterDesc
from pooldnn.convolution.geometry import Band, PhasedSweep, Sweep
from pooldnn.core.attributes import Rounding, fixed_point_of
from pooldnn.core.dtypes import DType
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.core.window import Axis, round_up

CHANNELS, ROW = 0, 3  # the two axes of (C, D, H, W) that vectors run along
Place = tuple[Int, Int, Int, Int]
_MOST_STEPS_IN_REGISTERS = 4
_NARROWEST_BYTES = 16


class View(NamedTuple):
    """One image. An axis of size 1 has stride 0, so that operands broadcast."""

    dtype: DType
    strides: tuple[int, ...]  # of C, D, H and W

    @property
    def element(self) -> Type:
        return storage(self.dtype)

    @property
    def is_channels_last(self) -> bool:
        channel, pixel = abs(self.strides[CHANNELS]), abs(self.strides[ROW])
        return channel != 0 and (pixel == 0 or channel < pixel)

    def at(self, image: Value, place: Place) -> Value:
        for coordinate, stride in reversed(list(zip(place, self.strides, strict=True))):
            image = image.at(coordinate * stride if stride else 0, self.element)
        return image


class Stage(NamedTuple):
    """What turns a sum into an output, less the numbers that each channel has for itself."""

    real: DType
    steps: tuple[Step, ...]
    scale: float
    zero_point: int
    rounding: Rounding
    is_exact: bool
    fixed_point_bounds: tuple[int, int] | None
    has_multiplier: bool
    shifts_left: bool


@dataclass(frozen=True)
class Layer:
    isa: Isa
    axes: tuple[Axis, ...]
    transposed: bool
    groups: int
    inputs: int  # channels of one group
    outputs: int
    src_zero_point: int
    src: View
    dst: View
    operands: tuple[View, ...]
    stage: Stage

    @classmethod
    def of(cls, desc: FilterDesc, isa: Isa) -> Layer:
        axes, (src, dst, *operands) = _simplified(desc)
        fixed = fixed_point_of(desc.attr)
        stage = Stage(
            desc._real_dtype, steps_of(desc.attr.post_ops), *desc._dst_quant, desc.attr.rounding,
            desc._is_exact, (fixed.low, fixed.high) if fixed else None,
            fixed is not None and fixed.multiplier is not None,
            fixed is not None and bool(np.any(fixed.left_shift)),
        )  # fmt: skip
        channels = desc.src.dims[1] // desc.groups, desc.out_channels // desc.groups
        return cls(
            isa, axes, desc._transposed, desc.groups, *channels, desc._src_quant[1],
            src, dst, tuple(operands), stage,
        )  # fmt: skip

    @property
    def is_integer(self) -> bool:
        return not self.src.dtype.is_float

    @property
    def real(self) -> Type:
        return storage(self.stage.real)

    @property
    def lanes(self) -> int:
        return self.isa.vector_bytes // self.real.size

    def narrowed(self, nbytes: int) -> Layer:
        """With the narrowest vectors that hold so many bytes. Empty lanes split cache lines."""
        width = min(self.isa.vector_bytes, max(_NARROWEST_BYTES, ceil_power_of_two(nbytes)))
        return replace(self, isa=replace(self.isa, vector_bytes=width))

    @property
    def finishes_in_registers(self) -> bool:
        """Whether the output stage is short enough to repeat for every sum of a tile."""
        is_plain = not self.is_integer and self.dst.dtype.is_float
        return is_plain and len(self.stage.steps) <= _MOST_STEPS_IN_REGISTERS

    def is_readable(self, along: int) -> bool:
        """Whether a tile may read src as it is, in runs along this axis."""
        return self.src.element == self.real and self.src.strides[along] == 1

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

    def sweep(self, axis: int, count: int = 1) -> Sweep:
        return (PhasedSweep if self.transposed else Sweep)(self.axes[axis], count)

    def sweeps(self, rows: int, columns: int) -> tuple[Sweep, ...]:
        """For so many positions of one plane."""
        return self.sweep(0), self.sweep(1, rows), self.sweep(2, columns)

    def src_steps(self, sweeps: Sequence[Sweep]) -> tuple[int, ...]:
        """Between the elements of each band, where they lie in src."""
        each = zip(self.src.strides[1:], sweeps, strict=True)
        return tuple(stride * sweep.band.step for stride, sweep in each)

    def dealt_row(self, columns: int) -> Band:
        """The inputs of so many outputs, for vectors along the row. A strided row is dealt into
        one run for each remainder, so that every tap is a plain load."""
        axis = self.axes[2]
        length = round_up(columns + (axis.extent - 1) // axis.stride, self.lanes)
        return Band(length, axis.stride, min(axis.stride, axis.extent), 1)


def moving_strides(md: MemoryDesc) -> list[int]:
    return [stride * (extent > 1) for extent, stride in zip(md.dims, md.strides, strict=True)]


def _is_pointwise(axis: Axis) -> bool:
    return axis.size == axis.out and (axis.kernel, axis.stride, axis.before) == (1, 1, 0)


def _simplified(desc: FilterDesc) -> tuple[tuple[Axis, ...], list[View]]:
    """Drop axes of one element and join neighbours that no window crosses, for longer rows."""
    descs = desc._tensors.values()
    _, channels, *spatial = zip(*map(moving_strides, descs), strict=True)
    kept = [(Axis(), (0,) * len(descs))] * 3
    for axis, strides in zip(desc._axes, spatial, strict=True):
        outer, outer_strides = kept[-1]
        adjoins = outer_strides == tuple(stride * axis.size for stride in strides)
        if _is_pointwise(axis) and _is_pointwise(outer) and adjoins:
            kept[-1] = Axis(outer.size * axis.size, outer.size * axis.size), strides
        elif axis.size > 1 or not _is_pointwise(axis):
            kept.append((axis, strides))
    axes, spatial_strides = zip(*kept[-3:], strict=True)
    each_view = zip(descs, channels, *spatial_strides, strict=True)
    return axes, [View(md.dtype, tuple(strides)) for md, *strides in each_view]
