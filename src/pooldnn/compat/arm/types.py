"""Arm's enums and structs, with their fields in Arm's order."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum

from pooldnn.compat.structs import Int32, Struct, UInt32


class PoolingType(IntEnum):
    """The reduction."""

    AVERAGE = 0
    MAX = 1


class PoolingMethod(IntEnum):
    """DEPTHFIRST is `jit_blocked` and PLANAR is `jit_planar`. DEFAULT takes the best."""

    DEFAULT = 0
    DEPTHFIRST = 1
    PLANAR = 2


@dataclass
class PoolingWindow(Struct):
    """The window's size. 0 stands for the whole axis."""

    rows: UInt32 = 0
    cols: UInt32 = 0


@dataclass
class PoolingStride(Struct):
    """The step from one window to the next."""

    rows: UInt32 = 1
    cols: UInt32 = 1


@dataclass
class PaddingValues(Struct):
    """Logical padding on each side."""

    left: UInt32 = 0
    top: UInt32 = 0
    right: UInt32 = 0
    bottom: UInt32 = 0


@dataclass
class PoolingConfig(Struct):
    """Limits the choice to one method, and to implementations whose names contain `filter`."""

    method: PoolingMethod = PoolingMethod.DEFAULT
    filter: str = ""


@dataclass
class PoolingArgs(Struct):
    """The problem. A tuple or one number may stand for a window, a stride or the padding.

    The caller gives the output's size, which may be anything up to the size that rounds up.
    """

    pool_type: PoolingType
    pool_window: PoolingWindow
    pool_stride: PoolingStride
    exclude_padding: bool
    n_batches: UInt32
    input_rows: UInt32
    input_cols: UInt32
    n_channels: UInt32
    output_rows: UInt32
    output_cols: UInt32
    padding: PaddingValues = field(default_factory=PaddingValues)
    config: PoolingConfig | None = None


@dataclass
class Nothing:
    """The output stage that changes nothing."""


@dataclass
class Requantize32(Struct):
    """The 8-bit output stage. The multiplier counts in units of 2**-31.

    As in Arm's kernels, `per_layer_right_shift` shifts a max right when it is negative, and an
    average right when it is positive.
    """

    input_offset: Int32 = 0
    output_offset: Int32 = 0
    per_layer_left_shift: Int32 = 0
    per_layer_right_shift: Int32 = 0
    per_layer_mul: Int32 = 0
