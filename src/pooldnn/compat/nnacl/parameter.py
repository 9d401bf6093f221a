"""`ConvParameter` and the structs inside it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from pooldnn.compat.structs import Int32, Struct, UInt8


class ActType(StrEnum):
    """The activation after the bias. It has no numbers, since NNACL's changed between releases."""

    No = "no"
    Relu = "relu"
    Relu6 = "relu6"


@dataclass
class OpParameter(Struct):
    """The operator's label, and the thread count that `select_output_unit` plans for."""

    name: str = ""
    type: Int32 = 0
    thread_num: Int32 = 1


@dataclass
class QuantArg(Struct):
    """A stored q means `scale * (q - zp)`."""

    scale: float = 1.0
    zp: Int32 = 0


@dataclass
class ConvQuantArg(Struct):
    """One `QuantArg` for the input, one for the output, and one, or one a channel, for the filter.

    The rest follows from those, and `init_conv_quant_arg` shows it. A `quant_multiplier`, shift or
    activation bound that you fill in is used in place of what would follow.
    """

    input_quant_args: Sequence[QuantArg] = ()
    filter_quant_args: Sequence[QuantArg] = ()
    output_quant_args: Sequence[QuantArg] = ()
    real_multiplier: Sequence[float] = ()
    left_shift: Sequence[int] = ()
    right_shift: Sequence[int] = ()
    quant_multiplier: Sequence[int] = ()
    out_act_min: Sequence[int] = ()
    out_act_max: Sequence[int] = ()
    per_channel: UInt8 = 0


@dataclass
class ConvParameter(Struct):
    """A convolution or deconvolution of NHWC data. Dilation 1 is dense.

    An `output_batch`, `output_h` or `output_w` of 0 is worked out. `input_unit` and `output_unit`
    ask for Winograd with that tile; at 0 the algorithm is chosen for you. `tile_num` changes
    nothing, and only `select_output_unit` reads `op_parameter`.
    """

    op_parameter: OpParameter = field(default_factory=lambda: OpParameter(thread_num=0))
    conv_quant_arg: ConvQuantArg = field(default_factory=ConvQuantArg)
    kernel_h: Int32 = 0
    kernel_w: Int32 = 0
    stride_h: Int32 = 1
    stride_w: Int32 = 1
    dilation_h: Int32 = 1
    dilation_w: Int32 = 1
    pad_u: Int32 = 0
    pad_d: Int32 = 0
    pad_l: Int32 = 0
    pad_r: Int32 = 0
    group: Int32 = 1
    tile_num: Int32 = 0
    input_batch: Int32 = 1
    input_h: Int32 = 0
    input_w: Int32 = 0
    input_channel: Int32 = 0
    output_batch: Int32 = 0
    output_h: Int32 = 0
    output_w: Int32 = 0
    output_channel: Int32 = 0
    thread_num: Int32 = 1
    input_unit: Int32 = 0
    output_unit: Int32 = 0
    act_type: ActType = ActType.No
