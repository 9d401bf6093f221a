"""The structs that NNACL derives from a `ConvParameter`, with NNACL's values."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from pooldnn.compat.nnacl import translation
from pooldnn.compat.nnacl.parameter import ConvParameter, OpParameter
from pooldnn.convolution.desc import WINOGRAD_UNITS, BaseConvolutionDesc
from pooldnn.core import checks
from pooldnn.core.descriptor import axes_of
from pooldnn.core.window import Axis, ceil_div, round_up

DECONV_WINOGRAD_DEFAULT_UNIT = 3
DECONV_WINOGRAD_DEFAULT_TILE = 8
DECONV_WINOGRAD_BUFFER_COUNT = 8

_C4 = 4  # NNACL packs channels in fours
_TILES_A_THREAD = 12


@dataclass(frozen=True)
class SlidingWindowParam:
    """Outputs in [top, bottom) × [left, right) need no bounds checks. Steps count elements."""

    left: int
    right: int
    top: int
    bottom: int
    c_block: int
    block_channel: int
    ic4_channel: int
    out_step: int
    out_h_step: int
    in_step: int
    in_h_step: int
    in_sh_step: int
    in_sw_step: int
    in_kh_step: int
    in_kw_step: int
    kernel_step: int


@dataclass(frozen=True)
class DeConvWg:
    """A unit's Winograd sizes: kernel `k`, input tile `i` and result `o`. All 0 if it has none."""

    kh: int = 0
    kw: int = 0
    k: int = 0
    i: int = 0
    o: int = 0


@dataclass(frozen=True)
class DeConvWgABuffer:
    """A slot for the input transform that units of one size share, as it is before a run."""

    buf_init: bool = False


@dataclass(frozen=True)
class DeConvComputeUnit:
    """One phase: the `size` taps at `start`, `start + stride` and so on, along each axis."""

    w_start: int
    h_start: int
    w_size: int
    h_size: int
    use_winograd: bool
    winograd: DeConvWg


@dataclass(frozen=True)
class DeConvParam:
    """NNACL's plan for a Winograd deconvolution."""

    compute_units: tuple[DeConvComputeUnit, ...]
    compute_size: int
    a_buffer: tuple[DeConvWgABuffer, ...]
    input_plane: int
    output_plane: int
    kernel_plane: int
    ic_div4: int
    oc_div4: int
    ic_up4: int
    oc_up4: int
    thread_num: int
    in_tile_count: int
    in_tile_h_count: int
    in_tile_w_count: int
    out_tile_h: int
    out_tile_w: int


def init_sliding_param_conv(conv_param: ConvParameter, block: int = _C4) -> SlidingWindowParam:
    """`InitSlidingParamConv`, for output channels in blocks of `block`."""
    return _sliding_window(translation.convolution(conv_param), block, depthwise=False)


def init_sliding_param_conv_dw(conv_param: ConvParameter, block: int = _C4) -> SlidingWindowParam:
    """`InitSlidingParamConvDw`, for which the input's channels are in those blocks too."""
    return _sliding_window(translation.depthwise(conv_param), block, depthwise=True)


def _unchecked_range(axis: Axis, dilation: int) -> tuple[int, int]:
    """The outputs that NNACL makes with no bounds checks.

    Unlike `Axis.interior`, it overstates a dilated window and does not clamp its start.
    """
    first = ceil_div(axis.before, axis.stride)
    stop = (axis.size + axis.before - axis.kernel * dilation) // axis.stride + 1
    return first, min(axis.out, max(first, stop))


def _sliding_window(
    desc: BaseConvolutionDesc, block: int, *, depthwise: bool
) -> SlidingWindowParam:
    block = checks.integer("block", block)
    rows, columns = axes_of(desc)
    c_block = ceil_div(desc.out_channels, block)
    block_channel, ic4_channel = c_block * block, round_up(desc.src.dims[1], _C4)
    pixel = block_channel if depthwise else ic4_channel
    row = columns.size * pixel
    return SlidingWindowParam(
        *_unchecked_range(columns, desc.dilation[1]),
        *_unchecked_range(rows, desc.dilation[0]),
        c_block=c_block,
        block_channel=block_channel,
        ic4_channel=ic4_channel,
        out_step=rows.out * columns.out * block_channel,
        out_h_step=columns.out * block_channel,
        in_step=rows.size * row,
        in_h_step=row,
        in_sh_step=rows.stride * row,
        in_sw_step=columns.stride * pixel,
        in_kh_step=desc.dilation[0] * row,
        in_kw_step=desc.dilation[1] * pixel,
        kernel_step=rows.kernel * columns.kernel * block * (1 if depthwise else pixel),
    )


def select_output_unit(conv_param: ConvParameter) -> int:
    """`SelectOutputUnit`: the `output_unit` that NNACL picks, or 1 where it uses no Winograd.

    The `input_unit` that goes with it is `output_unit + kernel_h - 1`. It plans for
    `op_parameter.thread_num` threads, or for `thread_num` while that is 0, as it is at first.
    """
    desc = translation.convolution(conv_param)
    operator = checks.instance("op_parameter", conv_param.op_parameter, OpParameter)
    asked = operator.thread_num or conv_param.thread_num
    threads = checks.integer("op_parameter.thread_num", asked)
    kernel, (_, oc, oh, ow), ic = desc.kernel[0], desc.dst_desc.dims, desc.src.dims[1]
    if not 1 < kernel == desc.kernel[1] or max(*desc.stride, *desc.dilation, desc.groups) > 1:
        return 1
    largest = math.isqrt(ceil_div(oh * ow, _TILES_A_THREAD * threads))
    f32, scores = np.float32, {}
    for unit in range(2, min(max(largest, 2), 8) + 1):
        if (tile := unit + kernel - 1) in WINOGRAD_UNITS:
            each = (2 + oc) * tile**2 * ic + (tile + unit) * unit * oc
            cost = f32(each * ceil_div(oh, unit) * ceil_div(ow, unit))
            penalty = f32(tile**2) / f32(kernel**2) * f32(0.12)
            scores[unit] = float(f32(oh * ow * ic * oc * kernel**2) / cost - penalty)
    return max(scores, key=scores.__getitem__) if max(scores.values(), default=0) >= 1 else 1


def _compute_unit(rows: Axis, columns: Axis, h_start: int, w_start: int) -> DeConvComputeUnit:
    h_size = ceil_div(rows.kernel - h_start, rows.stride)
    w_size = ceil_div(columns.kernel - w_start, columns.stride)
    side = h_size + DECONV_WINOGRAD_DEFAULT_UNIT - 1
    # `a_buffer` is indexed by the result's side, so a larger unit would overrun it.
    if h_size != w_size or side >= DECONV_WINOGRAD_BUFFER_COUNT:
        return DeConvComputeUnit(w_start, h_start, w_size, h_size, False, DeConvWg())
    winograd = DeConvWg(kh=side, kw=side, k=h_size, i=DECONV_WINOGRAD_DEFAULT_UNIT, o=side)
    return DeConvComputeUnit(w_start, h_start, w_size, h_size, True, winograd)


def init_deconv_param(conv_param: ConvParameter) -> DeConvParam:
    """The plan that NNACL follows for one group, dilation 1 and a stride above 1."""
    desc = translation.deconvolution(conv_param)
    rows, columns = axes = axes_of(desc)  # they run from the output, `size`, to the input, `out`
    starts = product(*(range(min(axis.stride, axis.kernel)) for axis in axes))
    units = tuple(_compute_unit(rows, columns, *start) for start in starts)
    tiles = [ceil_div(axis.out, DECONV_WINOGRAD_DEFAULT_UNIT) for axis in axes]
    batches = ceil_div(tiles[0] * tiles[1], DECONV_WINOGRAD_DEFAULT_TILE)
    ic_div4, oc_div4 = ceil_div(desc.src.dims[1], _C4), ceil_div(desc.out_channels, _C4)
    return DeConvParam(
        compute_units=units,
        compute_size=len(units),
        a_buffer=(DeConvWgABuffer(),) * DECONV_WINOGRAD_BUFFER_COUNT,
        input_plane=rows.out * columns.out,
        output_plane=rows.size * columns.size,
        kernel_plane=rows.kernel * columns.kernel,
        ic_div4=ic_div4,
        oc_div4=oc_div4,
        ic_up4=ic_div4 * _C4,
        oc_up4=oc_div4 * _C4,
        thread_num=min(conv_param.thread_num, batches),
        in_tile_count=batches,
        in_tile_h_count=tiles[0],
        in_tile_w_count=tiles[1],
        out_tile_h=(DECONV_WINOGRAD_DEFAULT_UNIT - 1) * rows.stride + rows.kernel,
        out_tile_w=(DECONV_WINOGRAD_DEFAULT_UNIT - 1) * columns.stride + columns.kernel,
    )
